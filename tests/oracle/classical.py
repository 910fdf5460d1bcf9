"""Compares pdc with ONNX Runtime on default exports of scikit-learn, XGBoost and LightGBM."""

import argparse
import fnmatch
import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# The models are too small to share among threads.
os.environ["OMP_NUM_THREADS"] = "1"

import lightgbm
import numpy as np
import onnx
import onnxmltools
import onnxruntime as ort
import skl2onnx
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn import (
    calibration,
    compose,
    ensemble,
    impute,
    linear_model,
    multiclass,
    multioutput,
    naive_bayes,
    neural_network,
    preprocessing,
    svm,
    tree,
)
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

TRAINING_ROWS = 240
# The others are rows that training has not seen.
ROWS = 301
FEATURES = 7
# The columns that hold small whole numbers.
CATEGORICAL = [0, 1]
CLASSIFICATIONS = ("binary", "multiclass")


@dataclass
class Case:
    name: str
    estimator: Any
    # One of the keys of `targets`.
    task: str
    has_missing: bool = False
    dtype: type = np.float32
    # Whether ONNX Runtime gets its export wrong, so that the estimator's own results count.
    is_own_oracle: bool = False


def targets(x: np.ndarray, random: np.random.Generator) -> dict[str, np.ndarray]:
    """The labels are not the positions of their classes, except in the tasks named `..._from_0`."""
    signals = x[:, 2:] @ random.normal(size=(FEATURES - 2, 4)) + random.normal(size=(len(x), 4))
    signals[:, 0] += 3 * np.isin(x[:, 0], [1, 4, 5]) - 1.5
    signals[:, 1] += 2 * (x[:, 1] == 2)
    is_positive = (signals[:, 0] > 0).astype(np.int64)
    return {
        "binary": is_positive * 5 + 3,
        "binary_from_0": is_positive,
        "multiclass": signals.argmax(1) * 2 - 1,
        "multiclass_from_0": signals.argmax(1),
        "regression": signals[:, 0],
        "counts": np.round(np.abs(signals[:, 0])),
        "multioutput": signals[:, :3],
    }


def dataset(case: Case, seed: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(seed)
    x = random.normal(size=(ROWS, FEATURES))
    x[:, CATEGORICAL] = random.integers(0, [7, 3], (ROWS, 2))
    # Coarse values land on thresholds.
    x[:, 2] = np.round(x[:, 2] * 2) / 2
    y = targets(x, random)[case.task]
    if case.has_missing:
        x[random.random(x.shape) < 0.15] = np.nan
    return x.astype(case.dtype), y


def for_tasks(estimator: Any, *tasks: str, name: str = "", **options: Any) -> Iterator[Case]:
    for task in tasks:
        yield Case(f"{type(estimator).__name__}{name}_{task}", clone(estimator), task, **options)


def forests() -> Iterator[Case]:
    regressions = ("regression", "multioutput")
    for classifier in (
        tree.DecisionTreeClassifier(),
        ensemble.RandomForestClassifier(9),
        ensemble.ExtraTreesClassifier(9),
    ):
        yield from for_tasks(classifier, *CLASSIFICATIONS)
    for regressor in (tree.DecisionTreeRegressor(), ensemble.RandomForestRegressor(9)):
        yield from for_tasks(regressor, *regressions)
        yield from for_tasks(regressor, "regression", name="_missing", has_missing=True)
        yield from for_tasks(regressor, "regression", name="_i64", dtype=np.int64)
    forest = ensemble.RandomForestClassifier(9)
    yield from for_tasks(forest, "multiclass", name="_f64", dtype=np.float64)
    yield from for_tasks(ensemble.GradientBoostingClassifier(n_estimators=9), *CLASSIFICATIONS)
    yield from for_tasks(ensemble.GradientBoostingRegressor(n_estimators=9), "regression")
    yield from for_tasks(ensemble.AdaBoostClassifier(n_estimators=4), *CLASSIFICATIONS)
    yield from for_tasks(ensemble.AdaBoostRegressor(n_estimators=4), "regression")
    yield from for_tasks(ensemble.BaggingClassifier(n_estimators=3), *CLASSIFICATIONS)
    yield from for_tasks(ensemble.IsolationForest(n_estimators=3), "regression")
    histograms = ensemble.HistGradientBoostingClassifier(max_iter=9)
    yield from for_tasks(histograms, *CLASSIFICATIONS, has_missing=True)
    histograms = ensemble.HistGradientBoostingRegressor(max_iter=9)
    yield from for_tasks(histograms, "regression", has_missing=True)


def boosters() -> Iterator[Case]:
    for name, has_missing in (("", False), ("_missing", True)):
        options: dict[str, Any] = {"name": name, "has_missing": has_missing}
        booster = xgboost.XGBClassifier(n_estimators=9)
        yield from for_tasks(booster, "binary_from_0", "multiclass_from_0", **options)
        # With several outputs, its exporter would give all the votes to the first.
        booster = xgboost.XGBRegressor(n_estimators=9)
        yield from for_tasks(booster, "regression", **options)
        booster = lightgbm.LGBMClassifier(n_estimators=9, verbose=-1)
        yield from for_tasks(booster, *CLASSIFICATIONS, **options)
        booster = lightgbm.LGBMRegressor(n_estimators=9, verbose=-1)
        yield from for_tasks(booster, "regression", **options)

        options["name"] += "_categorical"
        small_groups = {"min_data_per_group": 5, "cat_smooth": 1, "verbose": -1}
        for kind, task in ((lightgbm.LGBMClassifier, "binary"), (lightgbm.LGBMRegressor, "counts")):
            booster = kind(n_estimators=9, categorical_column=CATEGORICAL, **small_groups)
            yield from for_tasks(booster, task, **options)
        kinds = ["c" if column in CATEGORICAL else "q" for column in range(FEATURES)]
        booster = xgboost.XGBRegressor(n_estimators=9, enable_categorical=True, feature_types=kinds)
        yield from for_tasks(booster, "regression", **options)
    yield from for_tasks(xgboost.XGBRFClassifier(n_estimators=9), "binary_from_0")
    booster = xgboost.XGBClassifier(n_estimators=9, objective="multi:softprob", num_class=2)
    yield from for_tasks(booster, "binary_from_0", name="_softprob", is_own_oracle=True)
    yield from for_tasks(xgboost.XGBRegressor(n_estimators=9, objective="count:poisson"), "counts")
    booster = xgboost.XGBRegressor(n_estimators=9, objective="reg:logistic")
    yield from for_tasks(booster, "binary_from_0", name="_logistic")
    booster = lightgbm.LGBMRegressor(n_estimators=9, objective="poisson", verbose=-1)
    yield from for_tasks(booster, "counts")
    bags = {"bagging_freq": 1, "bagging_fraction": 0.7, "verbose": -1}
    booster = lightgbm.LGBMClassifier(boosting_type="rf", n_estimators=9, **bags)
    yield from for_tasks(booster, "binary", name="_forest")


def linear_models() -> Iterator[Case]:
    for classifier in (
        linear_model.LogisticRegression(),
        linear_model.RidgeClassifier(),
        linear_model.SGDClassifier(loss="log_loss"),
        svm.LinearSVC(),
        naive_bayes.GaussianNB(),
        neural_network.MLPClassifier(8, max_iter=20),
        multiclass.OneVsRestClassifier(linear_model.LogisticRegression()),
        calibration.CalibratedClassifierCV(svm.LinearSVC(), cv=2),
    ):
        yield from for_tasks(classifier, *CLASSIFICATIONS)
    yield from for_tasks(linear_model.LinearRegression(), "regression", "multioutput")
    yield from for_tasks(linear_model.PoissonRegressor(), "counts")
    yield from for_tasks(svm.LinearSVR(), "regression")
    yield from for_tasks(multioutput.MultiOutputRegressor(linear_model.Ridge()), "multioutput")


def support_vector_machines() -> Iterator[Case]:
    for kernel in ("linear", "poly", "rbf", "sigmoid"):
        name = f"_{kernel}"
        yield from for_tasks(svm.SVC(kernel=kernel), *CLASSIFICATIONS, name=name)
        calibrated = svm.SVC(kernel=kernel, probability=True)
        yield from for_tasks(calibrated, *CLASSIFICATIONS, name=f"{name}_probability")
        yield from for_tasks(svm.SVR(kernel=kernel), "regression", name=name)
    yield from for_tasks(svm.NuSVC(nu=0.2), "multiclass")
    yield from for_tasks(svm.OneClassSVM(), "regression")


def pipelines() -> Iterator[Case]:
    numeric = list(range(len(CATEGORICAL), FEATURES))

    def encoded(encoder: Any) -> Any:
        scaler = preprocessing.StandardScaler()
        return compose.make_column_transformer((encoder, CATEGORICAL), (scaler, numeric))

    steps = {
        "standard": preprocessing.StandardScaler(),
        "robust": preprocessing.RobustScaler(),
        "min_max": preprocessing.MinMaxScaler(),
        "max_abs": preprocessing.MaxAbsScaler(),
        "l1": preprocessing.Normalizer("l1"),
        "l2": preprocessing.Normalizer("l2"),
        "max": preprocessing.Normalizer("max"),
        "binarizer": preprocessing.Binarizer(),
        "bins": preprocessing.KBinsDiscretizer(3, encode="onehot-dense"),
        "one_hot": encoded(preprocessing.OneHotEncoder(handle_unknown="ignore")),
        "one_hot_strict": encoded(preprocessing.OneHotEncoder(drop="first")),
        "ordinal": encoded(preprocessing.OrdinalEncoder()),
        "imputer": impute.SimpleImputer(),
    }
    for name, step in steps.items():
        options: dict[str, Any] = {"name": f"_{name}", "has_missing": name == "imputer"}
        linear = make_pipeline(step, linear_model.LogisticRegression())
        yield from for_tasks(linear, "multiclass", **options)
        forest = make_pipeline(step, ensemble.RandomForestRegressor(5))
        yield from for_tasks(forest, "regression", **options)


def export(estimator: Any, x: np.ndarray) -> onnx.ModelProto:
    inputs = [("X", FloatTensorType([None, FEATURES]))]
    if isinstance(estimator, xgboost.XGBModel):
        return onnxmltools.convert_xgboost(estimator, initial_types=inputs)
    if isinstance(estimator, lightgbm.LGBMModel):
        return onnxmltools.convert_lightgbm(estimator, initial_types=inputs)
    # This exporter refuses its own default for isolation forests.
    opsets = {"": 21, "ai.onnx.ml": 3} if isinstance(estimator, ensemble.IsolationForest) else None
    return skl2onnx.to_onnx(estimator, x[:1], target_opset=opsets)


def as_tensor(output: Any) -> np.ndarray:
    """A `ZipMap` gives a map for each row. The exporters list the classes in ascending order."""
    if isinstance(output, list):
        return np.array([[row[label] for label in sorted(row)] for row in output], np.float32)
    return np.asarray(output)


def fault(pdc: str, case: Case, seed: int, folder: Path) -> str | None:
    x, y = dataset(case, seed)
    # The estimators have no seeds of their own.
    np.random.seed(seed)
    estimator = case.estimator.fit(x[:TRAINING_ROWS], y[:TRAINING_ROWS])
    path = folder / "model.onnx"
    onnx.save(export(estimator, x), path)
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(path, options)
    names = [output.name for output in session.get_outputs()]
    outputs = [as_tensor(output) for output in session.run(None, {"X": x})]
    if case.is_own_oracle:
        probabilities = estimator.predict_proba(x)
        outputs = [probabilities.argmax(1), probabilities]

    np.savez(folder / "in.npz", X=x)
    files = ["--inputs", str(folder / "in.npz"), "--output", str(folder / "out.npz")]
    done = subprocess.run([pdc, "run", path, *files], capture_output=True, text=True, check=False)
    if done.returncode:
        return " ".join(done.stderr.split())
    with np.load(folder / "out.npz") as results:
        for name, expected in zip(names, outputs, strict=True):
            found = results[name]
            if (found.shape, found.dtype) != (expected.shape, expected.dtype):
                return f"{name} is {found.dtype}{found.shape}, not {expected.dtype}{expected.shape}"
            # The terms of a linear kernel's sum are far larger than the sum.
            noise = 1e-4 * np.abs(expected).max()
            is_wrong = ~np.isclose(found, expected, 1e-4, noise)
            if is_wrong.any():
                worst = np.abs(found - expected).max()
                return f"{is_wrong.sum()} of {found.size} elements of {name} differ, by {worst:.2g}"
    return None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="*", help="the names of the cases to run")
    parser.add_argument("--pdc", default="target/release/pdc")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    warnings.simplefilter("ignore")
    ort.set_default_logger_severity(3)
    families = (forests, boosters, linear_models, support_vector_machines, pipelines)
    cases = [case for it in families for case in it() if fnmatch.fnmatch(case.name, args.pattern)]
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        for case in cases:
            if cause := fault(args.pdc, case, args.seed, Path(folder)):
                failures += 1
                print(f"{case.name}: {cause}", flush=True)
    print(f"{len(cases) - failures} of {len(cases)} agree")
    return int(failures > 0 or not cases)


if __name__ == "__main__":
    sys.exit(main())
