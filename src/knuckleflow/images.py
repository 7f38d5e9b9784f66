"""Reading photographs upright, as 8-bit RGB or in their own depth."""

import hashlib
import io
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError
from pillow_heif import register_heif_opener

from knuckleflow.anatomy import Array
from knuckleflow.copies import COPIES
from knuckleflow.errors import InputError

SUFFIXES = frozenset({".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".bmp", ".pgm", ".ppm", ".webp"})
SUFFIXES |= {".avif", ".heic", ".heif"}
MOST_PIXELS = 1_000_000_000
Image.MAX_IMAGE_PIXELS = MOST_PIXELS  # Pillow's own limit is below some cameras'.
register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
# By EXIF orientation. Pillow's `exif_transpose` also rewrites the other tags, and fails on faulty ones.
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def eight_bits(pixels: Array) -> Array:
    """Scale 16-bit pixels down. Pillow would clip them to 255."""
    return pixels if pixels.dtype == np.uint8 else (pixels // 257).astype(np.uint8)


def decode(
    data: bytes, longest: int | None = None, *, deep: bool = False, exact: bool = True, margin: int = 1
) -> tuple[Array, tuple[int, int]]:
    """Give pixels (height, width, 3), shrunk to at most `longest`, and the full upright (width, height).

    With `deep`, 16-bit grey stays as it is: uint16 (height, width). Unless it must be `exact`, a JPEG may stay at the
    scale that it decodes at, up to twice `longest`. It decodes at `margin` times that size or more.
    """
    return _decode(data, longest, deep, exact, margin)[:2]


def glance(data: bytes) -> tuple[tuple[int, int], int, bytes]:
    """The upright size, the EXIF orientation, and 8x8 grey pixels. Only decoding to the end finds a truncated file."""
    pixels, size, orientation = _decode(data, 64, False, True, 1)
    return size, orientation, Image.fromarray(pixels).convert("L").resize((8, 8), Image.Resampling.BILINEAR).tobytes()


def shrunk(size: tuple[int, int], longest: int | None) -> tuple[int, int]:
    """A width and height, in proportion and neither above `longest`."""
    shrink = min(1.0, longest / max(size)) if longest else 1.0
    return math.ceil(size[0] * shrink), math.ceil(size[1] * shrink)


def _decode(
    data: bytes, longest: int | None, deep: bool, exact: bool, margin: int
) -> tuple[Array, tuple[int, int], int]:
    try:
        image: Image.Image = Image.open(io.BytesIO(data))
        width, height = image.size
        if width * height > MOST_PIXELS:
            raise Image.DecompressionBombError
        applied = image.getexif().get(ExifTags.Base.Orientation) if image.format == "TIFF" else None  # by `load`
        target = shrunk(image.size, longest)
        # A JPEG decodes at a reduced scale; `extent` is the part of that picture that covers the original.
        _, extent = image.draft("RGB", (margin * target[0], margin * target[1])) or (None, None)
        image.load()
        target = image.size if not exact and extent == (0, 0, *image.size) and image.width < 2 * target[0] else target
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        if image.mode == "F" or (image.mode == "I" and image.format == "TIFF"):
            raise ValueError("signed and 32-bit pixels have no agreed range; save it with 8 or 16 unsigned bits")
        if image.mode.startswith("I"):  # in either byte order
            pixels = np.asarray(image).astype(np.uint16)
            image = Image.fromarray(pixels if deep else eight_bits(pixels))
        image = image if image.mode in ("RGB", "I;16") else image.convert("RGB")
        if target != image.size or extent not in (None, (0, 0, *target)):
            image = image.resize(target, Image.Resampling.BILINEAR, box=extent)
        image = image.transpose(_UPRIGHT[orientation]) if orientation in _UPRIGHT else image
        size = (height, width) if orientation in (5, 6, 7, 8) else (width, height)
        return np.asarray(image), size, next((each for each in (applied, orientation) if each in _UPRIGHT), 1)
    except Image.DecompressionBombError as error:
        raise InputError(f"its header gives it more than {MOST_PIXELS:,} pixels, which is the limit") from error
    except UnidentifiedImageError as error:
        raise InputError("not an image in a known format") from error
    except Exception as error:  # Decoders raise all kinds on damaged files.
        raise InputError(f"unreadable image: {error}") from error


@dataclass(frozen=True)
class View:
    """What is described of a whole image: the part within corners, at a (width, height)."""

    crop: tuple[int, int, int, int] | None = None
    size: tuple[int, int] | None = None

    def shapes(self, heights: Array, widths: Array) -> tuple[Array, Array]:
        """What becomes of some images' heights and widths."""
        return (
            (np.full_like(heights, self.size[1]), np.full_like(widths, self.size[0]))
            if self.size
            else (heights, widths)
        )


def photo_key(sha256: str | None, mirrored: bool, copy: str | None) -> str:
    """What identifies a photo's pixels, wherever its file lies."""
    return f"{sha256}:{mirrored:d}:{copy}" if copy else f"{sha256}:{mirrored:d}"


@dataclass(frozen=True)
class Photo:
    """An image file as a model sees it: known by its bytes, and mirrored or not."""

    path: Path
    sha256: str | None = None  # Outside a study there is no result to keep under it.
    mirrored: bool = False
    copy: str | None = None  # one of `COPIES`, made before any mirroring

    @property
    def key(self) -> str:
        return photo_key(self.sha256, self.mirrored, self.copy)

    def data(self) -> bytes:
        """The file, or its changed copy. Refuses changed bytes, whose results would be stored under the old hash."""
        data = self.path.read_bytes()
        if self.sha256 and hashlib.sha256(data).hexdigest() != self.sha256:
            raise InputError(f"{self.path} changed during the run; run the study again")
        return COPIES[self.copy].of(decode(data)[0]) if self.copy else data

    def read(self, longest: int | None = None, **options: Any) -> tuple[Array, tuple[int, int]]:
        """As `decode`."""
        pixels, size = decode(self.data(), longest, **options)
        return (np.ascontiguousarray(pixels[:, ::-1]) if self.mirrored else pixels), size

    def view(self, view: View, longest: int | None = None) -> Array:
        """The pixels in their own depth. `longest` shrinks only an image that the view leaves as it is."""
        if not view.size:
            return self.read(longest, deep=True)[0]
        image = Image.fromarray(self.read(deep=True)[0])
        return np.asarray(image.crop(view.crop).resize(view.size, Image.Resampling.BILINEAR))
