"""Whether an image's boxes can be used. It goes by the hand that they make, since scores alone mislead."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from knuckleflow.anatomy import KNUCKLES, Array
from knuckleflow.boxes import answers, ranked
from knuckleflow.hands.decoding import APART, CHUNK, DEPTH, possible
from knuckleflow.hands.pose import TEMPLATES, fit_pose, points, sides

_MISSHAPEN = 0.35  # root mean square distance from the typical hand, in hand lengths. Real ones reach about 0.3.
_OTHER_HAND = 4  # knuckles
_SURE = 0.5
DOUBTS_OF_WHOSE = _TWO_HANDS, _OTHER_SIDE = "more than one hand", "the side disagrees with the metadata"
SCHEMA = pa.schema(
    [*((name, pa.string()) for name in ("image", "verdict", "reason", "side", "given_side")), ("knuckles", pa.int8())]
)


def plausible(hands: Array) -> Array:
    """Whether hands (n, 12, 4) are possible, and not far from the typical one."""
    places = points(hands)
    errors = np.nansum(abs(fit_pose(places).upright(places) - TEMPLATES[0]) ** 2, axis=1)
    return np.asarray((np.sqrt(errors / np.isfinite(places).sum(axis=1).clip(min=1)) <= _MISSHAPEN) & possible(hands))


def verdicts(candidates: pa.Table, chosen: pa.Table, images: Sequence[str], given: Sequence[str | None]) -> pa.Table:
    """For each image: accept, review or reject, the first reason that holds, and the side that its knuckles give.

    `chosen` are the decoded `candidates`, and `given` is each image's side according to its metadata.
    """
    return judge(*ranked(candidates, pa.array(images, pa.string()), DEPTH), answers(chosen, images), images, given)


def judge(boxes: Array, scores: Array, hands: Array, images: Sequence[str], given: Sequence[str | None]) -> pa.Table:
    """The `verdicts` of `ranked` candidates and the hands that were chosen from them."""
    chunks = (slice(start, start + CHUNK) for start in range(0, len(images), CHUNK))
    judged = (_judge(boxes[some], scores[some], hands[some], images[some], given[some]) for some in chunks)
    return pa.concat_tables([SCHEMA.empty_table(), *judged])


def _judge(boxes: Array, scores: Array, hands: Array, images: Sequence[str], given: Sequence[str | None]) -> pa.Table:
    stated = np.array(given, dtype=object)
    pose, side, count = fit_pose(points(hands)), sides(hands), np.isfinite(hands[..., 0]).sum(axis=1)
    apart = abs(pose.upright(points(boxes).reshape(len(images), -1)).reshape(scores.shape)) > APART
    reasons = {
        ("reject", "no hand"): count == 0,
        ("reject", "impossible anatomy"): ~plausible(hands),
        ("review", _TWO_HANDS): (apart & (scores >= _SURE)).any(axis=2).sum(axis=1) >= _OTHER_HAND,
        ("review", _OTHER_SIDE): side.astype(bool) & stated.astype(bool) & (side != stated),
        ("review", "its best boxes were no possible hand"): ~possible(boxes[:, :, 0]),
        ("review", "knuckles are missing"): count < len(KNUCKLES),
        ("review", "low scores"): scores[:, :, 0].mean(axis=1) < _SURE,
        ("accept", None): np.ones(len(images), bool),
    }
    first = np.argmax(list(reasons.values()), axis=0)
    verdict, reason = (pa.array(words, pa.string()).take(first) for words in zip(*reasons, strict=True))
    return pa.table([images, verdict, reason, side, stated, count], schema=SCHEMA)
