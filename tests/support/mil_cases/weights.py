import numpy as np

from support.mil_cases.case import between, case, real, since, whole
from support.mil_programs import mil, types

x, scales = real(4, 6) * 3, between(0.02, 0.1, 4)
codes, zeros = whole(-128, 128, 4, 6, dtype=np.int8), whole(-9, 9, 4, dtype=np.int8)
centred = (codes.astype(np.float32) - zeros[:, None]) * scales[:, None]
mask = x > 0


def narrow(array, name):
    return array.astype(types.nptype_from_builtin(types.string_to_builtin(name)))


def packed(fields, bits):
    number = sum(int(field) << (bits * place) for place, field in enumerate(fields.flat))
    return np.frombuffer(number.to_bytes(-(-fields.size * bits // 8), "little"), np.uint8).copy()


def packed_palette(bits):
    table, indices = real(2**bits), whole(0, 2**bits, 3, 5)
    return case(
        "constexpr_lut_to_dense",
        table[indices],
        (16, 17),
        indices=packed(indices, bits),
        lut=table,
        shape=np.uint32([3, 5]),
    )


def palette(bits, groups, width=1, **axis):
    arguments = {"indices": narrow(whole(0, 2**bits, 4, 6), f"uint{bits}"), "lut": real(*groups, 2**bits, width)}
    expected = mil.ops.defs.iOS18.constexpr_lut_to_dense.decompress(*arguments.values(), axis.get("vector_axis"))
    return case("constexpr_lut_to_dense", expected, since(18), **arguments, **axis)


def blockwise(name, low, high, blocks, offset=None):
    data, scale = narrow(whole(low, high, 4, 6), name), real(*blocks)
    block = np.ones((4 // blocks[0], 6 // blocks[1]))
    expected = (data - (0 if offset is None else np.kron(offset, block))) * np.kron(scale, block)
    offsets = {} if offset is None else {"offset": offset}
    return case("constexpr_blockwise_shift_scale", expected, since(18), data=data, scale=scale, **offsets)


CASES = [
    case("quantize", np.rint(x / np.float32(0.02)).clip(0, 255), since(17), input=x, scale=0.02, output_dtype="uint8"),
    case(
        "quantize",
        (np.rint(x / scales[:, None]) + zeros[:, None]).clip(-128, 127),
        since(17),
        input=x,
        scale=scales,
        zero_point=zeros,
        axis=0,
        output_dtype="int8",
    ),
    case("dequantize", centred, since(17), input=codes, scale=scales, zero_point=zeros, axis=-2),
    case("dequantize", codes * 0.5, since(17), input=codes, scale=0.5),
    *(
        case(
            "constexpr_affine_dequantize",
            centred,
            since(16),
            quantized_data=codes,
            scale=scales,
            zero_point=zero,
            axis=0,
        )
        for zero in (zeros, zeros.astype(np.float32))
    ),
    case("constexpr_cast", x.astype(np.float16), since(16), source_val=x.astype(np.float16), output_dtype="fp32"),
    *map(packed_palette, (1, 2, 4, 6, 8)),
    *(palette(bits, (1, 1)) for bits in (1, 2, 3, 4, 6, 8)),
    palette(2, (2, 3)),
    palette(3, (2, 1), 3, vector_axis=0),
    palette(4, (1, 2), 2, vector_axis=-1),
    blockwise("int4", -8, 8, (4, 2)),
    blockwise("uint4", 0, 16, (2, 3), narrow(whole(0, 16, 2, 3), "uint4")),
    blockwise("int8", -100, 100, (1, 6), real(1, 6)),
    blockwise("fp32", -9, 9, (4, 1)),
    case(
        "constexpr_sparse_to_dense",
        x * mask,
        (16, 17),
        nonzero_data=x[mask],
        mask=packed(mask, 1),
        shape=np.uint32([4, 6]),
    ),
    case("constexpr_sparse_to_dense", x * mask, since(18), nonzero_data=x[mask], mask=narrow(mask, "uint1")),
]
