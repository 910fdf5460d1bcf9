"""Branches, loops, tensor arrays and in-place operators."""

from typing import Any

import paddle
from exporting import both, floats, given, integers, jit, pir, weight
from paddle import nn
from paddle.static.nn import case, cond, switch_case, while_loop
from paddle.tensor import array_length, array_read, array_write
from paddle.tensor.manipulation import tensor_array_to_tensor

ROWS, STEPS = floats(-3, 6), floats(-3, -4, 6)


def counter() -> Any:
    return paddle.full([1], 0, "int64")


def nested(x: Any, count: Any) -> Any:
    w = weight(6, 6)

    def body(i: Any, h: Any) -> Any:
        return i + 1, cond(i % 2 == 0, lambda: paddle.tanh(paddle.matmul(h, w)), lambda: h + x)

    return while_loop(lambda i, _: i < count, body, [counter(), x * 1])


def arrays(x: Any, count: Any) -> Any:
    def body(i: Any, array: Any) -> Any:
        array_write(array_read(array, i) * 2 + x, i + 1, array)
        return i + 1, array

    start = [counter(), array_write(x, counter())]
    _, array = while_loop(lambda i, _: i < count, body, start)
    array_write(-x, counter(), array)
    joined = [tensor_array_to_tensor(array, 1, stacks)[0] for stacks in (False, True)]
    return [array_length(array), *joined]


def choices(x: Any, index: Any) -> Any:
    branches = [lambda: x + 1, lambda: x * 2, lambda: x[:1]]
    return switch_case(index, branches), case([(index < 1, branches[0])], branches[2])


for count in (0, 3):
    both(f"nested_{count}", nested, ROWS, given([count]))
    both(f"arrays_{count}", arrays, ROWS, given([count]))
for index in range(3):
    both(f"choices_{index}", choices, ROWS, given([index]))
pir("cell_loop", lambda x: nn.RNN(nn.GRUCell(6, 4), is_reverse=True)(x), STEPS)
pir(
    "cell_loop_lengths",
    lambda x, lengths: nn.BiRNN(nn.LSTMCell(6, 4), nn.LSTMCell(6, 4))(x, None, lengths),
    floats(3, 4, 6),
    given([4, 1, 3]),
)


def early_return(x: Any) -> Any:
    if x.sum() > 0:
        return x * 2
    if x.shape[0] > 4:
        return x + 1
    return x - 1


def with_break(x: Any) -> Any:
    total = paddle.zeros([6])
    for i in range(paddle.shape(x)[0]):
        if x[i, 0] > 1:
            continue
        total += x[i]
        if total.sum() > 3:
            break
    return total


def appending(x: Any) -> Any:
    rows = []
    for i in range(paddle.shape(x)[0]):
        last = x[i] * 2
        rows.append(last)
    return paddle.stack(rows), paddle.concat(rows), rows[-1], last


def popping(x: Any) -> Any:
    rows = [x[0]]
    for i in range(paddle.shape(x)[0]):
        rows.append(x[i] + rows[-1])
    last = rows.pop()
    return last, paddle.stack(rows)


def growing(x: Any) -> Any:
    while paddle.shape(x)[0] < 20:
        x = paddle.concat([x, x * 0.5])
    return x


def filling(x: Any) -> Any:
    result = paddle.zeros_like(x)
    for i in range(paddle.shape(x)[0]):
        result[i] = x[i] + result[i - 1]
    result[:, 0] = 7
    return result


def in_place(x: Any) -> Any:
    y = x + 1
    before = y * 2
    y[0] = 3
    assert x.shape[1] == 6
    return before, y.detach()


class GreedyDecoder(nn.Layer):
    """As the attention heads of text recognisers decode."""

    def __init__(self) -> None:
        super().__init__()
        self.embed, self.cell, self.project = nn.Embedding(7, 6), nn.GRUCell(6, 6), nn.Linear(6, 7)

    def forward(self, state: Any) -> Any:
        tokens = paddle.zeros([paddle.shape(state)[0], 1], "int64")
        while paddle.shape(tokens)[1] < 6 and not (tokens[:, -1] == 6).all():
            _, state = self.cell(self.embed(tokens[:, -1]), state)
            tokens = paddle.concat([tokens, self.project(state).argmax(1, keepdim=True)], 1)
        return tokens


class BeamDecoder(GreedyDecoder):
    def forward(self, state: Any) -> Any:
        decoder = nn.BeamSearchDecoder(self.cell, 0, 1, 3, self.embed, self.project)
        return nn.dynamic_decode(decoder, state, max_step_num=4, is_test=True)[0]


class TextEncoder(nn.Layer):
    """As ERNIE and BERT embed, mask and pool."""

    def __init__(self) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(9, 8, padding_idx=0), nn.Embedding(16, 8)
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8), 2)

    def forward(self, ids: Any) -> Any:
        ones = paddle.ones_like(ids)
        mask = paddle.unsqueeze((ids == 0).astype("float32") * -1e4, [1, 2])
        hidden = self.encoder(self.words(ids) + self.places(paddle.cumsum(ones, 1) - ones), mask)
        return hidden, paddle.tanh(hidden[:, 0])


for function in (early_return, with_break, appending, popping, growing, filling, in_place):
    jit(function.__name__, function, ROWS)
jit("greedy_decoder", GreedyDecoder, ROWS)
pir("beam_decoder", lambda state: BeamDecoder()(state), ROWS)
jit("text_encoder", TextEncoder, integers(9, -2, -5))
