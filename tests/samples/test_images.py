import sys

import click
import numpy as np
import pytest
from click.testing import CliRunner

from tensorglass.cli.data_options import data_options
from tensorglass.errors import InputError
from tensorglass.ir.dtypes import DType
from tensorglass.ir.signature import TensorSpec
from tensorglass.samples.datasets import open_samples
from tensorglass.samples.images import ImageOptions

Image = pytest.importorskip("PIL.Image")
pytestmark = pytest.mark.filterwarnings("error")

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 20, 3), np.uint8)
GREY = PIXELS[..., 0]
GREY_AS_RGB = np.dstack([GREY] * 3)
RAW = TensorSpec("x", DType.U8, ("height", "width", 3))


def read(folder, spec=RAW, **options):
    return open_samples(folder, [spec], ImageOptions(**options))[0].feeds["x"]


@pytest.fixture
def folder(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.PNG")
    for stray in (".DS_Store", "._a.jpg", "Thumbs.db", "README"):
        (tmp_path / stray).write_text("stray")
    return tmp_path


@pytest.mark.parametrize(
    ("name", "mode", "stored", "want"),
    [
        ("a.png", "L", GREY, GREY_AS_RGB),
        ("a.png", "LA", PIXELS[..., :2], GREY_AS_RGB),
        ("a.png", "I;16", GREY.astype("<u2") * 257, GREY_AS_RGB),
        ("a.pgm", "I;16", GREY.astype("<u2") * 257, GREY_AS_RGB),
        ("a.tif", "F", GREY / np.float32(255), GREY_AS_RGB),
        ("a.png", "RGBA", np.dstack([PIXELS, GREY]), PIXELS),
        ("a.tif", "CMYK", np.dstack([255 - PIXELS, 0 * GREY]), PIXELS),
    ],
)
def test_modes(tmp_path, name, mode, stored, want):
    Image.frombytes(mode, (20, 12), stored.tobytes()).save(tmp_path / name)
    np.testing.assert_array_equal(read(tmp_path), want, strict=True)


def test_palette_with_transparency(tmp_path):
    colours = np.random.default_rng(1).integers(0, 256, (256, 3), np.uint8)
    image = Image.fromarray(GREY)
    image.putpalette(colours.tobytes())
    image.save(tmp_path / "a.png", transparency=bytes(range(256)))
    np.testing.assert_array_equal(read(tmp_path), colours[GREY])


def test_exif_rotation(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # to be shown a quarter turn clockwise
    Image.fromarray(PIXELS).save(tmp_path / "turned.JPG", exif=exif)
    Image.fromarray(PIXELS).save(tmp_path / "plain.jpg")
    plain, turned = (sample.feeds["x"] for sample in open_samples(tmp_path, [RAW]))
    np.testing.assert_array_equal(turned, np.rot90(plain, -1))


def test_layouts_and_normalization(folder):
    mean, std = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    want = (PIXELS[None, :, 4:16] / 255 - mean) / std
    nchw = read(folder, TensorSpec("x", DType.F32, ("n", 3, 12, 12)), mean=mean, std=std)
    np.testing.assert_allclose(nchw, want.transpose(0, 3, 1, 2), atol=1e-6)
    nhwc = read(folder, TensorSpec("x", DType.F16, (2, 12, 12, 3)), mean=mean, std=std)
    np.testing.assert_allclose(nhwc, np.concatenate([want, want]), atol=2e-3)
    luma = read(folder, TensorSpec("x", DType.U8, (1, 1, 12, 20)))
    np.testing.assert_allclose(luma[0, 0], PIXELS @ [0.299, 0.587, 0.114], atol=0.51)


@pytest.mark.parametrize(
    ("options", "resized", "box"),
    [
        ({"resize": 6}, (10, 6), (0, 0, 10, 6)),
        ({"resize": (5, 7)}, (7, 5), (0, 0, 7, 5)),
        ({"resize": 24, "crop": 16}, (40, 24), (12, 4, 28, 20)),
        ({"crop": (4, 10)}, (10, 6), (0, 1, 10, 5)),
    ],
)
def test_resize_then_crop(folder, options, resized, box):
    want = Image.fromarray(PIXELS).resize(resized, Image.Resampling.BILINEAR).crop(box)
    np.testing.assert_array_equal(read(folder, **options), want)


@pytest.mark.parametrize(("names", "labels"), [(["dog", "cat"], [0, 1]), (["7", "10"], [10, 7])])
def test_labels(tmp_path, names, labels):
    for name in names:
        (tmp_path / name).mkdir()
        Image.fromarray(PIXELS).save(tmp_path / name / "a.png")
    assert [sample.label for sample in open_samples(tmp_path, [RAW], labels=True)] == labels
    assert [sample.label for sample in open_samples(tmp_path, [RAW])] == [None, None]


def test_an_image_outside_any_class_has_no_label(folder):
    with pytest.raises(InputError, match=r"a\.PNG has no label"):
        open_samples(folder, [RAW], labels=True)


@pytest.mark.parametrize(
    ("spec", "options", "message"),
    [
        (RAW, {"resize": 4, "crop": 8}, r"a\.PNG.*too small"),
        (RAW, {"resize": 0}, "--resize"),
        (RAW, {"crop": (1, 2, 3)}, "--crop"),
        (RAW, {"mean": 0.5}, "uint8"),
        (RAW, {"mean": 127.5}, "divide it by 255"),
        (RAW, {"std": 0}, "positive"),
        (TensorSpec("x", DType.F32, (1, 3, 8, 8)), {"std": (1, 1)}, "each channel"),
        (TensorSpec("x", DType.F32, (1, 3, 8, 8)), {"crop": 4}, r"a\.PNG.*must have the shape"),
        (TensorSpec("x", DType.F32, (1, "c", 8, 8)), {}, "--shape"),
        (TensorSpec("x", DType.I64, (1, 3, 8, 8)), {}, "float or uint8"),
    ],
)
def test_options_that_do_not_fit(folder, spec, options, message):
    with pytest.raises(InputError, match=message):
        read(folder, spec, **options)


@pytest.mark.parametrize("length", [0, 200])
def test_a_damaged_image_is_named(folder, length):
    (folder / "a.PNG").write_bytes((folder / "a.PNG").read_bytes()[:length])
    with pytest.raises(InputError, match=r"a\.PNG can't be read"):
        read(folder)


def test_the_extra_is_named(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL", None)
    with pytest.raises(InputError, match=r"tensorglass\[images\]"):
        read(folder)


def test_command_options():
    @click.command()
    @data_options
    def command(data, images):
        return data, images

    assert command([], standalone_mode=False) == (None, ImageOptions())
    arguments = "--data d --resize 256 --crop 224,200 --mean 0.5,0.4,0.3 --std 1/255"
    want = ImageOptions(256, (224, 200), (0.5, 0.4, 0.3), 1 / 255)
    assert command(arguments.split(), standalone_mode=False) == ("d", want)
    assert CliRunner().invoke(command, ["--std", "1/0"]).exit_code == 2
