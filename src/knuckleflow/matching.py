"""Comparing hands all against all, knuckle by knuckle: Tables 8 and 9 of the knuckle paper."""

from statistics import fmean
from typing import Any

import numpy as np

from knuckleflow.anatomy import KNUCKLES, PAPER_WORDS, Array
from knuckleflow.metrics.verification import eer_and_auc

# Every pair's distance is kept, for an exact EER. At this many images that is 200 million pairs.
MAX_IMAGES = 20_000
_BLOCK = 512


def _pair_distances(features: Array, people: Array, sides: Array) -> tuple[Array, Array]:
    """Genuine and impostor cosine distances, averaged over the knuckles that both of (n, knuckles, length) have."""
    present = np.isfinite(features[..., 0]).astype(np.float32)
    unit = np.nan_to_num(features / np.linalg.norm(features, axis=2, keepdims=True).clip(min=1e-12), copy=False)
    unit = unit.reshape(len(unit), -1)
    genuine, impostor = [], []
    for start in range(0, len(unit), _BLOCK):
        block, rest = slice(start, start + _BLOCK), slice(start, None)
        shared = present[block] @ present[rest].T
        distances = 1 - unit[block] @ unit[rest].T / shared.clip(min=1)
        compared = np.triu(shared > 0, k=1)
        same_person = people[block, None] == people[rest]
        # A person's left hand against their right is neither genuine nor impostor.
        genuine.append(distances[compared & same_person & (sides[block, None] == sides[rest])])
        impostor.append(distances[compared & ~same_person])
    return np.concatenate(genuine), np.concatenate(impostor)


def _figures(features: Array, people: Array, sides: Array) -> dict[str, Any]:
    genuine, impostor = _pair_distances(features, people, sides)
    eer, auc = eer_and_auc(genuine, impostor) if len(genuine) and len(impostor) else (None, None)
    fta = float(np.isnan(features[..., 0]).all(axis=1).mean())
    return {"eer": eer, "auc": auc, "fta": fta, "genuine": len(genuine), "impostor": len(impostor)}


def _mean(rows: list[dict[str, Any]]) -> dict[str, Any]:
    """Average the rates and add the counts. A rate that one row lacks is unknown for them all."""
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    return {
        name: None if None in values else sum(values) if name in ("genuine", "impostor") else fmean(values)
        for name, values in columns.items()
    }


def matching_metrics(features: Array, subjects: Array, sides: Array) -> list[dict[str, Any]]:
    """One row per region for features (n, 12, length), where NaN is a knuckle that wasn't found.

    A joint is the mean over its fingers, and `hand` the mean over joints. `fused` has one distance per pair of hands.
    """
    who = np.unique(subjects, return_inverse=True)[1], np.unique(sides, return_inverse=True)[1]
    regions = {
        joint: _mean([_figures(features[:, [k]], *who) for k, (_, name) in enumerate(KNUCKLES) if name == joint])
        for joint in PAPER_WORDS
    }
    regions |= {"hand": _mean(list(regions.values())), "fused": _figures(features, *who)}
    return [{"region": region, "images": len(features), **figures} for region, figures in regions.items()]
