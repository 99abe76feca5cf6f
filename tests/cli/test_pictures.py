import numpy as np
import pytest
from PIL import Image

import pixvox as pv
from pixvox._cli.pictures import read_picture


@pytest.fixture
def rgb(rng):
    return rng.integers(0, 256, (6, 9, 3), dtype=np.uint8)


def reread(tmp_path, picture, name="p.png", **options):
    picture.save(tmp_path / name, **options)
    pixels = read_picture(str(tmp_path / name))
    assert pixels.dtype == np.float32
    return pixels


def assert_same(pixels, eight_bit):
    np.testing.assert_allclose(pixels, eight_bit / 255, atol=1e-7)
    assert pixels.shape == eight_bit.shape


@pytest.mark.parametrize(
    ("mode", "name"),
    [("RGB", "p.png"), ("RGBA", "p.png"), ("CMYK", "p.tif"), ("RGB", "p.bmp"), ("RGB", "p.ppm")],
)
def test_colour_modes_read_as_the_same_rgb(tmp_path, rgb, mode, name):
    assert_same(reread(tmp_path, Image.fromarray(rgb).convert(mode), name), rgb)


@pytest.mark.parametrize("name", ["p.png", "p.gif"])
def test_a_palette_reads_as_its_colours(tmp_path, rgb, name):
    assert_same(reread(tmp_path, Image.fromarray(rgb).quantize(), name), rgb)


@pytest.mark.parametrize("mode", ["L", "LA"])
def test_grey_reads_as_three_equal_channels(tmp_path, rgb, mode):
    picture = Image.fromarray(rgb[..., 0]).convert(mode)
    assert_same(reread(tmp_path, picture), rgb[..., [0, 0, 0]])


@pytest.mark.parametrize("name", ["p.png", "p.tif", "p.pgm"])
def test_16_bit_grey_keeps_its_depth(tmp_path, rng, name):
    grey = rng.integers(0, 65536, (4, 5), dtype=np.uint16)
    pixels = reread(tmp_path, Image.fromarray(grey), name)
    np.testing.assert_array_equal(np.rint(pixels * 65535), np.stack([grey] * 3, axis=2))


def test_real_transparency_is_a_fourth_channel(tmp_path, rng):
    rgba = rng.integers(0, 256, (4, 5, 4), dtype=np.uint8)
    assert_same(reread(tmp_path, Image.fromarray(rgba)), rgba)


@pytest.mark.parametrize("name", ["p.png", "p.tif"])
def test_exif_rotation_is_applied(tmp_path, rgb, name):
    exif = Image.Exif()
    exif[0x0112] = 6
    assert_same(reread(tmp_path, Image.fromarray(np.rot90(rgb)), name, exif=exif), rgb)


def test_a_cmyk_jpeg_is_not_inverted(tmp_path):
    picture = Image.new("RGB", (16, 16), (200, 100, 30)).convert("CMYK")
    pixels = reread(tmp_path, picture, "p.jpg", quality=98)
    np.testing.assert_allclose(pixels[8, 8] * 255, [200, 100, 30], atol=3)


def test_values_of_unknown_range_are_refused(tmp_path):
    with pytest.raises(pv.FileError, match=r"p\.tif.*floats from 0 to 1"):
        reread(tmp_path, Image.fromarray(np.float32([[0, 200]])), "p.tif")
