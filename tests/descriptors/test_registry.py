"""What holds for every registered descriptor."""

import numpy as np
import pytest

from knuckleflow.distances import DISTANCES
from knuckleflow.errors import InputError
from knuckleflow.registry import DESCRIPTORS
from knuckleflow.study.descriptors import descriptor_entry


@pytest.mark.parametrize("name", [name for name in DESCRIPTORS if name != "finetuned"])
def test_every_descriptor_keeps_its_word(name):
    descriptor, rng = descriptor_entry(name, "smoke").settings, np.random.default_rng(0)
    describe, (height, width) = descriptor.describer("float32"), descriptor.smallest
    grey = rng.integers(0, 256, (50, 60), np.uint8)
    images = [
        grey,
        np.dstack([grey] * 3),
        grey.astype(np.uint16) * 257,
        grey[:height, :width],
        grey * 0,
        grey * 0 + 255,
    ]
    features = describe(images)
    assert (features.shape, features.dtype) == ((6, descriptor.length), descriptor.dtype)
    distances = DISTANCES[descriptor.distance](features, features)
    assert np.isfinite(distances).all()
    assert distances[0, 1:3].max() < 1e-3 < distances[0, 3:].min()
    assert all(np.nanmin(shown) >= 0 and np.nanmax(shown) <= 1 for shown in descriptor.code_maps(grey).values())
    if height > 1:
        with pytest.raises(InputError, match="need at least"):
            describe([grey[: height - 1]])
