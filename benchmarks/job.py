"""From 1600x1200 JPEGs to tables: `knuckleflow run` beside the plain script, each as one command on all the cores."""

import argparse
from pathlib import Path

from knuckleflow.descriptors.network import DenseNet201
from knuckleflow.pretrained import weights_file
from knuckleflow.report.results import Results

from material import PAPERS, Material
from measure import KNUCKLEFLOW, hardware, measure
from peer import Answer, plain_answer


def answer(study: Path, store: Path, detector: str) -> Answer:
    """The store is new, and the run starts its own server and workers."""
    only = [f"--only={kind}/*/*/{detector}/*" for kind in ("evaluate", "match")]
    cost = measure(KNUCKLEFLOW, "run", study, "--store", store, *only, environment={"PREFECT_API_URL": ""})
    results = Results.read(store / "runs" / study.stem / "latest")
    joints = [row for row in results.localisation if row["detector"] == detector]
    (hand,) = (row for row in results.matching if row["region"] == "hand")
    print(
        "  task seconds:", ", ".join(f"{row['stage']} {row['seconds']:.1f}" for row in results.stages if row["seconds"])
    )
    return Answer(
        cost, sum(row["mean_iou"] * row["n"] for row in joints) / sum(row["n"] for row in joints), hand["eer"]
    )


def main() -> None:
    material, _ = Material.parse(argparse.ArgumentParser(description=__doc__))
    images = material.indexed(dataset := material.photographs())
    print(f"{len(images)} images; {hardware()}")
    print("plain script:", peer := plain_answer(material, images, weights_file(DenseNet201.backbone)), flush=True)
    for name, detectors, scored, matcher, decoding in (
        ("papers", PAPERS, "wbf", "densenet201", "plain"),
        ("ours", ("heatmap",), "heatmap", "crease", "anatomy"),
    ):
        matching = [{"datasets": ["hands"], "matchers": [matcher]}]
        study, store = material.study(name, dataset, detectors, matching=matching, decoding=decoding)
        print(f"{scored} and {matcher}:", answer(study, store, scored).against(peer), flush=True)


if __name__ == "__main__":
    main()
