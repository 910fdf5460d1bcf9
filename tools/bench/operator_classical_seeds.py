"""Models of the operators of `ai.onnx.ml`, whose work lies in attributes that do not scale.

So these have random parameters, as many as a usual trained model has, and only their rows grow.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from operator_seeds import Seed

# So many different rows that a branch predictor cannot learn them when they repeat.
ROWS = 1024
FEATURES = 32
CLASSES = 3
CATEGORIES = 16
SUPPORT_VECTORS = 64 * CLASSES
# XGBoost's defaults.
TREES = 100
DEPTH = 6
# A complete tree's nodes are numbered as in a heap, so its branches come before its leaves.
BRANCHES = 2**DEPTH - 1
LEAVES = 2**DEPTH

SCORES = {"y": helper.make_tensor_type_proto(TensorProto.FLOAT, None)}
LABELS = {"label": helper.make_tensor_type_proto(TensorProto.INT64, None)}
MAPS = {
    "y": helper.make_sequence_type_proto(helper.make_map_type_proto(TensorProto.INT64, SCORES["y"]))
}

Attributes = dict[str, Any]
Random = np.random.Generator


def seed(operator: str, arrays: list[np.ndarray], outputs: dict, **attributes: Any) -> Seed:
    inputs = {f"x{i}": array for i, array in enumerate(arrays)}
    lists = {k: v.tolist() if isinstance(v, np.ndarray) else v for k, v in attributes.items()}
    node = helper.make_node(operator, list(inputs), list(outputs), domain="ai.onnx.ml", **lists)
    taken = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in inputs.items()
    ]
    given = [helper.make_value_info(name, kind) for name, kind in outputs.items()]
    graph = helper.make_graph([node], "seed", taken, given)
    # TreeEnsemble came in opset 5, which retired the two older forms.
    version = 5 if operator == "TreeEnsemble" else 3
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("ai.onnx.ml", version)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    return Seed(operator, f"seed_{operator.lower()}", model, inputs)


def older_forest(random: Random, prefix: str, targets: int) -> Attributes:
    """The attributes of TreeEnsembleRegressor or TreeEnsembleClassifier."""
    trees: np.ndarray = np.repeat(np.arange(TREES), BRANCHES + LEAVES)
    nodes = np.tile(np.arange(BRANCHES + LEAVES), TREES)
    is_leaf = nodes >= BRANCHES
    return {
        "nodes_treeids": trees,
        "nodes_nodeids": nodes,
        "nodes_modes": np.where(is_leaf, "LEAF", "BRANCH_LEQ"),
        "nodes_featureids": random.integers(FEATURES, size=nodes.size),
        "nodes_values": random.normal(size=nodes.size),
        "nodes_truenodeids": np.where(is_leaf, 0, 2 * nodes + 1),
        "nodes_falsenodeids": np.where(is_leaf, 0, 2 * nodes + 2),
        f"{prefix}_treeids": trees[is_leaf],
        f"{prefix}_nodeids": nodes[is_leaf],
        f"{prefix}_ids": trees[is_leaf] % targets,
        f"{prefix}_weights": random.normal(scale=0.1, size=TREES * LEAVES),
    }


def forest(random: Random) -> Attributes:
    """The attributes of TreeEnsemble, which numbers branches and leaves apart."""
    trees: np.ndarray = np.repeat(np.arange(TREES), BRANCHES)
    nodes = np.tile(np.arange(BRANCHES), TREES)
    splits = random.standard_normal(nodes.size, np.float32)
    weights = random.standard_normal(TREES * LEAVES, np.float32)
    attributes = {
        "n_targets": 1,
        "tree_roots": np.arange(TREES) * BRANCHES,
        "nodes_modes": numpy_helper.from_array(np.zeros(nodes.size, np.uint8)),
        "nodes_featureids": random.integers(FEATURES, size=nodes.size),
        "nodes_splits": numpy_helper.from_array(splits),
        "leaf_targetids": np.zeros(weights.size, np.int64),
        "leaf_weights": numpy_helper.from_array(weights),
    }
    for side, children in (("true", 2 * nodes + 1), ("false", 2 * nodes + 2)):
        is_leaf = children >= BRANCHES
        first = np.where(is_leaf, trees * LEAVES - BRANCHES, trees * BRANCHES)
        attributes[f"nodes_{side}leafs"] = is_leaf.astype(np.int64)
        attributes[f"nodes_{side}nodeids"] = first + children
    return attributes


def classical_seeds() -> Iterator[Seed]:
    random = np.random.default_rng(0)

    def floats(count: int) -> np.ndarray:
        return random.normal(size=count)

    x = random.standard_normal((ROWS, FEATURES), np.float32)
    with_gaps = np.where(x > 1, np.float32("nan"), x)
    categories = random.integers(CATEGORIES, size=ROWS)
    keys = np.arange(CATEGORIES)
    classes = np.arange(CLASSES)
    kernel: Attributes = {
        "kernel_type": "RBF",
        "kernel_params": [1 / FEATURES, 0.0, 3.0],
        "support_vectors": floats(SUPPORT_VECTORS * FEATURES),
    }

    yield seed("FeatureVectorizer", [x, -x], SCORES, inputdimensions=[FEATURES, FEATURES])
    yield seed(
        "Imputer",
        [with_gaps],
        SCORES,
        imputed_value_floats=floats(FEATURES),
        replaced_value_float=float("nan"),
    )
    yield seed(
        "LabelEncoder",
        [categories],
        LABELS,
        keys_int64s=keys,
        values_int64s=random.permutation(keys),
    )
    yield seed(
        "LinearClassifier",
        [x],
        LABELS | SCORES,
        classlabels_ints=classes,
        coefficients=floats(CLASSES * FEATURES),
        intercepts=floats(CLASSES),
        post_transform="SOFTMAX",
    )
    yield seed("LinearRegressor", [x], SCORES, coefficients=floats(FEATURES), intercepts=floats(1))
    yield seed("Normalizer", [x], SCORES, norm="L2")
    yield seed("OneHotEncoder", [categories], SCORES, cats_int64s=keys)
    yield seed(
        "SVMClassifier",
        [x],
        LABELS | SCORES,
        classlabels_ints=classes,
        vectors_per_class=[SUPPORT_VECTORS // CLASSES] * CLASSES,
        coefficients=floats((CLASSES - 1) * SUPPORT_VECTORS),
        rho=floats(CLASSES * (CLASSES - 1) // 2),
        **kernel,
    )
    yield seed(
        "SVMRegressor",
        [x],
        SCORES,
        n_supports=SUPPORT_VECTORS,
        coefficients=floats(SUPPORT_VECTORS),
        rho=floats(1),
        **kernel,
    )
    yield seed("Scaler", [x], SCORES, offset=floats(FEATURES), scale=floats(FEATURES))
    yield seed("TreeEnsemble", [x], SCORES, **forest(random))
    yield seed(
        "TreeEnsembleClassifier",
        [x],
        LABELS | SCORES,
        classlabels_int64s=classes,
        post_transform="SOFTMAX",
        **older_forest(random, "class", CLASSES),
    )
    yield seed(
        "TreeEnsembleRegressor", [x], SCORES, n_targets=1, **older_forest(random, "target", 1)
    )
    yield seed("ZipMap", [x[:, :CLASSES].copy()], MAPS, classlabels_int64s=classes)
