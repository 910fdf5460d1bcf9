"""Exports small transformer encoders with PyTorch's current exporter, as cases for `--unpad`.

Usage: encoders.py FOLDER [NAME...]. Each has batches padded on the right, on the left, and with holes.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx
import torch
import transformers

VOCABULARY, WIDTH, HEADS, LAYERS, PAD = 50, 32, 4, 2, 1
LENGTHS = [9, 1, 4, 7, 2]


class Encoder(torch.nn.Module):
    """Gives the hidden states, their mean over the tokens, and the model's own pooled output."""

    def __init__(self, kind: str, attention: str, pooled: bool = False, **settings: Any) -> None:
        super().__init__()
        config = transformers.AutoConfig.for_model(
            kind,
            vocab_size=VOCABULARY,
            hidden_size=WIDTH,
            num_attention_heads=HEADS,
            num_hidden_layers=LAYERS,
            pad_token_id=PAD,
            initializer_range=0.3,
            **settings,
        )
        family: Any = (
            transformers.AutoModelForTextEncoding if kind == "t5" else transformers.AutoModel
        )
        self.model, self.pooled = family.from_config(config, attn_implementation=attention), pooled

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> list[torch.Tensor]:
        result = self.model(input_ids=ids, attention_mask=mask)
        hidden, weights = result.last_hidden_state, mask.unsqueeze(-1).float()
        mean = (hidden * weights).sum(1) / weights.sum(1).clamp(min=1e-9)
        return [hidden, mean, result.pooler_output] if self.pooled else [hidden, mean]


class Plain(torch.nn.Module):
    """PyTorch's own encoder, which puts time first inside."""

    def __init__(self) -> None:
        super().__init__()
        self.words = torch.nn.Embedding(VOCABULARY, WIDTH)
        layer = torch.nn.TransformerEncoderLayer(WIDTH, HEADS, 2 * WIDTH, batch_first=True)
        self.layers = torch.nn.TransformerEncoder(layer, LAYERS, enable_nested_tensor=False)

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> list[torch.Tensor]:
        hidden = self.layers(self.words(ids), src_key_padding_mask=mask == 0)
        return [hidden, hidden.masked_fill(mask.unsqueeze(-1) == 0, -1e9).amax(1)]


ENCODERS: dict[str, Callable[[], torch.nn.Module]] = {
    "bert": lambda: Encoder("bert", "sdpa", pooled=True, intermediate_size=64),
    "roberta": lambda: Encoder("roberta", "eager", intermediate_size=64),
    "distilbert": lambda: Encoder("distilbert", "sdpa", hidden_dim=64),
    "mpnet": lambda: Encoder("mpnet", "eager", intermediate_size=64),
    "modernbert": lambda: Encoder("modernbert", "sdpa", intermediate_size=64, local_attention=4),
    "t5": lambda: Encoder("t5", "eager", d_ff=64, d_kv=8),
    "plain": Plain,
}


def masks() -> dict[str, torch.Tensor]:
    right = (torch.arange(max(LENGTHS)) < torch.tensor(LENGTHS)[:, None]).long()
    holes = right[:, torch.randperm(max(LENGTHS))]
    return {"right": right, "left": right.flip(1), "holes": holes, "one": right[:1, :3]}


def export(model: torch.nn.Module, folder: Path) -> None:
    for label, mask in masks().items():
        inputs = (torch.randint(PAD + 1, VOCABULARY, mask.shape).where(mask == 1, PAD), mask)
        outputs = model(*inputs)
        data = folder / f"test_data_set_{label}"
        data.mkdir(parents=True, exist_ok=True)
        for role, tensors in [("input", inputs), ("output", outputs)]:
            for at, tensor in enumerate(tensors):
                proto = onnx.numpy_helper.from_array(tensor.detach().numpy())
                onnx.save_tensor(proto, str(data / f"{role}_{at}.pb"))
        if label == "right":
            torch.onnx.export(
                model,
                inputs,
                folder / "model.onnx",
                input_names=["input_ids", "attention_mask"],
                output_names=["hidden", "summary", "pooled"][: len(outputs)],
                dynamic_shapes=[{0: "batch", 1: "sequence"}] * 2,
                verbose=False,
            )


def main() -> None:
    for name in sys.argv[2:] or ENCODERS:
        torch.manual_seed(0)
        export(ENCODERS[name]().eval(), Path(sys.argv[1]) / name)


if __name__ == "__main__":
    main()
