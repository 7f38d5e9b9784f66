"""How features are stored."""

import numpy as np
import pyarrow as pa

from knuckleflow.anatomy import KNUCKLES, Array
from knuckleflow.errors import InputError

IMAGE = pa.list_(pa.float32())
HAND = pa.list_(IMAGE)  # the features of each of the twelve knuckles, or null for a missed one
MOST_BYTES = 8 * 10**9  # One task holds all of a dataset's features, in one Arrow array of up to 2^31 values.


def check_memory(dataset: str, descriptor: str, values: int) -> None:
    """Refuse more features than one task can hold."""
    if 4 * values > MOST_BYTES:
        raise InputError(
            f"dataset {dataset}: the features of {descriptor} would take {4 * values / 1e9:.0f} GB, and the limit is "
            f"{MOST_BYTES / 1e9:.0f} GB; use fewer images or a coarser grid"
        )


def feature_array(stored: pa.ChunkedArray) -> Array:
    """Features (images, length), or (hands, 12, length) with NaN for a missed knuckle."""
    vectors = stored.combine_chunks()
    if not pa.types.is_list(stored.type.value_type):
        return np.asarray(vectors.flatten()).reshape(len(stored), -1)
    knuckles = vectors.flatten()
    found, values = np.asarray(knuckles.is_valid()), np.asarray(knuckles.flatten())
    length = len(values) // found.sum() if found.any() else 1
    features = np.full((len(found), length), np.nan, np.float32)
    features[found] = values.reshape(-1, length)
    return features.reshape(len(stored), len(KNUCKLES), length)
