"""Checks the `similarity` example against ONNX Runtime and Python's tokenizer."""

import argparse
import subprocess

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

QUERY = "How do I feed a kitten?"
SENTENCES = [
    "The central bank raised its rates again, though prices have been steady since the spring.",
    "Young cats need small meals several times a day.",
    "Où est le café? 猫 🙂",
    "My dog chews on shoes.",
    "",
]


def embed(session: onnxruntime.InferenceSession, tokenizer: Tokenizer, text: str) -> np.ndarray:
    ids = np.array([tokenizer.encode(text).ids], dtype=np.int64)
    inputs = {"input_ids": ids, "attention_mask": 0 * ids + 1, "token_type_ids": 0 * ids}
    mean = session.run(["last_hidden_state"], inputs)[0][0].mean(axis=0)
    return mean / np.linalg.norm(mean)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ["binary", "artifact", "tokenizer", "onnx"]:
        parser.add_argument(name)
    paths = parser.parse_args()

    session = onnxruntime.InferenceSession(paths.onnx)
    tokenizer = Tokenizer.from_file(paths.tokenizer)
    tokenizer.no_padding()
    query = embed(session, tokenizer, QUERY)
    expected = {text: float(embed(session, tokenizer, text) @ query) for text in SENTENCES}

    command = [paths.binary, paths.artifact, paths.tokenizer, QUERY, *SENTENCES]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout
    print(printed, end="")
    found = {line[9:]: float(line[:7]) for line in printed.splitlines()}
    assert list(found) == sorted(expected, key=lambda text: -expected[text]), expected
    assert all(abs(found[text] - expected[text]) <= 1e-4 for text in SENTENCES), expected


if __name__ == "__main__":
    main()
