import numpy as np

from support.mil_cases.case import F, by_torch, case, ints, real, since, torch, whole

x, other, image, thin = real(3, 4, 5), real(3, 4, 5), real(4, 8, 4, 6), real(1, 3, 1, 2)
rows, along, points = ints(3, 0, 3), whole(0, 4, 3, 2, 5), ints((2, 1), (0, 3), (2, 0))
_COMBINE = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "min": np.minimum,
    "max": np.maximum,
}


def updated(index, updates, mode="update"):
    y = x.copy()
    if mode == "update":
        y[index] = updates
    else:
        _COMBINE[mode].at(y, index, updates)
    return y


def scatters(mode):
    places = ints(3, 0, 1) if mode == "update" else rows
    columns = np.argsort(real(3, 4, 5), 1)[:, :2].astype(np.int32) if mode == "update" else along
    slabs, elements, lines = real(3, 3, 5), real(3, 2, 5), real(3, 5)
    grid = (np.arange(3)[:, None, None], columns, np.arange(5))
    common = {"data": x, "mode": mode}
    yield case("scatter", updated(np.s_[:, places], slabs, mode), indices=places, updates=slabs, axis=1, **common)
    yield case("scatter_along_axis", updated(grid, elements, mode), indices=columns, updates=elements, axis=1, **common)
    yield case("scatter_nd", updated(tuple(points.T), lines, mode), indices=points, updates=lines, **common)


def slices(index, **bounds):
    update = real(*x[index].shape)
    yield case("slice_by_index", x[index], x=x, **bounds)
    yield case("slice_update", updated(index, update), since(18), x=x, update=update, **bounds)


def in_batches(x):
    return np.concatenate([x[:, :, row::2, column::3] for row in range(2) for column in range(3)])


in_depth = np.concatenate([image[:, :, row::2, column::2] for row in range(2) for column in range(2)], 1)
wider = np.pad(image, [(0, 0), (0, 0), (1, 1), (0, 3)])
reversed_rows = np.stack([np.concatenate([row[:n][::-1], row[n:]]) for row, n in zip(x, (4, 0, 3), strict=True)])

CASES = [
    case("shape", ints(3, 4, 5), x=x),
    case("fill", np.full((2, 3), 1.5), shape=ints(2, 3), value=1.5),
    case("fill_like", np.full(x.shape, 7), since(16), ref_tensor=x, value=7),
    case("range_1d", np.arange(9, 1, -3), start=ints(9), end=1, step=-3),
    case("range_1d", np.arange(0.5, 3, 0.75), start=np.float32([0.5]), end=3.0, step=0.75),
    case("reshape", x.reshape(3, 2, 10), x=x, shape=[0, 2, -1]),
    case("reshape", x.reshape(1, 12, 1, 5), since(17), x=x, shape=[0, -1, 1, 0]),
    case("reshape", x.reshape(6, 10), x=x, shape=ints(-1, 10)),
    case("reshape", x.reshape(3, 10, 2), x=x, shape=ints(0, -1, 2)),
    case(
        "reshape_like",
        x.reshape(3, 4, 5),
        since(16),
        x=x.ravel(),
        ref_tensors=(thin, other),
        begins=(1, 1),
        ends=(2, 0),
        end_masks=(False, True),
    ),
    case("flatten2d", x.reshape(12, 5), x=x, axis=-1),
    case("expand_dims", x[None, :, :, :, None], x=x, axes=[0, -1]),
    case("squeeze", thin.squeeze(), fixed=("x",), x=thin),
    case("squeeze", thin[:, :, 0], x=thin, axes=[-2]),
    case("squeeze", thin[0], fixed=("x",), x=thin, axes=[0, 1]),
    case("transpose", x.transpose(2, 0, 1), x=x, perm=[-1, 0, 1]),
    case("reverse", np.flip(x), x=x),
    case("reverse", x[:, ::-1], x=x, axes=[1]),
    case("reverse_sequence", reversed_rows, x=x, lengths=ints(4, 0, 3), seq_axis=1),
    case("tile", np.tile(x, (2, 1, 3)), x=x, reps=[2, 1, 3]),
    case("tile", np.tile(x, (1, 2, 1)), x=x, reps=ints(1, 2, 1)),
    case("concat", np.concatenate([x, other], -1), values=(x, other), axis=-1),
    case("concat", x, values=(x[:, ::2].copy(), x[:, 1::2].copy()), axis=1, interleave=True),
    case("stack", np.stack([x, other], -1), values=(x, other), axis=-1),
    case("split", np.split(x, 2, 1), x=x, axis=1, num_splits=2),
    case("split", np.split(x, [2], -1), x=x, axis=-1, split_sizes=[2, 3]),
    case("pad", by_torch(F.pad, x, (0, 3, 1, 2), value=2), x=x, pad=[1, 2, 0, 3], constant_val=2.0),
    case("pad", by_torch(F.pad, x, (0, 3, 1, 2, 1, 0)), x=x, pad=ints(1, 0, 1, 2, 0, 3)),
    *(
        case("pad", by_torch(F.pad, x, (0, 3, 1, 2), mode), x=x, pad=[1, 2, 0, 3], mode=mode)
        for mode in ("reflect", "replicate")
    ),
    case("crop", x[:, 1:, 2:-1], x=x, crop_height=[1, 0], crop_width=[2, 1]),
    case("space_to_depth", in_depth, x=image, block_size=2),
    case("depth_to_space", image, x=in_depth, block_size=2),
    case("pixel_shuffle", by_torch(F.pixel_shuffle, image, 2), x=image, upscale_factor=2),
    case("pixel_unshuffle", by_torch(F.pixel_unshuffle, image, 2), since(16), x=image, downscale_factor=np.uint32(2)),
    case("space_to_batch", in_batches(wider), x=image, block_shape=[2, 3], paddings=[[1, 1], [0, 3]]),
    case("batch_to_space", image, x=in_batches(wider), block_shape=[2, 3], crops=[[1, 1], [0, 3]]),
    *slices(np.s_[1:3, :, -4:9:2], begin=[1, 0, -4], end=[3, 4, 9], stride=[1, 1, 2]),
    *slices(
        np.s_[:2, 1:],
        begin=ints(1, 1, 0),
        end=ints(2, 0, 0),
        begin_mask=[True, False, False],
        end_mask=[False, True, True],
    ),
    *slices(
        np.s_[-1, ::-1, 3:0:-2],
        begin=[-1, 0, 3],
        end=[0, 0, 0],
        stride=[1, -1, -2],
        begin_mask=[False, True, False],
        end_mask=[False, True, False],
        squeeze_mask=[True, False, False],
    ),
    case("slice_by_size", x[1:, -3:-1, :4], x=x, begin=[1, -3, 0], size=[-1, 2, 4]),
    case("slice_by_size", x[1:, -3:-1, :4], x=x, begin=ints(1, -3, 0), size=ints(-1, 2, 4)),
    case("sliding_windows", by_torch(torch.Tensor.unfold, x, 1, 2, 2).swapaxes(2, 3), x=x, axis=1, size=2, stride=2),
    case("gather", x[:, points], x=x, indices=points, axis=1),
    case("gather", x[[-1, 0]], (15, 16), x=x, indices=ints(-1, 0)),
    case(
        "gather", np.stack([x[n][:, points[n]] for n in range(3)]), since(16), x=x, indices=points, axis=2, batch_dims=1
    ),
    case("gather_along_axis", np.take_along_axis(x, along, 1), x=x, indices=along, axis=1),
    case("gather_nd", x[tuple(points.T)], x=x, indices=points),
    case("gather_nd", x[np.arange(3), *points.T], since(16), x=x, indices=points, batch_dims=1),
    *(one for mode in ("update", *_COMBINE) for one in scatters(mode)),
    case("non_zero", np.argwhere(x > 0), x=np.maximum(x, 0)),
    case("one_hot", np.eye(4)[rows], indices=rows, one_hot_vector_size=4),
    case(
        "one_hot",
        np.eye(4)[points].swapaxes(1, 2) * 3 - 1,
        indices=points,
        one_hot_vector_size=4,
        axis=1,
        on_value=2.0,
        off_value=-1.0,
    ),
    case("band_part", np.triu(np.tril(x, 2), -1), x=x, lower=1, upper=2),
    case("band_part", np.tril(x), x=x, upper=0),
]
