import numpy as np

from support.mil_cases.case import F, between, by_torch, case, real, since, torch

x, line, volume = real(2, 4, 7, 8), real(2, 4, 9), real(1, 4, 3, 4, 5)
w, grouped, bias, gain = real(6, 4, 2, 3), real(6, 2, 3, 3), real(6), real(4)
back, shift, spread, plane = real(4, 3, 3, 3), real(4), between(0.5, 2, 4), real(4, 8)
a, b, matrix, vector = real(2, 3, 4), real(5, 4), real(6, 8), real(4)
left, right = real(2, 3, 4, 5), real(2, 5, 4, 6)


def padded(*amounts, value=0.0):
    """PyTorch lists the last axis first."""
    return by_torch(F.pad, x, amounts, value=value)


def attention(leading, mask=None):
    q, k, v = real(*leading, 3, 4), real(*leading, 5, 4), real(*leading, 5, 6)
    expected = by_torch(F.scaled_dot_product_attention, q, k, v, mask)
    masks = {} if mask is None else {"attn_mask": mask}
    return case("scaled_dot_product_attention", expected, since(18), query=q, key=k, value=v, **masks)


def recurrent(kind, order, direction="forward", output_sequence=True, opsets=(15, 16, 17, 18)):
    """`order` gives PyTorch's gate for each of MIL's."""
    torch.manual_seed(0)
    sides = ["", "_reverse"][: 1 + (direction == "bidirectional")]
    layer = getattr(torch.nn, kind.upper())(3, 4, bidirectional=len(sides) == 2)
    steps, states = real(5, 2, 3), [real(len(sides), 2, 4) for _ in range(1 + (kind == "lstm"))]
    initial = tuple(map(torch.tensor, states))
    with torch.no_grad():
        fed = torch.tensor(steps).flip([0] if direction == "reverse" else [])
        outputs, last = layer(fed, initial if kind == "lstm" else initial[0])
    last = [np.hstack(state.numpy()) for state in (last if kind == "lstm" else [last])]
    arguments = dict(zip(("initial_h", "initial_c"), map(np.hstack, states), strict=False))
    for side, suffix in zip(sides, ("", "_back"), strict=False):
        weight_ih, weight_hh, bias_ih, bias_hh = (
            np.concatenate(
                [getattr(layer, f"{name}_l0{side}").detach().chunk(len(order))[gate].numpy() for gate in order]
            )
            for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        )
        arguments |= {
            f"weight_ih{suffix}": weight_ih,
            f"weight_hh{suffix}": weight_hh,
            f"bias{suffix}": bias_ih + bias_hh,
        }
        if kind == "gru":
            arguments |= {"bias": bias_hh, "input_bias": bias_ih, "reset_after": True}
    expected = [outputs.numpy() if output_sequence else last[0][None], *last]
    return case(kind, expected, opsets, x=steps, direction=direction, output_sequence=output_sequence, **arguments)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def gru_that_resets_first():
    steps, first, ih, hh, bias = real(4, 2, 3), real(2, 5), real(15, 3), real(15, 5), real(15)
    h, (hr, ho, hz) = first, np.split(hh, 3)
    for step in steps:
        r, o, z = np.split(step @ ih.T + bias, 3, 1)
        r, z = sigmoid(r + h @ hr.T), sigmoid(z + h @ hz.T)
        h = (1 - z) * np.tanh(o + (r * h) @ ho.T) + z * h
    return case("gru", [h[None], h], x=steps, initial_h=first, weight_ih=ih, weight_hh=hh, bias=bias)


def lstm_with_peepholes():
    steps, ih, hh, peephole = real(4, 2, 3), real(20, 3), real(20, 5), real(15)
    arguments = {"initial_h": real(2, 5), "initial_c": real(2, 5)}
    (h, c), (pi, pf, po) = arguments.values(), np.split(peephole, 3)
    for step in steps:
        i, f, o, z = np.split(step @ ih.T + h @ hh.T, 4, 1)
        i, f = ((0.2 * gate + 0.5).clip(0, 1) for gate in (i + pi * c, f + pf * c))
        c = (f * c + i * np.maximum(z, 0)).clip(-0.75, 0.75)
        h = (0.2 * (o + po * c) + 0.5).clip(0, 1) * np.tanh(c)
    arguments |= {"recurrent_activation": "hard_sigmoid", "cell_activation": "relu", "clip": 0.75}
    return case("lstm", [h[None], h, c], x=steps, weight_ih=ih, weight_hh=hh, peephole=peephole, **arguments)


def conv(expected, opsets=(15, 16, 17, 18), x=x, **arguments):
    return case("conv", expected, opsets, x=x, **arguments)


_TRANSPOSED = by_torch(F.conv_transpose2d, x, back, stride=2)
_WINDOW = {"kernel_sizes": [3, 2], "strides": [2, 3], "pad_type": "custom", "pad": [1, 1, 0, 0]}

CASES = [
    conv(by_torch(F.conv2d, x, w, bias), weight=w, bias=bias),
    conv(by_torch(F.conv1d, line, w[:, :, 0], stride=2), x=line, weight=w[:, :, 0].copy(), strides=[2]),
    conv(by_torch(F.conv3d, volume, w[..., None]), x=volume, weight=w[..., None]),
    conv(by_torch(F.conv2d, padded(0, 1, 0, 1), w, stride=(1, 2)), weight=w, strides=[1, 2], pad_type="same"),
    conv(
        by_torch(F.conv2d, padded(1, 0, 1, 0), w, stride=(1, 2)),
        since(16),
        weight=w,
        strides=[1, 2],
        pad_type="same_lower",
    ),
    conv(
        by_torch(F.conv2d, padded(3, 0, 1, 2), grouped, dilation=(2, 1), groups=2),
        weight=grouped,
        pad_type="custom",
        pad=[1, 2, 3, 0],
        dilations=[2, 1],
        groups=2,
    ),
    case(
        "conv_transpose",
        by_torch(F.conv_transpose2d, x, back, bias, (2, 1), (1, 2), groups=2, dilation=(1, 2)),
        x=x,
        weight=back,
        bias=bias,
        strides=[2, 1],
        pad_type="custom",
        pad=[1, 1, 2, 2],
        groups=2,
        dilations=[1, 2],
    ),
    case("conv_transpose", _TRANSPOSED[..., :-1, :-1], x=x, weight=back, strides=[2, 2], pad_type="same"),
    case(
        "conv_transpose",
        _TRANSPOSED[..., 1:-1, :-1],
        x=x,
        weight=back,
        strides=[2, 2],
        pad_type="same",
        output_shape=[2, 3, 13, 16],
    ),
    case(
        "conv_transpose",
        by_torch(F.conv_transpose2d, x, back, stride=2, output_padding=1),
        x=x,
        weight=back,
        strides=[2, 2],
        output_shape=[2, 3, 16, 18],
    ),
    case("max_pool", by_torch(F.max_pool2d, x, (3, 2), (2, 3), (1, 0)), x=x, **_WINDOW),
    case(
        "max_pool",
        by_torch(F.max_pool1d, line, 2, ceil_mode=True),
        x=line,
        kernel_sizes=[2],
        strides=[2],
        pad_type="valid",
        ceil_mode=True,
    ),
    case(
        "max_pool",
        by_torch(F.max_pool2d, padded(0, 1, 0, 1, value=-np.inf), 2, 1),
        x=x,
        kernel_sizes=[2, 2],
        pad_type="same",
    ),
    *(
        case(
            "avg_pool",
            by_torch(F.avg_pool2d, x, 3, 2, 1, ceil_mode, not exclude),
            x=x,
            kernel_sizes=[3, 3],
            strides=[2, 2],
            pad_type="custom",
            pad=[1] * 4,
            ceil_mode=ceil_mode,
            exclude_padding_from_average=exclude,
        )
        for ceil_mode in (False, True)
        for exclude in (False, True)
    ),
    case("avg_pool", by_torch(F.avg_pool3d, volume, 2, 1), x=volume, kernel_sizes=[2, 2, 2], pad_type="valid"),
    case("l2_pool", by_torch(F.lp_pool2d, padded(0, 0, 1, 1), 2, (3, 2), (2, 3)), x=x, **_WINDOW),
    case(
        "batch_norm",
        by_torch(F.batch_norm, x, shift, spread, gain, vector, eps=0.1),
        x=x,
        mean=shift,
        variance=spread,
        gamma=gain,
        beta=vector,
        epsilon=0.1,
    ),
    case("batch_norm", by_torch(F.batch_norm, line, shift, spread), x=line, mean=shift, variance=spread),
    case("instance_norm", by_torch(F.instance_norm, x, None, None, gain, shift), x=x, gamma=gain, beta=shift),
    case("layer_norm", by_torch(F.layer_norm, x, x.shape), x=x, axes=[0, 1, 2, 3]),
    case(
        "layer_norm",
        by_torch(F.layer_norm, a, [4], gain, shift, 0.1),
        x=a,
        axes=[-1],
        gamma=gain,
        beta=shift,
        epsilon=0.1,
    ),
    case(
        "layer_norm",
        by_torch(F.layer_norm, x.swapaxes(1, 2), [4, 8], plane).swapaxes(1, 2),
        x=x,
        axes=[1, 3],
        gamma=plane,
    ),
    case("l2_norm", x / np.sqrt((x * x).sum((1, 2, 3), keepdims=True) + 0.5), x=x, epsilon=0.5),
    *(
        case(
            "local_response_norm",
            by_torch(F.local_response_norm, x, size, 0.5, 0.6, 2),
            x=x,
            size=size,
            alpha=0.5,
            beta=0.6,
            k=2.0,
        )
        for size in (2, 3)
    ),
    case("linear", line[..., :8] @ matrix.T + bias, x=line[..., :8].copy(), weight=matrix, bias=bias),
    case("linear", b @ vector, x=vector, weight=b),
    case("matmul", a @ b.T, x=a, y=b, transpose_y=True),
    case("matmul", a.swapaxes(1, 2) @ a, x=a, y=a, transpose_x=True),
    case("matmul", vector @ b.T, x=vector, y=b.T.copy()),
    case("einsum", np.einsum("nchw,nwhu->nchu", left, right), values=(left, right), equation="nchw,nwhu->nchu"),
    attention((2,)),
    attention((2,), real(2, 3, 5)),
    attention((2, 3), np.tri(3, 5, dtype=bool)),
    attention((2, 3, 2), real(3, 1, 3, 5)),
    recurrent("rnn", [0]),
    recurrent("rnn", [0], "reverse"),
    recurrent("gru", [0, 2, 1], opsets=since(18)),
    recurrent("lstm", [0, 1, 3, 2], "reverse"),
    recurrent("lstm", [0, 1, 3, 2], "bidirectional"),
    recurrent("lstm", [0, 1, 3, 2], "bidirectional", output_sequence=False),
    gru_that_resets_first(),
    lstm_with_peepholes(),
]
