"""Running the plain script on a dataset, and setting a result beside its own."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from knuckleflow.boxes import mirror
from knuckleflow.datasets.selection import Selection

from material import PAPERS, Material
from measure import Measured, measure


@dataclass(frozen=True)
class Answer:
    cost: Measured
    mean_iou: float
    eer: float

    def __str__(self) -> str:
        return f"{self.cost}; mean IoU {self.mean_iou:.4f}, EER {100 * self.eer:.2f}%"

    @classmethod
    def printed(cls, cost: Measured) -> "Answer":
        return cls(cost, **json.loads(cost.output.splitlines()[-1]))

    def against(self, peer: "Answer") -> str:
        return f"{self}; {peer.cost.seconds / self.cost.seconds:.2f}x the plain script"


def plain_answer(material: Material, images: Selection, densenet: Path) -> Answer:
    """It is handed the list of files and their labels, which knuckleflow must read for itself."""
    left, truth = images.column("side") == "left", images.truth()
    truth[left] = mirror(truth[left], images.column("width")[left, None])
    paths, listed = [str(photo.path) for photo in images.photos()], material.work / "list.npz"
    np.savez(listed, paths=paths, left=left, truth=truth, subjects=images.owners())
    script = Path(__file__).with_name("plain.py")
    return Answer.printed(measure(sys.executable, script, listed, densenet, *map(material.model, PAPERS)))
