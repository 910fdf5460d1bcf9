"""Fine-tunes exports of a small Llama for 20 steps with `pdc train`, and compares with PyTorch.

Every setting that decides what trains, and how, is left at its default.
"""

import argparse
import copy
import json
import logging
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

WORDS, WIDTH, HEADS, LONGEST = 96, 32, 4, 16
STEPS, BATCH, LENGTH = 20, 4, 12
RATE = 0.003
# Twenty steps move a weight by up to 0.06.
TOLERANCE = 1e-4

SIZES = ({0: torch.export.Dim("batch"), 1: torch.export.Dim("length", max=LONGEST)},)
EXPORTS: dict[str, dict[str, Any]] = {
    "optimised": {"dynamic_shapes": SIZES},
    "plain": {"dynamic_shapes": SIZES, "optimize": False},
    "torchscript": {"dynamic_axes": {"ids": {0: "batch", 1: "length"}}, "dynamo": False},
}


class RMSNorm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(WIDTH))

    def forward(self, x: Tensor) -> Tensor:
        return self.weight * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6))


def rotate(x: Tensor, angles: Tensor) -> Tensor:
    half = WIDTH // HEADS // 2
    return x * angles.cos() + torch.cat([-x[..., half:], x[..., :half]], -1) * angles.sin()


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention_norm = RMSNorm()
        self.qkv = nn.ModuleList(nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(3))
        self.out = nn.Linear(WIDTH, WIDTH, bias=False)
        self.mlp_norm = RMSNorm()
        self.gate = nn.Linear(WIDTH, 2 * WIDTH, bias=False)
        self.up = nn.Linear(WIDTH, 2 * WIDTH, bias=False)
        self.down = nn.Linear(2 * WIDTH, WIDTH, bias=False)

    def forward(self, x: Tensor, angles: Tensor, mask: Tensor) -> Tensor:
        normal = self.attention_norm(x)
        heads = (x.shape[0], x.shape[1], HEADS, WIDTH // HEADS)
        q, k, v = (layer(normal).view(heads).transpose(1, 2) for layer in self.qkv)
        scores = rotate(q, angles) @ rotate(k, angles).transpose(2, 3) * (WIDTH // HEADS) ** -0.5
        x = x + self.out(((scores + mask).softmax(-1) @ v).transpose(1, 2).reshape(x.shape))
        normal = self.mlp_norm(x)
        result: Tensor = x + self.down(nn.functional.silu(self.gate(normal)) * self.up(normal))
        return result


class Llama(nn.Module):
    frequencies: Tensor
    mask: Tensor

    def __init__(self, is_tied: bool) -> None:
        super().__init__()
        self.embedding = nn.Embedding(WORDS, WIDTH)
        nn.init.normal_(self.embedding.weight, std=0.2)
        self.blocks = nn.ModuleList([Block(), Block()])
        self.norm = RMSNorm()
        self.head = nn.Linear(WIDTH, WORDS, bias=False)
        if is_tied:
            self.head.weight = self.embedding.weight
        self.temperature = nn.Parameter(torch.tensor(1.5))
        steps = torch.arange(0, WIDTH // HEADS, 2) / (WIDTH // HEADS)
        self.register_buffer("frequencies", 100.0**-steps)
        self.register_buffer("mask", torch.full((LONGEST, LONGEST), -torch.inf).triu(1))

    def forward(self, ids: Tensor) -> Tensor:
        length = ids.shape[1]
        angles = torch.arange(length).float()[:, None] * self.frequencies
        angles = torch.cat([angles, angles], -1)
        x = self.embedding(ids)
        for block in self.blocks:
            x = block(x, angles, self.mask[:length, :length])
        logits: Tensor = self.head(self.norm(x)) / self.temperature
        return logits


def fine_tuned(model: Llama, ids: Tensor, labels: Tensor) -> Llama:
    model = copy.deepcopy(model)
    optimiser = torch.optim.Adam(model.parameters(), lr=RATE)
    for batch, truth in zip(ids.split(BATCH), labels.split(BATCH), strict=True):
        optimiser.zero_grad()
        torch.autograd.backward(nn.functional.cross_entropy(model(batch).transpose(1, 2), truth))
        optimiser.step()
    return model


def trained_weights(checkpoint: Path) -> dict[str, Tensor]:
    """The parameters in a checkpoint, without the optimiser's states."""
    content = checkpoint.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    weights = {}
    for name, entry in json.loads(content[8:start]).items():
        if name != "__metadata__" and "@" not in name:
            first, end = entry["data_offsets"]
            elements = np.frombuffer(content[start + first : start + end], np.float32)
            weights[name] = torch.tensor(elements).reshape(entry["shape"])
    return weights


def check(pdc: Path, export: str, is_tied: bool, folder: Path) -> bool:
    torch.manual_seed(0)
    model = Llama(is_tied).eval()
    text = torch.randint(WORDS, (STEPS * BATCH, LENGTH + 1))
    ids = text[:, :-1].contiguous()
    labels = text[:, 1:].contiguous()
    np.savez(folder / "data.npz", ids=ids.numpy(), label=labels.numpy())
    np.save(folder / "ids.npy", ids.numpy())
    options = {"input_names": ["ids"], "verbose": False, **EXPORTS[export]}
    torch.onnx.export(model, (ids[:BATCH],), folder / "model.onnx", **options)

    train = f"train model.onnx --data data.npz --loss cross-entropy --lr {RATE} --batch {BATCH}"
    for command in [
        f"{train} --no-shuffle --checkpoints run -o trained.pdc",
        "run trained.pdc --input ids=ids.npy --output logits.npy",
    ]:
        subprocess.run([pdc, *command.split()], check=True, cwd=folder, stdout=subprocess.DEVNULL)

    expected = fine_tuned(model, ids, labels)
    found = trained_weights(folder / "run" / f"step-{STEPS:09}.safetensors")
    # TorchScript renames and transposes the matrices, so each weight is matched by its numbers.
    forms = [form for weight in found.values() for form in (weight, weight.t())]
    with torch.no_grad():
        distances = [
            min((form - weight).abs().max().item() for form in forms if form.shape == weight.shape)
            for weight in expected.parameters()
        ]
        logits = np.abs(np.load(folder / "logits.npy") - expected(ids).numpy()).max()
    print(
        f"{export}{', tied' if is_tied else ''}: {len(found)} of {len(distances)} parameters,"
        f" within {max(distances):.1e} of PyTorch's; logits within {logits:.1e}"
    )
    return len(found) == len(distances) and max(distances) < TOLERANCE and logits < 10 * TOLERANCE


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pdc", type=Path, default=Path("target/release/pdc"))
    pdc = parser.parse_args().pdc.resolve()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)

    cases = [("optimised", False), *((export, True) for export in EXPORTS)]
    results = []
    for export, is_tied in cases:
        with tempfile.TemporaryDirectory() as folder:
            results.append(check(pdc, export, is_tied, Path(folder)))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
