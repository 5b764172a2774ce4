import numpy as np

from support.mil_cases.case import F, between, by_torch, case, ints, real, since, torch, whole

x, y, unit, positive = real(2, 3, 4) * 3, real(3, 1), between(-0.9, 0.9, 2, 5), between(0.1, 4, 2, 3, 4)
i, j = whole(-9, 9, 3, 4), ints(2, -3, 4, -1)
halves, slopes, gains = np.arange(-3, 3, 0.5, np.float32), real(3), real(3)
image = real(2, 3, 4, 5)
_BINARY = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "mod": np.mod,
    "floor_div": np.floor_divide,
    **{name: getattr(np, name) for name in ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")},
}
_REDUCTIONS = {
    **{name: getattr(np, name) for name in ("sum", "mean", "prod", "max", "min")},
    "l1_norm": lambda x, **axes: np.abs(x).sum(**axes),
    "l2_norm": lambda x, **axes: np.sqrt((x * x).sum(**axes)),
    "log_sum": lambda x, **axes: np.log(x.sum(**axes)),
    "log_sum_exp": lambda x, **axes: np.log(np.exp(x).sum(**axes)),
    "sum_square": lambda x, **axes: (x * x).sum(**axes),
}

CASES = [
    *(
        case(name, by_torch(getattr(torch, name), unit), x=unit)
        for name in ("abs", "acos", "asin", "atan", "atanh", "cos", "cosh", "erf", "exp", "exp2", "sigmoid")
    ),
    *(case(name, getattr(np, name)(unit), x=unit) for name in ("sign", "sin", "sinh", "square", "tan", "tanh")),
    *(case(name, getattr(np, name)(halves), x=halves) for name in ("ceil", "floor", "round")),
    *(case(name, by_torch(getattr(F, name), x), x=x) for name in ("relu", "relu6", "silu", "softplus", "softsign")),
    *(case(name, function(a, b), x=a, y=b) for name, function in _BINARY.items() for a, b in ((x, y), (i, j))),
    *(
        case(name, getattr(np, name)(i > 0, j > 0), x=i > 0, y=j > 0)
        for name in ("logical_and", "logical_or", "logical_xor")
    ),
    case("logical_not", i <= 0, x=i > 0),
    case("real_div", x / y, x=x, y=y),
    case("pow", positive**y, x=positive, y=y),
    case("sqrt", np.sqrt(positive), x=positive),
    case("rsqrt", (positive + 0.5) ** -0.5, x=positive, epsilon=0.5),
    case("inverse", 1 / (positive + 1e-4), x=positive),
    case("log", np.log(positive + 0.25), x=positive, epsilon=0.25),
    case("identity", x, x=x),
    case("select", np.where(i > 0, x, y), cond=i > 0, a=x, b=y),
    case("cast", x.astype(np.int32), x=x, dtype="int32"),
    case("cast", x.astype(np.float16), x=x, dtype="fp16"),
    case("cast", i != 0, x=i, dtype="bool"),
    case("clip", x.clip(-1, 2), x=x, alpha=-1.0, beta=2.0),
    case("threshold", np.maximum(x, 0.5), x=x, alpha=0.5),
    case("thresholded_relu", halves * (halves >= 1), x=halves, alpha=1.0),
    case("leaky_relu", by_torch(F.leaky_relu, x, 0.25), x=x, alpha=0.25),
    case("leaky_relu", by_torch(F.leaky_relu, x, 0.25), since(17), x=x, alpha=np.float16(0.25)),
    case("clamped_relu", np.minimum(by_torch(F.leaky_relu, x, 0.25), 2), x=x, alpha=0.25, beta=2.0),
    case("prelu", by_torch(F.prelu, image, slopes), x=image, alpha=slopes),
    case("elu", by_torch(F.elu, x, 0.5), x=x, alpha=0.5),
    case("gelu", by_torch(F.gelu, x), x=x),
    case("gelu", by_torch(F.gelu, x, approximate="tanh"), x=x, mode="TANH_APPROXIMATION"),
    case("gelu", x / (1 + np.exp(-1.702 * x)), x=x, mode="SIGMOID_APPROXIMATION"),
    case("linear_activation", x * 2 + 3, x=x, alpha=2.0, beta=3.0),
    case("scaled_tanh", 2 * np.tanh(x * 0.5), x=x, alpha=2.0, beta=0.5),
    case("sigmoid_hard", (x * 0.3 + 0.4).clip(0, 1), x=x, alpha=0.3, beta=0.4),
    case("softplus_parametric", gains[:, None] * np.log1p(np.exp(x * slopes[:, None])), x=x, alpha=gains, beta=slopes),
    case("softmax", by_torch(F.softmax, x, 1), x=x, axis=1),
    *(case(f"reduce_{name}", function(unit + 1), x=unit + 1) for name, function in _REDUCTIONS.items()),
    *(
        case(
            f"reduce_{name}", function(positive, axis=(0, -1), keepdims=True), x=positive, axes=[0, -1], keep_dims=True
        )
        for name, function in _REDUCTIONS.items()
    ),
    case("reduce_argmax", x.argmax(1), x=x, axis=1),
    case("reduce_argmax", (i > 0).argmax(-1), x=(i > 0).astype(np.int32)),
    case("reduce_argmin", x.argmin(0, keepdims=True), since(17), x=x, axis=0, keep_dims=True, output_dtype="uint16"),
    case("cumsum", x.cumsum(0), x=x),
    case("cumsum", x.sum(2, keepdims=True) - x.cumsum(2), x=x, axis=-1, exclusive=True, reverse=True),
    case("argsort", np.argsort(-x), x=x),
    case("argsort", np.argsort(x, 1), x=x, axis=1, ascending=True),
    case("topk", by_torch(torch.topk, x, 2), x=x, k=2),
    case(
        "topk",
        by_torch(torch.topk, x, 2, 1, False)[0],
        since(16),
        x=x,
        k=2,
        axis=1,
        ascending=True,
        return_indices=False,
    ),
    case("topk", by_torch(torch.topk, x, 1), since(17), x=x, output_indices_dtype="uint16"),
]
