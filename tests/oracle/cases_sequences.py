"""Operators on LoD tensors."""

from typing import Any

import paddle
from cases_older import single
from exporting import floats, fractions, given, integers, legacy, op, pir, weight
from paddle.nn import functional as F

LOD, FULL = [0, 3, 3, 4, 8], [0, 3, 4, 8]
ROWS, WORDS = floats(-1, 6).ragged(LOD), integers(4, -1, 1).ragged(FULL)
NESTED = floats(-1, 6).ragged([0, 1, 1, 4], LOD)

for kind in ("SUM", "AVERAGE", "SQRT", "MAX", "FIRST", "LAST"):
    single(
        "sequence_pool", {"X": NESTED}, "Out MaxIndex:int32?", kind, pooltype=kind, pad_value=7.0
    )
single("sequence_pool", {"X": ROWS}, "Out MaxIndex:int32", pooltype="MAX", is_test=False)
single("sequence_softmax", {"X": floats(-1, 1).ragged(LOD)})
single("sequence_conv", {"X": ROWS, "Filter": floats(12, 3)}, contextLength=2, contextStart=-2)
single("sequence_expand", {"X": floats(-3, 2).ragged([0, 1, 3, 5]), "Y": NESTED}, ref_level=0)
single("sequence_expand", {"X": floats(4, 2), "Y": NESTED}, tag="_rows")
single("ctc_align", {"Input": integers(3, -1, 1).ragged(LOD)}, "Output", blank=1)
single("ctc_align", {"Input": integers(1, -1, 1).ragged(LOD)}, "Output", "_blank")
single(
    "ctc_align",
    {"Input": integers(3, 3, 6), "InputLength": given([[6], [0], [4]])},
    "Output OutputLength",
    "_padded",
    padding_value=9,
)
single("lod_reset", {"X": ROWS}, target_lod=[0, 5, 8])
single("lod_reset", {"X": ROWS, "Y": WORDS}, tag="_like")
single("lod_reset", {"X": ROWS, "Y": given([0, 2, 8], "int32")}, tag="_data")
single("row_conv", {"X": ROWS, "Filter": floats(3, 6)})
single("row_conv", {"X": floats(-2, -5, 6), "Filter": floats(3, 6)}, tag="_dense")
single(
    "im2sequence",
    {"X": floats(-2, 3, 4, -5)},
    kernels=[4, 2],
    strides=[1, 2],
    paddings=[0, 1, 0, 0],
)
single(
    "warpctc",
    {
        "Logits": floats(-1, 5).ragged([0, 6, 9]),
        "Label": given([[1], [1], [3], [2]], "int32").ragged([0, 3, 4]),
    },
    "Loss WarpCTCGrad?",
    blank=4,
)
pir(
    "ctc_padded",
    lambda *inputs: F.ctc_loss(*inputs, reduction="none"),
    *(floats(6, 2, 4), given([[1, 1, 3], [2, 0, 0]], "int32"), given([6, 3]), given([3, 1])),
)
EMISSIONS = {"Emission": floats(-1, 4).ragged(FULL), "Transition": floats(6, 4)}
single("crf_decoding", EMISSIONS, "ViterbiPath:int64")
single("crf_decoding", EMISSIONS | {"Label": WORDS}, "ViterbiPath:int64", "_labelled")
single(
    "crf_decoding",
    {"Emission": floats(3, 5, 4), "Transition": floats(6, 4), "Length": given([5, 1, 3])},
    "ViterbiPath:int64",
    "_padded",
)
for tagged in (False, True):
    pir(
        f"viterbi_{tagged}",
        lambda *inputs, tagged=tagged: paddle.text.viterbi_decode(*inputs, tagged),
        *(floats(3, 5, 4), floats(4, 4), given([4, 1, 3])),
    )

STARTS = {"H0": floats(4, 2), "C0": floats(4, 2)}
for backward in (False, True):
    single(
        "lstm",
        {"Input": floats(-1, 8).ragged(LOD), "Weight": floats(2, 8), "Bias": floats(1, 14)}
        | STARTS,
        "Hidden Cell BatchGate? BatchCellPreAct?",
        f"_{backward}",
        is_reverse=backward,
        candidate_activation="relu",
    )
    single(
        "gru",
        {"Input": floats(-1, 6).ragged(FULL), "Weight": floats(2, 6), "H0": floats(3, 2)},
        "Hidden BatchGate? BatchResetHiddenPrev? BatchHidden?",
        f"_{backward}",
        is_reverse=backward,
    )


def row_wise(words: Any) -> Any:
    """Each of these passes on the offsets of its main input."""
    rows = op("lookup_table", {"W": weight(4, 6), "Ids": words})
    rows = op("elementwise_add", {"X": op("mul", {"X": rows, "Y": weight(6, 6)}), "Y": weight(6)})
    joined = paddle.concat([F.relu(rows), F.softmax(rows) * 2], 1)
    chosen = op("top_k", {"X": joined}, "Out Indices:int64", k=2)
    return [joined, paddle.add_n([rows, rows]), paddle.reshape(rows, [-1, 2, 3]), *chosen]


legacy("row_wise", row_wise, WORDS)

PREFIXES = ([0, 2, 4], [0, 1, 2, 3, 4])
for name, last in {"open": [1, 2, 3, 4], "ended": [0, 2, 0, 0]}.items():
    single(
        "beam_search",
        {
            "pre_ids": given([[token] for token in last]).ragged(*PREFIXES),
            "pre_scores": fractions(-1, 1).ragged(*PREFIXES),
            "ids": integers(9, -1, 3, low=1).ragged(*PREFIXES),
            "scores": fractions(-1, 3).ragged(*PREFIXES),
        },
        "selected_ids selected_scores:float32 parent_idx:int32",
        f"_{name}",
        level=0,
        beam_size=2,
        end_id=0,
        is_accumulated=name == "open",
    )


def decoder(tokens: Any, scores: Any) -> Any:
    """Beam search in a loop over tensor arrays, as Fluid's translation models decode."""
    table, step = weight(7, 7), paddle.full([1], 0, "int64")
    limit = paddle.full([1], 5, "int64")
    histories = [paddle.tensor.array_write(it, step) for it in (tokens, scores)]
    proceed = step < limit
    with paddle.static.nn.control_flow.While(proceed).block():
        tokens, scores = (paddle.tensor.array_read(it, step) for it in histories)
        chances = F.softmax(op("lookup_table", {"W": table, "Ids": tokens}) * 3)
        best, candidates = op("top_k", {"X": chances}, "Out Indices:int64", k=3)
        inputs = {"pre_ids": tokens, "pre_scores": scores, "ids": candidates, "scores": best}
        outputs = "selected_ids selected_scores:float32 parent_idx:int32?"
        chosen = op(
            "beam_search", inputs, outputs, level=0, beam_size=2, end_id=3, is_accumulated=False
        )
        paddle.increment(step)
        for value, history in zip(chosen, histories, strict=True):
            paddle.tensor.array_write(value, step, history)
        has_ended = op("is_empty", {"X": chosen[0]}, "Out:bool")
        paddle.assign(paddle.logical_and(step < limit, paddle.logical_not(has_ended)), proceed)
    inputs = dict(zip(["Ids", "Scores"], histories, strict=True))
    return op(
        "beam_search_decode",
        inputs,
        "SentenceIds:int64 SentenceScores:float32",
        beam_size=2,
        end_id=3,
    )


SOURCES = ([0, 1, 2, 3], [0, 1, 2, 3])
legacy(
    "beam_decoder", decoder, given([[0], [1], [5]]).ragged(*SOURCES), floats(-1, 1).ragged(*SOURCES)
)
