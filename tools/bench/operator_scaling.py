"""Makes a seed's model and inputs larger, by multiplying some of its axes by one factor.

What an input is for follows from its name in ONNX's schema, which may have its operator's in front.
"""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
import onnx
from onnx import helper, numpy_helper
from operator_engines import Tensors
from operator_seeds import Seed

# An input's name, and one of its axes.
Axes = frozenset[tuple[str, int]]


class Role(Enum):
    DATA = auto()  # It is tiled.
    WEIGHT = auto()  # It is tiled, and constant.
    INDEX = auto()  # It is tiled, and its values spread over the axes that they index.
    POSITION = auto()  # It is tiled, and its values are multiplied.
    SIZE = auto()  # It is constant, and its values are multiplied.
    SETTING = auto()  # It is constant. So is any scalar that is not named below.


NAMES = {
    Role.WEIGHT: """W w R B P Scale scale bias slope weight weights input_mean input_var cos_cache
        sin_cache x_scale x_zero_point y_scale y_zero_point w_scale w_zero_point a_scale
        a_zero_point b_scale b_zero_point Gemm.B Gemm.C MatMulInteger.B QLinearMatMul.b
        ArrayFeatureExtractor.Y""",
    Role.INDEX: "indices position_ids",
    Role.POSITION: "sequence_lens nonpad_kv_seqlen write_indices rois",
    Role.SIZE: """shape size sizes split starts ends output_shape limit num_mel_bins
        MelWeightMatrix.dft_length ConstantOfShape.input Loop.M""",
    Role.SETTING: """axes steps pads repeats TopK.K scales roi values window target_type
        image_shape block_shape max_output_boxes_per_class iou_threshold score_threshold""",
    Role.DATA: "OneHot.indices If.cond",
}
ROLES = {name: role for role, names in NAMES.items() for name in names.split()}
SIZE_ATTRIBUTES = {"hidden_size", "rotary_embedding_dim", "shape", "output_shape"}

# How much of its value a float may be moved by, so that sorting and selecting meet few ties.
JITTER = 0.01


@dataclass(frozen=True)
class Case:
    model: onnx.ModelProto
    inputs: Tensors
    # How many elements its largest input or weight has.
    elements: int


def formal_names(seed: Seed) -> dict[str, str]:
    """Each input's name in the schema of the first node that takes it, or else its own."""
    names = {name: name for name in seed.inputs}
    versions = {opset.domain: opset.version for opset in seed.model.opset_import}
    for node in reversed(seed.model.graph.node):
        if onnx.defs.has(node.op_type, node.domain):
            formal = onnx.defs.get_schema(node.op_type, versions[node.domain], node.domain).inputs
            names |= {n: f.name for n, f in zip(node.input, formal, strict=False) if n in names}
    return names


def roles(seed: Seed) -> dict[str, Role]:
    names = formal_names(seed)

    def role(name: str) -> Role:
        formal = names[name]
        if special := ROLES.get(f"{seed.operator}.{formal}"):
            return special
        # Beside an A, a B is the other operand and not a bias.
        if formal == "B" and "A" in names.values():
            return Role.DATA
        return ROLES.get(formal, Role.DATA if seed.inputs[name].ndim else Role.SETTING)

    return {name: role(name) for name in seed.inputs}


def jittered(array: np.ndarray, seed: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """It stays within the seed's range, and so within the operator's domain."""
    finite = seed[np.isfinite(seed)]
    if finite.size == 0:
        return array
    noise = random.random(array.shape, np.float32)
    moved = array * (1 + JITTER * (2 * noise - 1))
    within = np.clip(moved, finite.min(), finite.max())
    # Clipping alone would leave half of the extremes tied.
    inside = np.where(within == moved, moved, 2 * array - moved)
    clipped = np.clip(inside, finite.min(), finite.max())
    return np.where(np.isfinite(array), clipped, array).astype(array.dtype)


def spread(
    seed: np.ndarray, repeats: list[int], factor: int, random: np.random.Generator
) -> np.ndarray:
    """Indices for axes that have grown. Those that were distinct along an axis still are."""
    tiled = np.tile(seed, repeats)
    positions = np.indices(tiled.shape, sparse=True)
    tiles = sum(position // size for position, size in zip(positions, seed.shape, strict=True))
    offsets = random.permutation(factor)[tiles % factor]
    return (tiled * factor + offsets).astype(seed.dtype)


def sizes(seed: np.ndarray, grown: list[bool], factor: int) -> np.ndarray:
    """Sizes with one value for each axis of the data follow those axes. Otherwise a 1 stays."""
    follows = np.array(grown) if seed.shape == (len(grown),) else seed != 1
    return np.where(follows, seed * factor, seed).astype(seed.dtype)


def conditioned(operator: str, formal: str, array: np.ndarray, factor: int) -> np.ndarray:
    """Mends the few inputs whose tiled values would overflow, or would not be valid."""
    is_float = array.dtype.kind == "f"
    if operator in ("ReduceProd", "CumProd") and is_float:
        return 1 + (array - array.mean()) / (np.abs(array).max() * array.size**0.5)
    if operator == "Det":
        order = array.shape[-1]
        return np.eye(order, dtype=array.dtype) + array / (np.abs(array).max() * order)
    if operator == "MaxUnpool" and formal == "I":
        # These count through the whole output, where each input has a window of four.
        return 4 * np.arange(array.size).reshape(array.shape) + array % 4
    if formal in ("W", "R", "key") and is_float:
        # A recurrence would otherwise amplify its rounding errors.
        return array / factor
    return array


def grown_inputs(seed: Seed, axes: Axes, factor: int) -> Tensors:
    random = np.random.default_rng(0)
    names = formal_names(seed)
    grows = {name: [(name, i) in axes for i in range(x.ndim)] for name, x in seed.inputs.items()}
    inputs = {}
    for name, role in roles(seed).items():
        small = seed.inputs[name]
        repeats = [factor if grown else 1 for grown in grows[name]]
        if role == Role.SIZE:
            array = sizes(small, next(iter(grows.values())) if axes else [], factor)
        elif role == Role.INDEX:
            array = spread(small, repeats, factor, random)
        elif role == Role.POSITION:
            array = np.tile(small, repeats) * factor
        elif any(grows[name]):
            array = np.tile(small, repeats)
            if array.dtype.kind == "f":
                with np.errstate(invalid="ignore", over="ignore"):
                    array = jittered(array, small, random)
            array = conditioned(seed.operator, names[name], array, factor)
        else:
            array = small
        inputs[name] = np.asarray(array, small.dtype)
    return inputs


def forget_sizes(graph: onnx.GraphProto) -> None:
    """Keeps only the ranks of a subgraph's inputs and outputs."""
    del graph.value_info[:]
    for value in (*graph.input, *graph.output):
        for dim in value.type.tensor_type.shape.dim:
            dim.Clear()


def grown_model(seed: Seed, factor: int) -> onnx.ModelProto:
    """The seed's model with larger attributes, and with no inputs yet."""
    model = onnx.ModelProto()
    model.CopyFrom(seed.model)
    # Before this, an initializer had to be an input too.
    model.ir_version = max(model.ir_version, 4)
    del model.graph.input[:]
    del model.graph.value_info[:]
    for value in model.graph.output:
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")
    for attribute in (attribute for node in model.graph.node for attribute in node.attribute):
        if attribute.HasField("g"):
            forget_sizes(attribute.g)
        elif attribute.name in SIZE_ATTRIBUTES and attribute.ints:
            attribute.ints[:] = [size * factor for size in attribute.ints]
        elif attribute.name in SIZE_ATTRIBUTES:
            attribute.i *= factor
    return model


def grow(seed: Seed, axes: Axes, factor: int) -> Case:
    model = grown_model(seed, factor)
    arrays = grown_inputs(seed, axes, factor)
    inputs: Tensors = {}
    batch = None
    for name, role in roles(seed).items():
        array = arrays[name]
        is_constant = role in (Role.WEIGHT, Role.SIZE, Role.SETTING)
        # The first stays an input in any case, or both engines would fold the whole model.
        if is_constant and inputs:
            model.graph.initializer.append(numpy_helper.from_array(array, name))
            continue
        shape: list[int | str] = list(array.shape)
        if shape and not is_constant:
            batch = batch or shape[0]
            shape[0] = "batch" if shape[0] == batch else shape[0]
        element_type = helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(helper.make_tensor_value_info(name, element_type, shape))
        inputs[name] = array
    return Case(model, inputs, max((array.size for array in arrays.values()), default=0))
