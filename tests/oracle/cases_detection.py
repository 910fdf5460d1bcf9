"""The operators of `paddle.vision.ops`, and those that PaddleDetection adds."""

from functools import partial
from typing import Any

import paddle
from exporting import both, floats, fractions, given, legacy, op, pir
from paddle.vision import ops

IMAGES, COUNTS = floats(2, 8, -9, -8), given([3, 2], "int32")
SIZES = given([[60, 80], [50, 40]], "int32")


def boxes(corners: Any, scale: float = 1) -> Any:
    """Makes the second corner the greater one."""
    low, extent = paddle.split(corners * scale, 2, -1)
    return paddle.concat([low * 0.5, low * 0.5 + extent * 0.5], -1)


yolo = partial(ops.yolo_box, anchors=[10, 13, 16, 30], class_num=2, downsample_ratio=8)
both("yolo", partial(yolo, conf_thresh=0.4), floats(2, 14, -3, -4), SIZES)
both(
    "yolo_aware",
    partial(yolo, conf_thresh=0.3, clip_bbox=False, scale_x_y=1.2, iou_aware=True),
    floats(2, 16, 3, 3),
    SIZES,
)
for order in (False, True):
    priors = partial(ops.prior_box, min_sizes=[2.0, 4.0], min_max_aspect_ratios_order=order)
    full = partial(
        priors, max_sizes=[5.0, 7.0], aspect_ratios=[2.0, 0.5, 3.0], flip=True, clip=True
    )
    both(f"priors_{order}", full, floats(1, 2, -3, -4), floats(1, 3, -9, -12))
both("priors_steps", partial(priors, steps=[3.0, 2.0], offset=0.25), floats(1, 2, 3, 4), IMAGES)
for normalized in (False, True):
    coder = partial(ops.box_coder, box_normalized=normalized)
    decode = partial(coder, code_type="decode_center_size")
    both(
        f"encode_{normalized}",
        lambda p, v, t, coder=coder: [
            coder(boxes(p), it, boxes(t)) for it in (v, [0.1, 0.1, 0.2, 0.2])
        ],
        *(fractions(-3, 4), fractions(-3, 4), fractions(-2, 4)),
    )
    both(
        f"decode_{normalized}",
        lambda p, v, t, decode=decode: [decode(boxes(p), v, t, axis=axis) for axis in (0, 1)],
        *(fractions(-3, 4), fractions(-3, 4), floats(-3, -3, 4)),
    )

REGIONS = (IMAGES, fractions(5, 4), COUNTS)
for aligned in (False, True):
    both(
        f"roi_align_{aligned}",
        lambda x, r, n, aligned=aligned: [
            ops.roi_align(x, boxes(r, 20), n, (2, 3), 0.5, ratio, aligned) for ratio in (-1, 2)
        ],
        *REGIONS,
    )
both("roi_pool", lambda x, r, n: ops.roi_pool(x, boxes(r, 20), n, (2, 3), 0.5), *REGIONS)
pir("psroi_pool", lambda x, r, n: ops.psroi_pool(x, boxes(r, 20), n, 2, 0.5), *REGIONS)
both(
    "deform_conv",
    lambda x, d, m: [ops.DeformConv2D(4, 6, 2, 1, 1, 1, 2, 2)(x, d, mask) for mask in (m, None)],
    *(floats(2, 4, 3, 4), floats(2, 16, 4, 5), fractions(2, 8, 4, 5)),
)
both(
    "distribute",
    lambda r, n: ops.distribute_fpn_proposals(boxes(r, 900), 2, 5, 4, 224, rois_num=n),
    fractions(12, 4),
    given([7, 5], "int32"),
)
for offset in (False, True):
    both(
        f"proposals_{offset}",
        lambda s, d, size, a, v, offset=offset: ops.generate_proposals(
            s, d, size, boxes(a, 60), v, 20, 8, 0.4, 6.0, pixel_offset=offset, return_rois_num=True
        ),
        *(fractions(2, 3, 3, 4), floats(2, 12, 3, 4), given(SIZES.values, "float32")),
        *(fractions(3, 4, 3, 4), fractions(3, 4, 3, 4)),
    )

both("nms", lambda r: ops.nms(boxes(r), 0.3), fractions(-12, 4))
pir("nms_scored", lambda r, s: ops.nms(boxes(r), 0.3, s), fractions(-12, 4), fractions(-12))
CANDIDATES = (fractions(2, -14, 4), fractions(2, 3, -14))
for gaussian in (False, True):
    both(
        f"matrix_nms_{gaussian}",
        lambda r, s, gaussian=gaussian: ops.matrix_nms(
            boxes(r, 9), s, 0.3, 0.2, 8, 10, gaussian, normalized=gaussian, return_index=True
        ),
        *CANDIDATES,
    )

NMS: dict[str, Any] = {
    "score_threshold": 0.3,
    "nms_top_k": 8,
    "keep_top_k": 9,
    "nms_threshold": 0.3,
}
NMS |= {"normalized": True, "nms_eta": 1.0, "background_label": 0}
VARIANTS: dict[str, dict[str, Any]] = {
    "capped": {},
    "all": {"nms_top_k": -1, "keep_top_k": -1, "background_label": -1, "normalized": False},
    "none": {"score_threshold": 2.0},
}
for name, changes in VARIANTS.items():
    settings = NMS | changes
    pir(
        f"multiclass_nms_{name}",
        lambda r, s, it=settings: paddle._C_ops.multiclass_nms3(boxes(r, 9), s, None, *it.values()),
        *CANDIDATES,
    )
    legacy(
        f"multiclass_nms_{name}",
        lambda r, s, it=settings: op(
            "multiclass_nms3",
            {"BBoxes": boxes(r, 9), "Scores": s},
            "Out Index:int32 NmsRoisNum:int32",
            **it,
        ),
        *CANDIDATES,
    )
legacy(
    "multiclass_nms_first",
    lambda r, s: op("multiclass_nms", {"BBoxes": boxes(r), "Scores": s}, **NMS),
    *CANDIDATES,
)
pir(
    "multiclass_nms_regions",
    lambda r, s, n: paddle._C_ops.multiclass_nms3(boxes(r), s, n, *NMS.values()),
    *(fractions(20, 3, 4), fractions(20, 3), given([13, 7], "int32")),
)
legacy(
    "anchors",
    lambda x: op(
        "anchor_generator",
        {"Input": x},
        "Anchors Variances",
        anchor_sizes=[32.0, 64.0],
        aspect_ratios=[0.5, 2.0],
        variances=[0.1, 0.1, 0.2, 0.2],
        stride=[16.0, 8.0],
        offset=0.5,
    ),
    IMAGES,
)
legacy(
    "box_clip",
    lambda x, info: op("box_clip", {"Input": x, "ImInfo": info}, "Output"),
    floats(-1, 3, 4, low=-20, high=90).ragged([0, 2, 5]),
    given([[60, 80, 1], [50, 40, 0.7]], "float32"),
)
