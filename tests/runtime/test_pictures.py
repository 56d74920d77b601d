import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from edgewright.runtime import InputError
from edgewright.runtime.io.frames import as_bgr
from edgewright.runtime.io.media import PICTURES, list_media
from edgewright.runtime.io.pictures import picture_size, read_picture


def as_shown(path):
    image = ImageOps.exif_transpose(Image.open(path))
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    page = Image.new("RGBA", image.size, "white")
    return np.asarray(Image.alpha_composite(page, image.convert("RGBA")))[..., 2::-1]


def test_every_photo_reads_as_a_viewer_shows_it(shared):
    paths = list_media(shared / "data/photos", PICTURES)
    assert len(paths) == 29
    for path in paths:
        frame, shown = read_picture(path), as_shown(path)
        assert frame.shape == shown.shape and picture_size(path) == frame.shape[1::-1], path
        assert np.abs(frame.astype(int) - shown).mean() < 1.5, path


@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
@pytest.mark.parametrize("suffix", ["png", "webp", "tiff"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_format_is_turned_by_its_tag(tmp_path, suffix, orientation, mode):
    pixels = np.random.default_rng(0).integers(0, 256, (6, 10, 3), np.uint8)
    image, path = Image.fromarray(pixels).convert(mode), tmp_path / f"a.{suffix}"
    image.getexif()[274] = orientation
    expected = np.asarray(ImageOps.exif_transpose(image))[..., 2::-1]
    image.save(path, exif=image.getexif(), lossless=True)
    assert np.array_equal(read_picture(path), expected)
    assert picture_size(path) == expected.shape[1::-1]


def test_damaged_exif_leaves_the_picture_readable(tmp_path):
    Image.new("RGB", (10, 6)).save(tmp_path / "a.jpg", exif=b"Exif\0\0MM\0*\0\0\0\x08\xff\xff broken")
    assert read_picture(tmp_path / "a.jpg").shape == (6, 10, 3)


@pytest.mark.parametrize("side", [13_000, 30_000])
@pytest.mark.parametrize("suffix", ["png", "jpg", "bmp"])
def test_an_oversized_picture_is_refused_by_its_header(tmp_path, suffix, side):
    path = tmp_path / f"huge.{suffix}"
    Image.new("RGB", (8, 8)).save(path)
    data = bytearray(path.read_bytes())
    if suffix == "png":
        struct.pack_into(">II", data, 16, side, side)
        struct.pack_into(">I", data, 29, zlib.crc32(data[12:29]))
    elif suffix == "jpg":
        struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, side, side)
    else:
        struct.pack_into("<ii", data, 18, side, side)
    path.write_bytes(data)
    for read in (read_picture, picture_size):
        with pytest.raises(InputError, match=r"huge.*160 megapixels"):
            read(path)


def test_pictures_read_beside_a_package_that_has_patched_pillow(tmp_path, monkeypatch):
    def patched(*given, plain=Image.open, **options):
        try:
            return plain(*given, **options)
        except OSError:
            raise ModuleNotFoundError("no plugin") from None

    Image.new("RGB", (6, 4)).save(tmp_path / "good.tiff")
    (tmp_path / "bad.jpg").write_text("not a picture")
    monkeypatch.setattr(Image, "open", patched)
    assert read_picture(tmp_path / "good.tiff").shape == (4, 6, 3)
    with pytest.raises(InputError, match=r"bad\.jpg"):
        read_picture(tmp_path / "bad.jpg")


@pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
def test_a_buffer_from_imencode_is_decoded(shape):
    pixels = np.random.default_rng(0).integers(0, 256, (6, 10, 3), np.uint8)
    buffer = cv2.imencode(".png", pixels)[1].reshape(shape)
    assert np.array_equal(as_bgr(buffer, "rgb"), pixels)
    with pytest.raises(InputError, match="not a readable picture"):
        as_bgr(buffer[3:])


@pytest.mark.parametrize(("dtype", "gain"), [(np.int32, 1), (np.int32, 257), (np.uint16, 257)])
def test_a_pillow_image_of_integers_keeps_its_brightness(dtype, gain):
    grey = np.random.default_rng(0).integers(0, 256, (6, 10), np.uint8)
    image = Image.fromarray(grey.astype(dtype) * gain)
    assert image.mode.startswith("I") and np.array_equal(as_bgr(image), np.dstack([grey] * 3))


@pytest.mark.parametrize("value", [-1, 65536])
def test_a_pillow_image_of_integers_in_no_known_range_is_refused(value):
    with pytest.raises(InputError, match="outside 0 to 65535"):
        as_bgr(Image.new("I", (4, 4), value))
