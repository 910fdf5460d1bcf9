"""Builds and runs the programs that release 0.1.0 showed its users, unedited, against this tree.

They come from the git history: its examples, its README's build script, and the Rust, C and shell
in its docs. Run it from the repository's root, after `cargo test` and `cargo build -p pdc-c`.
With the argument `mpi` it builds only the docs' Rust, with that feature.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

RELEASE = "ffcb1aa"
ROOT = Path.cwd()
DEBUG = ROOT / "target/debug"
PDC = DEBUG / "pdc"
LIBRARIES = {
    "pdc_compiler",
    "pdc_runtime",
    "pdc_ctc",
    "clap",
    "fastrand",
    "image",
    "serde",
    "serde_json",
}
WITH_MPI = sys.argv[1:] == ["mpi"]
HOST = "x86_64-unknown-linux-gnu"

# Each has a test of its own, which trains it or feeds it.
TESTED_EXAMPLES = [
    "linear_regression.rs",
    "word_embeddings.rs",
    "digit_classifier.rs",
    "generate/main.rs",
    "dates/main.rs",
]


def run(*command: str | Path, **variables: str) -> str:
    done = subprocess.run(
        command, env=os.environ | variables, capture_output=True, text=True, check=False
    )
    if done.returncode:
        sys.exit(f"{shlex.join(map(str, command))}\n{done.stdout}{done.stderr}")
    return done.stdout


def library_flags() -> list[str]:
    """Lets rustc use the libraries that `cargo test` built, so that nothing is built again."""
    flags = ["-L", str(DEBUG / "deps")]
    build = ["cargo", "test", "--no-run", "--message-format=json"]
    if WITH_MPI:
        flags += ["--cfg", 'feature="mpi"']
        build += ["--features", "mpi", "--test", "cli"]
    for line in run(*build).splitlines():
        message = json.loads(line)
        name = message.get("target", {}).get("name")
        for file in message.get("filenames", []):
            if name in LIBRARIES and file.endswith(".rlib"):
                flags += ["--extern", f"{name}={file}"]
    return flags


def rustc(source: str, *flags: str, **variables: str) -> Path:
    program = Path("program").absolute()
    variables |= {"CARGO_MANIFEST_DIR": os.getcwd(), "CARGO_PKG_NAME": "example"}
    run(
        "rustc",
        "--edition=2024",
        "--cap-lints=allow",
        *FLAGS,
        *flags,
        source,
        "-o",
        program,
        **variables,
    )
    print("built", source, flush=True)
    return program


def blocks(page: str | Path, language: str) -> list[str]:
    return re.findall(
        rf"^```{language}\n(.*?)^```$", Path(page).read_text(), re.MULTILINE | re.DOTALL
    )


def check_examples() -> None:
    for example in TESTED_EXAMPLES:
        assert " 0 passed" not in run(rustc(f"examples/{example}", "--test")), example
    assert run(rustc("examples/builder.rs"))
    rustc("examples/read_line.rs")  # `ragged.sh` has the recogniser that it needs.
    run(PDC, "compile", "examples/digits.pdir", "-o", "digits.pdc")
    assert "is a 3" in run(rustc("runtime/examples/embed.rs"), "digits.pdc")


def check_build_script() -> None:
    build, main = blocks("README.md", "rust")
    Path("build.rs").write_text(build)
    Path("main.rs").write_text(main)
    shutil.copytree("examples", "models")
    out = tempfile.mkdtemp(dir=os.getcwd())
    run(rustc("build.rs"), OUT_DIR=out, TARGET=HOST, CARGO_MANIFEST_DIR=os.getcwd())
    assert run(rustc("main.rs", OUT_DIR=out)) == "the digit is 8\n"


def check_c() -> None:
    """With the release's own header."""
    run(PDC, "compile", "tools/c/examples/baskets.pdir", "-o", "baskets.pdc")
    libraries = [str(DEBUG / "libpdc.a"), "-lpthread", "-ldl", "-lm"]
    run("cc", "-I", "tools/c/include", "tools/c/examples/baskets.c", *libraries, "-o", "baskets")
    assert "basket 2 costs 8.25" in run("./baskets", "baskets.pdc")


def write_onnx(name: str, node: onnx.NodeProto, *weights: onnx.TensorProto) -> None:
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", 2])
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    graph = helper.make_graph([node], name, [x], [y], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)]), name)


def check_rust_of_docs() -> None:
    """`docs.rs.in` sets the scene for each block, and has a line `@PAGE N` in its place."""
    write_onnx(
        "repeat.onnx", helper.make_node("Repeat", ["x"], ["y"], domain="com.example", times=2)
    )
    weights = numpy_helper.from_array(np.array([[1, 2], [3, 4]], np.float32), "w")
    write_onnx("product.onnx", helper.make_node("MatMul", ["x", "w"], ["y"]), weights)
    run(PDC, "compile", "examples/digits.pdir", "-o", "digits.o", "--emit", "object")

    unused = {
        f"@{page.stem} {number}": block
        for page in Path("docs").glob("*.md")
        for number, block in enumerate(blocks(page, "rust"), 1)
    }
    scenes = (ROOT / "tests/released/docs.rs.in").read_text()
    Path("docs.rs").write_text(re.sub(r"@[a-z-]+ \d", lambda it: unused.pop(it[0]), scenes))
    assert not unused, unused
    run(rustc("docs.rs", "-C", "link-arg=digits.o"))
    Path("model.onnx").unlink()
    Path("model.pdc").unlink()


def check_commands() -> None:
    """Their files are not here, so each may fail for that, but none for its flags."""
    pages = [Path("README.md"), *Path("docs").glob("*.md")]
    text = "".join(block for page in pages for block in blocks(page, "(?:sh|console)"))
    commands = re.findall(r"^(?:\$ )?pdc (.*)", text.replace("\\\n", ""), re.MULTILINE)
    assert len(commands) > 30
    for command in commands:
        if "..." not in command:
            words = shlex.split(command.split("|")[0], comments=True)
            done = subprocess.run([PDC, *words], capture_output=True, text=True, check=False)
            assert done.returncode in (0, 1), f"pdc {command}\n{done.stderr}"


if __name__ == "__main__":
    FLAGS = library_flags()
    with tempfile.TemporaryDirectory() as folder:
        run("git", "archive", RELEASE, "-o", f"{folder}/release.tar")
        os.chdir(folder)
        run("tar", "-xf", "release.tar")
        check_rust_of_docs()
        if not WITH_MPI:
            check_commands()
            check_c()
            check_build_script()
            check_examples()
