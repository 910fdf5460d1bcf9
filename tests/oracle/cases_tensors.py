"""The functions of `paddle.tensor`, and Python's indexing."""

from typing import Any

import numpy as np
import paddle as P
from exporting import both, flags, floats, fractions, given, integers, pir

ROWS, CUBE, FIXED = floats(-3, 6), floats(-3, 4, -5), floats(3, 4, 5)
WHOLE, DIVISORS = integers(20, -3, 6, low=-20), given([3, -3, 7, -2, 1, 5])


def calls(names: str) -> Any:
    return lambda *inputs: [getattr(P, name)(*inputs) for name in names.split()]


pir("rounding", calls("abs ceil floor round trunc sign neg square frac"), ROWS)
pir("round_decimals", lambda x: [P.round(x, 2), P.round(x * 50, -1)], ROWS)
pir("round_ties", P.round, given([0.5, 1.5, 2.5, -0.5, -2.5], "float32"))
pir(
    "exponentials",
    calls("exp expm1 log log2 log10 log1p sqrt rsqrt reciprocal logit"),
    fractions(-3, 6),
)
pir("angles", calls("sin cos tan asin acos atan sinh cosh asinh atanh erf stanh"), fractions(-3, 6))
pir("integer_functions", calls("abs sign square sqrt exp floor bitwise_not"), integers(9, 5))
pir("special", calls("isnan isinf isfinite nan_to_num"), given([1, np.nan, -np.inf], "float32"))
pir(
    "arithmetic",
    calls("add subtract multiply divide maximum minimum fmax fmin"),
    CUBE,
    floats(4, 1),
)
pir("angle", P.atan2, floats(3, 6), floats(3, 6))
pir("binary_more", calls("remainder floor_divide heaviside copysign logaddexp hypot"), ROWS, ROWS)
pir(
    "integer_division",
    calls("remainder floor_divide divide bitwise_xor bitwise_or"),
    WHOLE,
    DIVISORS,
)
pir("shifts", calls("bitwise_left_shift bitwise_right_shift"), WHOLE, integers(5, 6))
both(
    "operators",
    lambda x, y: [x + y, 2 - x, x * y, 1 / y, y**x, x**2, x % y, -x],
    ROWS,
    fractions(6),
)
pir("powers", lambda x: [x**0.5, x**-1, x**3, 2**x], fractions(-3, 6))
both(
    "compare",
    lambda x, y: [x < y, x <= y, x > y, x >= y, x == y, x != y],
    integers(3, -9),
    integers(3, -9),
)
pir("logic", calls("logical_and logical_or logical_xor equal_all"), flags(-8), flags(-8))
pir("close", lambda x, y: [P.isclose(x, y, 0.5, 0.1), P.allclose(x, y, 0.5, 9.0)], ROWS, ROWS)
both(
    "scale",
    lambda x: [P.scale(x, 2, 3), P.scale(x, 2, 3, False), P.clip(x, -1, 0.5), P.clip(x, 0)],
    ROWS,
)
both("scale_integers", lambda x: [x * 3 + 1, P.scale(x, 0.5), P.clip(x, max=4)], WHOLE)
both("scale_by_data", lambda x, s: [P.scale(x, s), P.clip(x, -s, s)], ROWS, fractions(1))
both("casts", lambda x: [P.cast(x * 3, it) for it in ("int32", "bool", "float64", "float16")], ROWS)
pir("where", lambda x, y: [P.where(x > y, x, y), P.lerp(x, y, 0.3), P.add_n([x, y, x])], ROWS, ROWS)
pir(
    "masked",
    lambda x, m: [P.masked_fill(x, m, 2.5), P.masked_select(x, m), P.nonzero(m)],
    ROWS,
    flags(-3, 6),
)

REDUCTIONS = "sum mean max min prod amax amin logsumexp std var nansum"
pir("reduce_all", calls(REDUCTIONS), CUBE)
pir("reduce_axes", lambda x: calls(REDUCTIONS)(x, [0, -1]), CUBE)
pir(
    "reduce_kept",
    lambda x: [P.sum(x, 1, keepdim=True), P.max(x, keepdim=True), P.mean(x, -1, True)],
    CUBE,
)
pir(
    "reduce_flags",
    lambda x: [P.all(x, 1), P.any(x), P.sum(x), P.sum(x.astype("int32"))],
    flags(-3, 2),
)
pir("norms", lambda x: [P.norm(x), *(P.norm(x, p, 1) for p in (0, 1, 3, np.inf, -np.inf))], CUBE)
pir("norms_more", lambda x: [P.norm(x, "fro", [0, 1]), P.dist(x, x * x, 3), P.median(x, 1)], FIXED)
pir(
    "cumulative",
    lambda x: [P.cumsum(x), P.cumsum(x, 1), P.cumprod(x, -1), P.logcumsumexp(x, 0)],
    CUBE,
)
pir("cumulative_extremes", lambda x: [P.cummax(x, 1), P.cummin(x, 0)], CUBE)
pir(
    "arg",
    lambda x: [
        P.argmax(x),
        P.argmin(x, 1),
        P.argmax(x, -1, True, "int32"),
        P.argmax(x, keepdim=True),
    ],
    CUBE,
)
both(
    "sort",
    lambda x: [P.argsort(x, 1), P.sort(x, descending=True), P.topk(x, 2), P.topk(x, 3, 1, False)],
    CUBE,
)
both("top_by_data", P.topk, CUBE, given([2], "int32"))
both("kth", lambda x: [P.kthvalue(x, 2), P.kthvalue(x, 1, 1, True)], CUBE)
both("unique", lambda x: P.unique(x, True, True, True), integers(6, -9))
pir("unique_rows", lambda x: P.unique(x, return_counts=True, axis=0), integers(2, -9, 2))
pir(
    "search_sorted",
    lambda x, y: [P.searchsorted(P.sort(x), y), P.bucketize(y, P.sort(x[0]), right=True)],
    WHOLE,
    WHOLE,
)
pir("bincount", lambda x: P.bincount(x, minlength=3), integers(6, -9))

pir(
    "matmul",
    lambda x, y: [P.matmul(x, y, True), P.matmul(y, x, False, True), x @ y[0, 0]],
    CUBE,
    CUBE,
)
pir(
    "products",
    lambda x, y: [P.dot(x, y), P.mv(x, y[0]), P.addmm(x[0, :1], x, y.T, 0.5, 2), P.kron(x, y)],
    ROWS,
    ROWS,
)
pir(
    "products_more", lambda x: [P.bmm(x, x.mT), P.outer(x[0, 0], x[1, 1]), P.cross(x, x * x)], FIXED
)
pir("einsum", lambda x, y: [P.einsum("bij,bkj->bik", x, y), P.einsum("...i->...", x)], CUBE, CUBE)
pir(
    "matrices",
    lambda x: [P.linalg.det(x), P.trace(x, 1), P.diagonal(x, -1), P.diag(x), P.diag(x[0], 1, 2)],
    floats(4, 4),
)
pir("triangles", lambda x: [P.tril(x), P.triu(x, 1), P.tril(x, -1), P.diag_embed(x[0], 1)], CUBE)

both(
    "reshape",
    lambda x: [P.reshape(x, [0, -1, 2]), P.reshape(x, [P.shape(x)[2], -1]), P.flatten(x, 1)],
    CUBE,
)
both(
    "squeeze",
    lambda x: [P.squeeze(x), P.squeeze(x, [1, 2]), P.unsqueeze(x, [0, -1, 2])],
    floats(2, 1, 3, 1),
)
pir("squeeze_dynamic", lambda x: [P.squeeze(x.sum(1, keepdim=True), 1), P.flatten(x.sum())], CUBE)
pir(
    "transpose",
    lambda x: [
        P.transpose(x, [2, 0, 1]),
        P.flip(x, [0, -1]),
        P.roll(x, [1, -7], [0, 2]),
        P.roll(x, 3),
    ],
    CUBE,
)
both(
    "join",
    lambda x, y: [P.concat([x, y, x], -1), P.stack([x, y], 1), P.stack([x, y], -1)],
    ROWS,
    ROWS,
)
both(
    "split",
    lambda x: [P.split(x, 3, 1), P.split(x, [1, -1, 2], -1), P.unbind(x, 1), P.unstack(x, 1)],
    ROWS,
)
both("split_by_sizes", lambda x: P.split(x, [P.shape(x)[0] - 1, -1], 2), CUBE)
both(
    "repeat",
    lambda x: [
        P.tile(x, [2]),
        P.tile(x, [2, 1, 3]),
        P.expand(x, [2, -1, -1]),
        P.tile(x, P.shape(x)),
    ],
    ROWS,
)
pir(
    "repeat_more",
    lambda x, y: [P.expand_as(y, x), P.broadcast_to(y, P.shape(x)), P.broadcast_tensors([x, y])],
    ROWS,
    floats(6),
)
pir(
    "interleave",
    lambda x, n: [P.repeat_interleave(x, 2, 0), P.repeat_interleave(x, n, 1)],
    ROWS,
    given([1, 0, 2, 3, 0, 1]),
)
both("meshgrid", P.meshgrid, floats(-3), floats(4))
both(
    "like",
    lambda x: [
        P.zeros_like(x),
        P.full_like(x, 3, "int32"),
        P.full(P.shape(x), 1.5),
        P.ones([P.shape(x)[0], 2]),
    ],
    ROWS,
)
both(
    "ranges",
    lambda x: [
        P.arange(P.shape(x)[0]),
        P.arange(1, 2, 0.25),
        P.linspace(0, 1, 5),
        P.eye(3, 4),
        P.numel(x),
    ],
    ROWS,
)
both("literal", lambda x: x + P.assign(np.arange(6, dtype="float32")), ROWS)
pir(
    "infinite_fill",
    lambda x: P.maximum(x, P.full([6], -np.inf)) + P.minimum(x, P.full([6], np.inf)),
    ROWS,
)

PICKS = integers(3, -4)
both(
    "gather",
    lambda x, i: [P.gather(x, i), P.gather(x, i[:, None], 1), P.gather(x, i[0])],
    CUBE,
    PICKS,
)
pir(
    "index_select",
    lambda x, i: [P.index_select(x, i, -1), P.take(x, i), P.index_add(x, i, 1, x[:, :4])],
    ROWS,
    integers(3, 4),
)
both(
    "gather_nd",
    lambda x, i: [P.gather_nd(x, i), P.scatter_nd_add(x, i, P.gather_nd(x, i))],
    CUBE,
    integers(3, -4, 2),
)
both(
    "along",
    lambda x, i: [P.take_along_axis(x, i, 1, False), P.index_sample(x, i)],
    floats(3, 6),
    integers(6, 3, 2),
)
pir(
    "put_along",
    lambda x, i, v: [
        P.put_along_axis(x, i, v, 1, how, own)
        for how in ("assign", "add", "mul", "amax", "mean")
        for own in (True, False)
    ],
    floats(3, 6),
    integers(6, 3, 4),
    floats(3, 4),
)
both(
    "scatter",
    lambda x, i, v: [P.scatter(x, i, v), P.scatter(x, i, v, False)],
    ROWS,
    given([2, 0, 2]),
    floats(3, 6),
)
both(
    "slices", lambda x: [x[1:], x[:, -1], x[..., 1:-1], x[0, None, :2], x[-1, 0, 2], x[:, 9:]], CUBE
)
both(
    "strides",
    lambda x: [x[::2], x[:, ::-1], x[1, :, 3:0:-2], P.strided_slice(x, [2], [-2], [-99], [-1])],
    CUBE,
)
both("slice_by_data", lambda x, i: [x[i], x[:, i:], x[..., : i + 2 : 2]], CUBE, given(1))
pir(
    "fancy",
    lambda x, i: [x[i], x[:, i], x[i, i], x[i, :, i], x[[0, 2]], x[x > 0], x[x[:, 0, 0] > -9]],
    CUBE,
    PICKS,
)
pir(
    "fancy_fixed",
    lambda x, i: [x[i], x[:, i], x[i, i], x[i, :, i], x[1:, i, 2]],
    FIXED,
    integers(3, 2, 2, low=-3),
)
both("crop", lambda x: P.crop(x, [2, -1, 3], [1, 1, 0]), FIXED)


def assigned(x: Any, *pairs: tuple[Any, Any]) -> list[Any]:
    return [P.static.setitem(x * 1, place, value) for place, value in pairs]


S = np.s_
both("assign_numbers", lambda x: assigned(x, (0, 1.5), (S[:, 1:3], -1), (S[..., ::-2], 0)), CUBE)
both(
    "assign_tensors",
    lambda x, y: assigned(x, (S[:, 1], y[:, 0]), (S[1:, None, ::2], y[0, :2]), (-1, y[0])),
    CUBE,
    CUBE,
)
both("assign_arrays", lambda x: assigned(x, (S[0, :, :2], np.array([1, 2], "float32"))), CUBE)
both("assign_by_data", lambda x, i: assigned(x, (i, 2.0), (S[:, i:], x[0, 0])), CUBE, given(1))
pir(
    "assign_fancy",
    lambda x, i: assigned(x, (i, 2.0), (S[:, i], x[0, 0]), (S[i, i], 1.0), (x > 0, 0.0)),
    CUBE,
    given([2, 0]),
)
pir("index_put", lambda x, i: P.index_put(x, (i, i), x[0, 0], True), CUBE, PICKS)

pir("inverse", P.inverse, floats(-2, 4, 4))
pir(
    "multi_dot",
    lambda x, y: [P.linalg.multi_dot([x, y.T, x]), P.linalg.multi_dot([x[0], y.T])],
    ROWS,
    ROWS,
)
pir(
    "median",
    lambda x: [P.median(x), P.median(x, -1, True), P.median(x, None, True, "min")],
    floats(3, 4, 6),
)
pir("median_nan", lambda x: P.median(x, 1), given([[1, np.nan, 2], [3, 1, 2]], "float32"))
pir("log_sums", lambda x: P.logcumsumexp(x * 100, -1), CUBE)
pir("runs", lambda x: P.unique_consecutive(x, True, True), integers(2, -9))
pir("runs_of_rows", lambda x: P.unique_consecutive(x, True, True, 0), integers(2, -9, 2))
pir(
    "grids",
    lambda x: [P.logspace(0, 2, 6) * x, P.tril_indices(3, 4, 1), P.triu_indices(4, 3, -1)],
    ROWS,
)
pir(
    "fill_diagonal",
    lambda x: [P._C_ops.fill_diagonal(x, 2.0, it, False) for it in (0, 1, -1)],
    floats(5, 3),
)
pir(
    "solve",
    lambda x, y: [P.linalg.solve(x, y), P.linalg.solve(x, y[..., 0])],
    floats(2, 3, 3),
    floats(2, 3, 2),
)
pir("matrix_power", lambda x: [P.linalg.matrix_power(x, it) for it in (0, 5, -2)], floats(2, 3, 3))
pir("renorm", lambda x: [P.renorm(x, 2, 1, 4.5), P.renorm(x, 1, -1, 12)], FIXED)
pir(
    "trunc_divide",
    lambda x, y: [P.divide(a, b, rounding_mode="trunc") for a, b in ((x, y), (x * 0.7, y * 1.0))],
    WHOLE,
    DIVISORS,
)
pir("frames", lambda x: [P.signal.frame(x, 2, 2, axis) for axis in (0, -1)], CUBE)
pir(
    "identity_loss",
    lambda x: [P.incubate.identity_loss(x, it) for it in ("sum", "mean", "none")],
    ROWS,
)

EDGES = (ROWS, integers(3, -7), integers(2, -7))
for how in ("sum", "mean", "max", "min"):
    pir(
        f"segment_{how}",
        getattr(P.geometric, f"segment_{how}"),
        floats(5, 3),
        given([0, 0, 2, 2, 3]),
    )
    both(
        f"send_{how}",
        lambda x, u, v, how=how: [P.geometric.send_u_recv(x, u, v, how, it) for it in (None, 4)],
        *EDGES,
    )
pir(
    "send_edges",
    lambda x, u, v, e: P.geometric.send_ue_recv(x, e, u, v, "mul", "max"),
    *EDGES,
    floats(-7),
)
pir("send_pairs", lambda x, u, v: P.geometric.send_uv(x, x * x, u, v), *EDGES)
