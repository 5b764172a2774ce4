import numpy as np

from support.mil_cases.case import F, between, by_torch, case, ints, real, since

x, grid, theta = real(2, 3, 5, 6), between(-1.6, 1.6, 2, 4, 3, 2), real(2, 2, 3)
_SPACINGS = {
    "DEFAULT": lambda i, old, new: i * old / new,
    "STRICT_ALIGN_CORNERS": lambda i, old, new: np.linspace(0, old - 1, new),
    "ALIGN_CORNERS": lambda i, old, new: np.linspace(0, old - 1, new) if new > 1 else i + (old - 1) / 2,
    "OFFSET_CORNERS": lambda i, old, new: (i + 0.5) * max(1, old - 1) / new,
    "UNALIGN_CORNERS": lambda i, old, new: (i + 0.5) * old / new - 0.5,
}


def read_at(image, rows, columns):
    for axis, places in ((-2, rows), (-1, columns)):
        image = np.apply_along_axis(lambda line, at: np.interp(at, np.arange(len(line)), line), axis, image, places)
    return image


def bilinear(image, sizes, mode):
    pairs = zip(image.shape[-2:], sizes, strict=True)
    return read_at(image, *(_SPACINGS[mode](np.arange(new), old, new) for old, new in pairs))


def interpolated(size, mode, **options):
    return by_torch(F.interpolate, x, size, mode=mode, **options)


def resample(
    expected, points, mode="bilinear", padding="constant", value=0.0, units="normalized_minus_one_to_one", aligned=True
):
    options = {"padding_mode": padding, "padding_value": value, "coordinates_mode": units, "align_corners": aligned}
    return case("resample", expected, x=x, coordinates=points, sampling_mode=mode, **options)


def sampled(image=x, points=grid, mode="bilinear", padding="zeros", aligned=True):
    return by_torch(F.grid_sample, image, points, mode, padding, aligned)


def crops(mode):
    """Two boxes, of the second image and of the first."""
    corners, size = np.array([[1, 2, 3, 5], [0, 1, 4, 3]], np.float32), {"target_height": 4, "target_width": 3}
    every = np.stack([bilinear(x[..., a : c + 1, b : d + 1], (4, 3), mode) for a, b, c, d in corners.astype(int)])
    own, options = every[[0, 1], [1, 0]], {"x": x, "sampling_mode": mode, "fixed": ("roi",), **size}
    yield case("crop_resize", every, (15, 16), roi=corners.reshape(2, 1, 4, 1, 1), **options)
    indexed = np.hstack([[[1], [0]], corners[:, [1, 0, 3, 2]] * 2]).astype(np.float32).reshape(2, 1, 5, 1, 1)
    yield case(
        "crop_resize",
        own[:, None],
        (15, 16),
        roi=indexed,
        spatial_scale=0.5,
        box_coordinate_mode="CORNERS_WIDTH_FIRST",
        **options,
    )
    centred = np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])
    yield case(
        "crop_resize",
        own,
        since(17),
        boxes=centred,
        box_indices=ints(1, 0),
        box_coordinate_mode="CENTER_SIZE_HEIGHT_FIRST",
        **options,
    )


def crop_past_the_edge():
    expected = read_at(x[:1], np.linspace(1, 6, 3), np.linspace(0, 5, 2))
    expected[..., -1, :] = 9
    options = {"normalized_coordinates": True, "sampling_mode": "ALIGN_CORNERS", "pad_value": 9.0}
    box = np.array([[0.25, 0, 1.5, 1]], np.float32)
    return case("crop_resize", expected, since(17), x=x, boxes=box, target_height=3, target_width=2, **options)


def suppressions():
    """Boxes 0, 1 and 3 overlap. Only box 1 is best in the second class, and box 4 is below the threshold."""
    boxes = np.array([[[0, 0, 2, 2], [0.1, 0, 2, 2], [5, 5, 1, 1], [0, 0.1, 2, 2], [9, 9, 1, 1]]], np.float32)
    scores = np.array([[[0.7, 0.1], [0.2, 0.8], [0.5, 0.3], [0.9, 0.0], [0.1, 0.0]]], np.float32)

    def chosen(order):
        indices = ints(order)
        return [x[:, order] * (indices >= 0)[..., None] for x in (boxes, scores)] + [indices]

    for per_class, old, new in ((False, [3, 2], [3, 2, 4, -1]), (True, [3, 1, 2], [3, 1, 2])):
        options = {"iou_threshold": 0.5, "per_class_suppression": per_class}
        expected = [*chosen(old + [-1] * (6 - len(old))), ints(len(old))]
        yield case(
            "non_maximum_suppression",
            expected,
            (15, 16),
            boxes=boxes,
            scores=scores,
            score_threshold=0.2,
            max_boxes=6,
            **options,
        )
        *tensors, indices = chosen(new)
        expected = [*(x.swapaxes(1, 2) for x in tensors), indices]
        options |= {"boxes": boxes.swapaxes(1, 2).copy(), "scores": scores.swapaxes(1, 2).copy()}
        yield case("non_maximum_suppression", expected, since(17), max_boxes=len(new), **options)


_FACTORS = {"x": x, "scale_factor_height": 2.0, "scale_factor_width": 1.5}
_TWO_AXES = {"x": x, "resized_dims": np.uint32(2)}

CASES = [
    case("upsample_nearest_neighbor", interpolated((10, 9), "nearest"), **_FACTORS),
    case("upsample_nearest_neighbor", x.repeat(3, 2), x=x, scale_factor_height=3),
    case(
        "resize_nearest_neighbor", interpolated((7, 4), "nearest-exact"), x=x, target_size_height=7, target_size_width=4
    ),
    *(
        case(
            "upsample_bilinear",
            interpolated((10, 9), "bilinear", align_corners=aligned),
            align_corners=aligned,
            **_FACTORS,
        )
        for aligned in (False, True)
    ),
    case(
        "upsample_bilinear",
        bilinear(x, (10, 9), "DEFAULT"),
        since(16),
        align_corners=False,
        half_pixel_centers=False,
        **_FACTORS,
    ),
    *(
        case(
            "resize_bilinear",
            bilinear(x, (height, width), mode),
            x=x,
            target_size_height=height,
            target_size_width=width,
            sampling_mode=mode,
        )
        for mode in _SPACINGS
        for height, width in ((8, 4), (1, 6))
    ),
    case("resize", bilinear(x, (5, 9), "DEFAULT"), since(17), shape=[1, 0, 9], **_TWO_AXES),
    case(
        "resize",
        interpolated((7, 4), "nearest-exact"),
        since(17),
        shape=ints(7, 4),
        interpolation_mode="NEAREST_NEIGHBOR",
        **_TWO_AXES,
    ),
    resample(sampled(x - 2) + 2, grid, value=2.0),
    resample(sampled(mode="nearest", aligned=False), grid, "nearest", aligned=False),
    resample(
        sampled(padding="border", aligned=False),
        (grid + 1) / 2,
        padding="border",
        units="normalized_zero_to_one",
        aligned=False,
    ),
    resample(
        sampled(padding="reflection"), (grid + 1) * np.float32([2.5, 2]), padding="reflection", units="unnormalized"
    ),
    resample(sampled(padding="reflection", aligned=False), grid, padding="symmetric", aligned=False),
    case(
        "affine",
        sampled(points=by_torch(F.affine_grid, theta, (2, 3, 4, 7), True)),
        x=x,
        transform_matrix=theta.reshape(2, 6),
        output_height=4,
        output_width=7,
        sampling_mode="bilinear",
        padding_mode="constant",
        padding_value=0.0,
        coordinates_mode="normalized_minus_one_to_one",
        align_corners=True,
    ),
    *(one for mode in _SPACINGS for one in crops(mode)),
    crop_past_the_edge(),
    *suppressions(),
]
