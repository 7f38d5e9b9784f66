"""How a hand's features are stored."""

import numpy as np
import pyarrow as pa

from knuckleflow.anatomy import KNUCKLES, Array

# The features of each of the twelve knuckles, or null for a missed one.
HAND = pa.list_(pa.list_(pa.float32()))


def feature_array(hands: pa.ChunkedArray) -> Array:
    """Features (hands, 12, length), NaN for a missed knuckle."""
    knuckles = hands.combine_chunks().flatten()
    found, values = np.asarray(knuckles.is_valid()), np.asarray(knuckles.flatten())
    length = len(values) // found.sum() if found.any() else 1
    features = np.full((len(found), length), np.nan, np.float32)
    features[found] = values.reshape(-1, length)
    return features.reshape(len(hands), len(KNUCKLES), length)
