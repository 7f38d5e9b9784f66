"""Anchor shapes from the training boxes."""

import numpy as np

from knuckleflow.anatomy import Array


def cluster_anchors(sizes: Array, count: int) -> Array:
    """The (count, 2) widths and heights that k-means under the IoU distance finds in (n, 2), smallest first."""
    sizes = sizes[np.argsort(sizes.prod(axis=1), kind="stable")]
    anchors = sizes[((np.arange(count) + 0.5) * len(sizes) / count).astype(int)].copy()
    for _ in range(30):
        overlap = np.minimum(sizes[:, None], anchors).prod(axis=2)
        nearest = (overlap / (sizes.prod(axis=1)[:, None] + anchors.prod(axis=1) - overlap)).argmax(axis=1)
        for cluster in np.unique(nearest):
            anchors[cluster] = sizes[nearest == cluster].mean(axis=0)
    return np.asarray(anchors[np.argsort(anchors.prod(axis=1))])
