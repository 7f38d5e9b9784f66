"""Changed copies of test images, for the robustness table."""

import io
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageEnhance

from knuckleflow.anatomy import Array

_PADDING = (114, 114, 114)


@dataclass(frozen=True)
class Copy:
    """One way of changing a photograph."""

    mirrored: bool = False
    degrees: int = 0  # clockwise, on a canvas that grows to hold it
    longest: int | None = None  # in pixels, if it has more
    distance: int = 1  # The photograph fills this much less of the canvas.
    brightness: float = 1
    quality: int | None = None  # of JPEG

    def geometry(self, width: int, height: int) -> tuple[Array, tuple[int, int]]:
        """The matrix (2, 3) from an image of a size to its copy, and the copy's size."""
        cos, sin = np.cos(np.radians(self.degrees)).round(12), np.sin(np.radians(self.degrees)).round(12)
        linear = np.array([[cos, -sin], [sin, cos]]) * [-1 if self.mirrored else 1, 1]
        linear *= min(1, (self.longest or np.inf) / max(width, height))
        size = np.ceil((abs(linear) @ [width, height]).round(6))
        linear /= self.distance
        return np.column_stack([linear, size / 2 - linear @ [width / 2, height / 2]]), (int(size[0]), int(size[1]))

    def of(self, pixels: Array) -> bytes:
        """The file that the copy of an RGB image would be."""
        image = Image.fromarray(pixels)
        matrix, size = self.geometry(*image.size)
        scale = min(1, float(np.hypot(*matrix[:, 0])))  # A plain resize first, since a transform would skip pixels.
        small = image.resize([max(1, round(side * scale)) for side in image.size], Image.Resampling.BILINEAR)
        back = np.linalg.inv(np.vstack([matrix, [0, 0, 1]]))[:2] * np.divide(small.size, image.size)[:, None]
        image = small.transform(
            size, Image.Transform.AFFINE, back.ravel().tolist(), Image.Resampling.BILINEAR, fillcolor=_PADDING
        )
        options = {"format": "JPEG", "quality": self.quality} if self.quality else {"format": "BMP"}
        ImageEnhance.Brightness(image).enhance(self.brightness).save(file := io.BytesIO(), **options)
        return file.getvalue()


COPIES = {
    "mirrored": Copy(mirrored=True),
    **{f"turned-{degrees}": Copy(degrees=degrees) for degrees in (45, 90, 180, 270)},
    "shrunken": Copy(longest=128),
    "distant": Copy(distance=2),
    "darkened": Copy(brightness=0.25),
    "compressed": Copy(quality=5),
}
