"""From 1600x1200 JPEGs to tables: `knuckleflow run` beside the plain script, each as one command on all the cores."""

import argparse
from typing import NamedTuple

from knuckleflow.descriptors.network import DenseNet201
from knuckleflow.pretrained import weights_file
from knuckleflow.report.results import Results

from material import PAPERS, Material
from measure import KNUCKLEFLOW, hardware, measure
from peer import Answer, plain_answer


class Job(NamedTuple):
    detectors: tuple[str, ...]
    scored: str
    matcher: str
    decoding: str


PAPERS_JOB, OUR_JOB = Job(PAPERS, "wbf", "densenet201", "plain"), Job(("heatmap",), "heatmap", "crease", "anatomy")


def answer(material: Material, job: Job, *options: str, server: str = "") -> Answer:
    """The store is new. Unless they are given, the run starts its own server and workers."""
    keys = {"matching": [{"datasets": ["hands"], "matchers": [job.matcher]}], "decoding": job.decoding}
    (study, store), detector = material.study(job.scored, material.photographs(), job.detectors, **keys), job.scored
    only = [f"--only={kind}/*/*/{detector}/*" for kind in ("evaluate", "match")]
    cost = measure(
        KNUCKLEFLOW, "run", study, "--store", store, *only, *options, environment={"PREFECT_API_URL": server}
    )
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
    images = material.indexed(material.photographs())
    print(f"{len(images)} images; {hardware()}")
    print("plain script:", peer := plain_answer(material, images, weights_file(DenseNet201.backbone)), flush=True)
    for job in (PAPERS_JOB, OUR_JOB):
        print(f"{job.scored} and {job.matcher}:", answer(material, job).against(peer), flush=True)


if __name__ == "__main__":
    main()
