"""COCO's average precision, from faster-coco-eval, which is its own evaluator in C++."""

import numpy as np

from knuckleflow.anatomy import JOINTS, KNUCKLES, Array

MOST_IMAGES = 5000  # as many as COCO's validation set. The evaluator takes about 2 ms for each.
METRICS = ("ap", "ap50", "ap75")


def average_precisions(truth: Array, found: Array, scores: Array) -> dict[str, dict[str, float | None]]:
    """By joint, the mean over its labelled classes, for hands (n, 12, 4). An unlabelled knuckle's box doesn't count."""
    from faster_coco_eval import COCO, COCOeval_faster

    labelled, sets = np.isfinite(truth[:MOST_IMAGES, :, 0]), []
    for hands in (truth[:MOST_IMAGES], found[:MOST_IMAGES]):
        images, knuckles = np.nonzero(labelled & np.isfinite(hands[..., 0]))
        boxes = hands[images, knuckles] - np.pad(hands[images, knuckles, :2], [(0, 0), (2, 0)])
        rows = zip(images.tolist(), knuckles.tolist(), boxes.tolist(), scores[images, knuckles].tolist(), strict=True)
        sets.append(COCO())
        sets[-1].dataset = {
            "images": [{"id": image} for image in range(len(hands))],
            "categories": [{"id": knuckle} for knuckle in range(len(KNUCKLES))],
            "annotations": [
                {"id": number, "image_id": image, "category_id": knuckle, "bbox": box, "score": score}
                | {"area": box[2] * box[3], "iscrowd": 0}
                for number, (image, knuckle, box, score) in enumerate(rows, start=1)
            ],
        }
        sets[-1].createIndex()
    evaluator = COCOeval_faster(*sets, "bbox")
    evaluator.params.areaRng, evaluator.params.maxDets = [[0, np.inf]], [100]
    evaluator.evaluate()
    evaluator.accumulate()
    precision = np.ma.masked_less(evaluator.eval["precision"][..., 0, 0], 0)  # (IoU from 0.5 to 0.95, recall, class)
    figures = {}
    for number, joint in enumerate(JOINTS):
        own = precision[..., number :: len(JOINTS)]
        means = (float(part.mean()) if part.count() else None for part in (own, own[0], own[5]))
        figures[joint] = dict(zip(METRICS, means, strict=True))
    return figures
