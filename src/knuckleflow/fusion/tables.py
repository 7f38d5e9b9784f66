"""Fusing whole tables of boxes."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from knuckleflow.anatomy import KNUCKLES
from knuckleflow.boxes import SCHEMA, box_table, corners_of, knuckles_of, validated
from knuckleflow.errors import InputError, unknown
from knuckleflow.fusion.wbf import CONFIDENCES, weighted_box_fusion
from knuckleflow.study.settings import FusionSettings


def fuse(members: Mapping[str, pa.Table], settings: FusionSettings | None = None) -> pa.Table:
    """Fuse the boxes of named detectors, over any number of images. A member of weight 0 takes no part."""
    settings = settings or FusionSettings()
    for name in settings.weights.keys() - members.keys():
        raise InputError(unknown("member", name, members))
    names = [name for name in members if settings.weights.get(name, 1)]
    if not names:
        raise InputError("fusion needs a member with a weight above 0")
    tables = [validated(members[name], name) for name in names]
    table = pa.concat_tables(tables)
    images = table["image"].dictionary_encode().combine_chunks()
    groups = np.asarray(images.indices) * len(KNUCKLES) + knuckles_of(table)
    corners, scores = corners_of(table), table["score"].to_numpy()
    owners = np.repeat(np.arange(len(tables), dtype=np.int16), [len(each) for each in tables])
    kept = (scores >= settings.skip) & (scores > 0) & (corners[:, 2] > corners[:, 0]) & (corners[:, 3] > corners[:, 1])
    if not kept.any():
        return SCHEMA.empty_table()
    if not kept.all():
        groups, corners, scores, owners = groups[kept], np.asfortranarray(corners[kept]), scores[kept], owners[kept]
    boxes = (groups, corners, scores, owners, np.array([settings.weights.get(name, 1.0) for name in names]))
    if settings.method == "wbf":
        groups, corners, scores = weighted_box_fusion(*boxes, settings.iou, CONFIDENCES.index(settings.confidence))
    else:
        from knuckleflow.fusion.suppression import suppress

        groups, corners, scores = suppress(*boxes, settings.iou, settings.method)
    return box_table(images.dictionary.take(groups // len(KNUCKLES)), groups % len(KNUCKLES), corners, scores)
