"""The GPU tests and benchmarks on drawn hands, with the library alone: no Prefect, Dask or network.

Its networks start from random weights, so it judges speed and agreement, and not accuracy. It runs on a CPU too.
"""

import argparse
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import timm
import torch
from safetensors.torch import load_file, save_file

from knuckleflow.anatomy import KNUCKLES
from knuckleflow.boxes import box_table, iou
from knuckleflow.datasets.selection import Selection
from knuckleflow.descriptors.batches import describe_hands
from knuckleflow.descriptors.network import DenseNet201, network_describer
from knuckleflow.detectors.inference import predict, ready_model
from knuckleflow.fusion.tables import fuse
from knuckleflow.hands.decoding import decoded
from knuckleflow.hardware import fastest_precision
from knuckleflow.matching.evaluation import evaluate
from knuckleflow.matching.templates import InMemory
from knuckleflow.pretrained import Normalise

import training
from material import PAPERS, Material
from measure import hardware, measure, timed
from peer import Answer, plain_answer

WEIGHTS, STEPS = "random-densenet.safetensors", 300


def boxes(model: Path, images: Selection) -> pa.Table:
    found = list(predict(ready_model(model), images.photos()))
    hashes = np.repeat(images.hashes(), [len(each.scores) for each in found]).tolist()
    return box_table(hashes, *map(np.concatenate, zip(*found, strict=True)))


def job(material: Material, images: Selection) -> dict[str, float]:
    """What the plain script computes."""
    hands, _ = decoded(fuse({name: boxes(material.model(name), images) for name in PAPERS}), images.hashes(), "plain")
    descriptor, network = DenseNet201(size=96), timm.create_model(DenseNet201.backbone, num_classes=0)
    network.load_state_dict(load_file(material.work / WEIGHTS))
    describe = network_describer(torch.nn.Sequential(Normalise(network), network), descriptor.size, fastest_precision())
    features = np.zeros((len(images), len(KNUCKLES), descriptor.length), np.float32)
    for own, found in zip(features, describe_hands(describe, descriptor, images.photos(), hands), strict=True):
        for knuckle, values in found.items():
            own[knuckle] = values
    rows = evaluate([InMemory.of(features, descriptor.distance)], images.roster(None), intervals=False).rows
    (eer,) = (row["eer"] for row in rows if row["region"] == "hand")
    return {"mean_iou": float(iou(images.truth(), hands).mean()), "eer": eer}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--job", action="store_true", help="run only knuckleflow's side of the whole job")
    material, given = Material.parse(parser, work=Path("knuckleflow-bench/gpu"), images=2048, steps=STEPS)
    material = replace(material, pretrained=False)
    images = material.indexed(material.photographs())
    if given.job:
        return print(json.dumps(job(material, images)))
    print(hardware(), flush=True)
    tests = subprocess.run([sys.executable, "-m", "pytest", "-q", "tests/device"], cwd=Path(__file__).parents[1])
    training.compare(material, steps=min(material.steps or STEPS, 30))

    torch.manual_seed(0)
    save_file(timm.create_model(DenseNet201.backbone, num_classes=0).state_dict(), material.work / WEIGHTS)
    print("plain script:", peer := plain_answer(material, images, material.work / WEIGHTS), flush=True)
    ours = Answer.printed(measure(sys.executable, __file__, *sys.argv[1:], "--job"))
    print("wbf and densenet201:", ours.against(peer), flush=True)

    model = ready_model(replace(material, steps=5 * given.steps).model("heatmap"))
    photos = images.photos()
    if np.mean([len(each.scores) > 0 for each in predict(model, photos[:256])]) < 0.9:  # This also warms it.
        print("heatmap: not timed, since it finds too few hands to take its second pass; raise --steps")
    else:
        print(f"heatmap: {len(photos) / timed(lambda: list(predict(model, photos))):,.0f} images a second")
    sys.exit(tests.returncode)


if __name__ == "__main__":
    main()
