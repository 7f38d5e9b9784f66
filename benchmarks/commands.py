"""The time and memory of each command but `run`, on the studies that job.py and nights.py have left."""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pyarrow.parquet as pq

from knuckleflow.boxes import SCHEMA
from knuckleflow.study.loading import load_study

from material import Material
from measure import KNUCKLEFLOW, hardware, measure

MOST_READ = 1000  # Commands that read every image are left out on larger datasets.


def commands(path: Path, store: Path, scratch: Path) -> Iterator[tuple[str, list[object]]]:
    study, latest = load_study(path), store / "runs" / path.stem / "latest"
    folder, model, kept = study.datasets["hands"].images, study.detectors[0].model, ["--store", store]
    photos = sorted(
        pq.read_table(latest / "verdicts.parquet", filters=[("verdict", "=", "accept")])["image"].to_pylist()
    )
    pq.write_table(pq.read_table(latest / "predictions.parquet", columns=SCHEMA.names), scratch / "a.parquet")
    (scratch / "b.parquet").hardlink_to(scratch / "a.parquet")
    yield from ((name, [name, path, *kept]) for name in ("plan", "check"))
    yield from ((name, [name, *kept]) for name in ("status", "verify", "gc"))
    yield "init", ["init", folder.parent, "--model", model, *kept]
    yield "fuse", ["fuse", "a.parquet", "b.parquet", "-o", "fused.parquet"]
    for what in ("tables", "predictions", *["figures", "crops"] * bool(study.matching)):
        yield f"export {what}", ["export", what, "-o", what, *kept]
    if len(photos) < MOST_READ:
        yield "predict, one image", ["predict", model, folder / photos[0], "-o", "one"]
        yield "predict, all", ["predict", model, folder, "-o", "all"]
    if study.matching:
        yield "compare", ["compare", folder / photos[0], folder / photos[1], *kept]
        yield "search", ["search", folder / photos[0], *kept]


def main() -> None:
    material, _ = Material.parse(argparse.ArgumentParser(description=__doc__))
    print(f"{hardware()}\n--help: {measure(KNUCKLEFLOW, '--help').seconds:.2f} s")
    for path in sorted(material.data.parent.glob("studies/*.yaml")) if material.data else ():
        with tempfile.TemporaryDirectory() as store:
            first, again = (measure(KNUCKLEFLOW, "plan", path, "--store", store).seconds for _ in range(2))
        print(f"plan {path.name}: {first:.1f} s in a new store, then {again:.1f} s")
    for path in (*material.work.glob("heatmap.yaml"), *sorted(material.work.glob("nights-*.yaml"))):
        with tempfile.TemporaryDirectory() as scratch:
            for name, line in commands(path, material.work / "stores" / path.stem, Path(scratch)):
                print(f"{path.stem}: {name}: {measure(KNUCKLEFLOW, *line, folder=Path(scratch))}", flush=True)


if __name__ == "__main__":
    main()
