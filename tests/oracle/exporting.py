"""Saves small Paddle programs with Paddle's own results, as folders that `pdc check` runs."""

import multiprocessing
import shutil
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import paddle

Arrays = dict[str, np.ndarray]

# An export that takes longer has hung.
PATIENCE_SECONDS = 600


@dataclass(frozen=True)
class Feed:
    """An input. A negative size is dynamic, and the second data set doubles it."""

    shape: tuple[int, ...]
    dtype: str = "float32"
    low: float = -2
    high: float = 2
    values: np.ndarray | None = None
    lod: tuple[list[int], ...] = ()

    def declared(self) -> list[int]:
        return [max(size, -1) for size in self.shape]

    def draw(self, random: np.random.Generator, growth: int) -> np.ndarray:
        if self.values is not None:
            return self.values
        shape = [size if size >= 0 else -size * (1 if self.lod else growth) for size in self.shape]
        numbers = np.asarray(random.uniform(self.low, self.high, shape))
        return np.asarray(numbers if "float" in self.dtype else np.floor(numbers), self.dtype)

    def ragged(self, *lod: list[int]) -> "Feed":
        return replace(self, shape=(-lod[-1][-1], *self.shape[1:]), lod=lod)


def floats(*shape: int, low: float = -2, high: float = 2) -> Feed:
    return Feed(shape, "float32", low, high)


def fractions(*shape: int) -> Feed:
    return floats(*shape, low=0.05, high=0.95)


def integers(high: int, *shape: int, low: int = 0, dtype: str = "int64") -> Feed:
    return Feed(shape, dtype, low, high)


def flags(*shape: int) -> Feed:
    return Feed(shape, "bool", 0, 2)


def given(values: Any, dtype: str = "int64") -> Feed:
    array = np.asarray(values, dtype)
    return Feed(array.shape, dtype, values=array)


@dataclass(frozen=True)
class Case:
    """A function of some inputs. Each of its `forms` is `pir`, `legacy` or `jit`."""

    name: str
    function: Callable[..., Any]
    feeds: Sequence[Feed]
    forms: tuple[str, ...]


CASES: list[Case] = []


def registrar(*forms: str) -> Callable[..., None]:
    def register(name: str, function: Callable[..., Any], *feeds: Feed) -> None:
        CASES.append(Case(name, function, feeds, forms))

    return register


both = registrar("pir", "legacy")
pir = registrar("pir")
legacy = registrar("legacy")
# Python's own control flow and lists, which `paddle.jit.save` converts.
jit = registrar("jit")


def op(kind: str, inputs: dict[str, Any], outputs: str = "Out", **attributes: Any) -> Any:
    """Appends a ProgramDesc op. An output is `Slot`, `Slot:dtype`, or `Slot?` to leave unfetched."""
    block = paddle.static.default_main_program().current_block()
    first = paddle.utils.flatten(list(inputs.values()))
    made, kept = {}, []
    for word in outputs.split():
        slot, _, dtype = word.removesuffix("?").partition(":")
        name = paddle.utils.unique_name.generate(kind)
        made[slot] = block.create_var(name=name, dtype=dtype or (first[0].dtype if first else "f4"))
        kept += [] if word.endswith("?") else [made[slot]]
    block.append_op(type=kind, inputs=inputs, outputs=made, attrs=attributes)
    return kept[0] if len(kept) == 1 else kept


def weight(*shape: int) -> Any:
    return paddle.create_parameter(list(shape), "float32")


def appending(kind: str, outputs: str = "Out") -> Callable[..., Any]:
    return lambda *operands, **_: op(kind, dict(zip("XY", operands, strict=False)), outputs)


def reducing(kind: str) -> Callable[..., Any]:
    def reduce(x: Any, axis: Any = None, keepdim: bool = False, **_: Any) -> Any:
        axes = [] if axis is None else paddle.utils.flatten(axis)
        return op(kind, {"X": x}, dim=axes or [0], keep_dim=keepdim, reduce_all=not axes)

    return reduce


def matmul(x: Any, y: Any, transpose_x: bool = False, transpose_y: bool = False) -> Any:
    return op("matmul_v2", {"X": x, "Y": y}, trans_x=transpose_x, trans_y=transpose_y)


@contextmanager
def program_desc() -> Iterator[None]:
    """Builds ProgramDesc. Paddle 3 binds some functions straight to PIR, so those are replaced."""
    functional = paddle.nn.functional
    plain = ["tanh", "exp", "log", "sqrt", "abs"]
    shims: dict[tuple[Any, str], Any] = {(paddle, name): appending(name) for name in plain}
    shims |= {
        (paddle, "matmul"): matmul,
        (paddle.nn.layer.transformer.tensor, "matmul"): matmul,
        (paddle, "sum"): reducing("reduce_sum"),
        (paddle, "logical_not"): appending("logical_not"),
        (paddle, "logical_and"): appending("logical_and"),
        (paddle, "greater_than"): appending("greater_than", "Out:bool"),
        (functional, "sigmoid"): appending("sigmoid"),
        (functional, "gelu"): appending("gelu"),
    }
    originals = {place: getattr(*place) for place in shims}
    with paddle.pir_utils.OldIrGuard():
        try:
            for place, shim in shims.items():
                setattr(*place, shim)
            yield
        finally:
            for place, original in originals.items():
                setattr(*place, original)


def write_data_set(folder: Path, number: int, inputs: Arrays, outputs: Arrays) -> None:
    folder = folder / f"test_data_set_{number}"
    folder.mkdir(parents=True, exist_ok=True)
    for side, arrays in (("input", inputs), ("output", outputs)):
        for index, (name, array) in enumerate(arrays.items()):
            tensor = onnx.numpy_helper.from_array(array, name)
            onnx.save_tensor(tensor, folder / f"{side}_{index}.pb")


def with_offsets(tensors: dict[str, Any]) -> Arrays:
    arrays = {}
    for name, tensor in tensors.items():
        arrays[name] = np.array(tensor)
        for level, offsets in enumerate(tensor.lod()):
            arrays[f"{name}.lod{level}"] = np.array(offsets, np.int64)
    return arrays


def draws(case: Case, random: np.random.Generator) -> Iterator[Arrays]:
    is_dynamic = any(size < 0 for feed in case.feeds for size in feed.shape)
    for growth in (1, 2) if is_dynamic else (1,):
        yield {f"x{index}": feed.draw(random, growth) for index, feed in enumerate(case.feeds)}


def disturb_parameters(program: Any, random: np.random.Generator) -> None:
    """Biases of 0 and scales of 1 would hide mistakes."""
    for variable in program.list_vars():
        if variable.persistable and (
            stored := paddle.static.global_scope().find_var(variable.name)
        ):
            tensor = stored.get_tensor()
            if tensor._is_initialized() and (old := np.array(tensor)).dtype == np.float32:
                noise = random.uniform(-0.3, 0.3, old.shape).astype(np.float32)
                tensor.set(old + noise, paddle.CPUPlace())


def export_static(case: Case, folder: Path, random: np.random.Generator) -> None:
    static = paddle.static
    main, startup, executor = static.Program(), static.Program(), static.Executor(paddle.CPUPlace())
    with static.scope_guard(static.Scope()), static.program_guard(main, startup):
        inputs = []
        for index, feed in enumerate(case.feeds):
            inputs.append(static.data(f"x{index}", feed.declared(), feed.dtype))
            if feed.lod:
                inputs[-1].desc.set_lod_level(len(feed.lod))
        outputs = [it for it in paddle.utils.flatten(case.function(*inputs)) if it is not None]
        executor.run(startup)
        disturb_parameters(main, random)
        # Paddle's `gru` crashes without the outputs that are there for training.
        prefix, clips = str(folder / "model"), not case.name.startswith("op_gru")
        static.save_inference_model(
            prefix, inputs, outputs, executor, program=main, clip_extra=clips
        )
        program, _, fetches = static.load_inference_model(prefix, executor)
        is_pir = (folder / "model.json").exists()
        names = [f"fetch_name_{at}" if is_pir else it.name for at, it in enumerate(fetches)]
        for number, arrays in enumerate(draws(case, random)):
            tensors = {name: paddle.base.core.DenseTensor() for name in arrays}
            for (name, array), feed in zip(arrays.items(), case.feeds, strict=True):
                tensors[name].set(array, paddle.CPUPlace())
                tensors[name].set_lod(list(feed.lod))
            results = executor.run(program, dict(tensors), fetches, return_numpy=False)
            fetched = with_offsets(dict(zip(names, results, strict=True)))
            if "pir" in case.forms:  # Paddle 3's functions give counts, which offsets only repeat.
                fetched = {name: fetched[name] for name in names}
            write_data_set(folder, number, with_offsets(tensors), fetched)


def export_eager(layer: Any, feeds: Sequence[Feed], sets: Sequence[Arrays], folder: Path) -> Any:
    """Saves a layer or a function by `paddle.jit.save`, and returns the results of eager runs."""
    runs = (layer(*map(paddle.to_tensor, arrays.values())) for arrays in sets)
    results = [[output.numpy() for output in paddle.utils.flatten(run)] for run in runs]
    spec = paddle.static.InputSpec
    specs = [spec(feed.declared(), feed.dtype, f"x{at}") for at, feed in enumerate(feeds)]
    converted = paddle.jit.to_static(layer, input_spec=specs, full_graph=True)
    paddle.jit.save(converted, str(folder / "model"))
    for number, (arrays, outputs) in enumerate(zip(sets, results, strict=True)):
        named = {f"fetch_name_{at}": output for at, output in enumerate(outputs)}
        write_data_set(folder, number, arrays, named)
    return results


def export(case: Case, form: str, folder: Path) -> None:
    random = np.random.default_rng(0)
    paddle.seed(0)
    if form == "jit":
        paddle.disable_static()
        function = case.function() if isinstance(case.function, type) else case.function
        if isinstance(function, paddle.nn.Layer):
            function.eval()
        export_eager(function, case.feeds, list(draws(case, random)), folder)
        return
    paddle.enable_static()
    with program_desc() if form == "legacy" else nullcontext():
        export_static(case, folder, random)


def export_quietly(write: Callable[[Path], None], folder: Path) -> None:
    warnings.simplefilter("ignore")
    # On several threads, Paddle's executor never returns from some programs.
    paddle.set_flags({"FLAGS_new_executor_serial_run": True})
    write(folder)


def export_all(
    exports: Mapping[str, Callable[[Path], None]], root: Path, patterns: Sequence[str]
) -> int:
    """Writes a folder for each name that matches a pattern, and gives an exit status."""
    names = [name for name in exports if any(fnmatch(name, pattern) for pattern in patterns)]
    failed = 0
    for name in names:
        shutil.rmtree(root / name, ignore_errors=True)
        # Paddle keeps global state, and some of its kernels crash.
        worker = multiprocessing.get_context("fork").Process(
            target=export_quietly, args=(exports[name], root / name)
        )
        worker.start()
        worker.join(PATIENCE_SECONDS)
        worker.kill()
        worker.join()
        if worker.exitcode != 0:
            print(f"cannot export {name}", flush=True)
            shutil.rmtree(root / name, ignore_errors=True)
            failed += 1
    print(f"{len(names) - failed} cases written, {failed} failed")
    return int(failed > 0 or not names)
