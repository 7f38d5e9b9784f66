import io
import struct

import numpy as np
import pytest
from PIL import Image

from knuckleflow.errors import InputError
from knuckleflow.images import Photo, decode, glance
from knuckleflow.store.digests import digest


def encoded(pixels, format, **options):
    Image.fromarray(pixels).save(data := io.BytesIO(), format, **options)
    return data.getvalue()


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("longest", [None, 40])
def test_exif_rotation_is_applied(format, longest):
    stored = np.zeros((80, 160, 3), np.uint8)
    stored[:, :80] = 255
    exif = Image.Exif()
    exif[0x0112] = 6  # Shown turned clockwise, so the left half comes out on top.
    pixels, size = decode(encoded(stored, format, exif=exif), longest)
    assert size == (80, 160)
    assert pixels.shape == ((40, 20, 3) if longest else (160, 80, 3))
    assert pixels[:10].min() > 240
    assert pixels[-10:].max() < 15


@pytest.mark.parametrize("format", ["PNG", "TIFF", "PPM"])
def test_sixteen_bits_are_scaled_not_clipped(format):
    assert (decode(encoded(np.full((8, 8), 100 * 257, np.uint16), format))[0] == 100).all()


def test_a_faulty_exif_field_beside_the_orientation_is_harmless():
    # Two entries: orientation 6, and an x resolution stored as text.
    exif = b"Exif\0\0II*\0" + struct.pack("<IH HHII HHI4s I", 8, 2, 0x112, 3, 1, 6, 0x11A, 2, 3, b"72", 0)
    assert decode(encoded(np.zeros((8, 16), np.uint8), "JPEG", exif=exif, dpi=(72, 72)))[1] == (8, 16)


@pytest.mark.parametrize("kind", [np.float32, np.int32])
def test_pixels_without_an_agreed_range_are_refused(kind):
    with pytest.raises(InputError, match="32-bit"):
        decode(encoded(np.ones((4, 4), kind), "TIFF"))


def test_a_truncated_jpeg_is_refused_even_at_a_reduced_scale():
    data = encoded(np.random.default_rng(0).integers(0, 255, (400, 400, 3), np.uint8), "JPEG")
    with pytest.raises(InputError, match="truncated"):
        decode(data[: len(data) // 2], longest=32)


def test_a_file_that_changed_since_it_was_hashed_is_refused(tmp_path):
    (tmp_path / "a.png").write_bytes(encoded(np.zeros((4, 4), np.uint8), "PNG"))
    with pytest.raises(InputError, match="changed during the run"):
        Photo(tmp_path / "a.png", digest(b"older bytes")).read()


@pytest.mark.parametrize(
    ("format", "mode"),
    [
        *((format, "RGB") for format in ("JPEG", "PNG", "TIFF", "BMP", "PPM", "WEBP", "HEIF")),
        *(("JPEG", "CMYK"), ("TIFF", "CMYK"), ("PNG", "RGBA"), ("WEBP", "RGBA"), ("HEIF", "RGBA"), ("PNG", "P")),
        *(("JPEG", "L"), ("PPM", "L"), ("PNG", "LA"), ("HEIF", "L")),
    ],
)
def test_every_format_and_mode_gives_the_same_pixels(format, mode):
    colour = (102, 102, 102) if mode.startswith("L") else (204, 153, 102)
    Image.new("RGB", (64, 48), colour).convert(mode).save(data := io.BytesIO(), format)
    pixels, size = decode(data.getvalue())
    assert size == (64, 48)
    np.testing.assert_allclose(pixels.reshape(-1, 3), np.tile(colour, (64 * 48, 1)), atol=4)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_a_glance_gives_the_orientation(format):
    (exif := Image.Exif())[0x0112] = 6
    assert glance(encoded(np.zeros((8, 16, 3), np.uint8), format, exif=exif))[:2] == ((8, 16), 6)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [32_000, 90_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    with pytest.raises(InputError, match="more than 1,000,000,000 pixels"):
        decode(f"P5 {side} {side} 255\n".encode())
