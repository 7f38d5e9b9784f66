import numpy as np
import pytest
from PIL import Image

from knuckleflow.boxes import move_boxes
from knuckleflow.copies import COPIES
from knuckleflow.images import Photo


@pytest.mark.parametrize("name", COPIES)
def test_a_copys_labels_follow_its_pixels(name, tmp_path):
    rows, columns = np.mgrid[:300, :400] + 0.5
    ellipse = ((columns - 130) / 60) ** 2 + ((rows - 90) / 30) ** 2 < 1
    Image.fromarray((np.dstack([ellipse] * 3) * [255, 0, 0]).astype(np.uint8)).save(tmp_path / "red.png")
    pixels, size = Photo(tmp_path / "red.png", copy=name).read()
    matrix, expected_size = COPIES[name].geometry(400, 300)
    redness = pixels[..., 0].astype(int) - pixels[..., 1]
    rows, columns = np.nonzero(redness > redness.max() / 2)
    found = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    assert size == expected_size
    np.testing.assert_allclose(
        found, move_boxes(np.array([[70.0, 60, 190, 120]]), matrix)[0], atol=8 if name == "compressed" else 1.5
    )
    assert not np.array_equal(pixels, Photo(tmp_path / "red.png").read()[0])
