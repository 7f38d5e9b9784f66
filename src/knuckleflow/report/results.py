"""A run's results, as they are written into its folder."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq

from knuckleflow.store.atomic import replacing

Rows = list[dict[str, Any]]


def _schema(*groups: tuple[pa.DataType, str]) -> pa.Schema:
    return pa.schema([(name, kind) for kind, names in groups for name in names.split()])


_MATCHED = "dataset train handedness detector matcher protocol gallery"
_RATES = "eer auc fta fnmr_100 fnmr_1000 fnmr_10000"
_LOCATED = "suitable mean_iou fbb hbb qbb"


def _ends(metrics: str) -> tuple[pa.DataType, str]:
    return pa.float64(), " ".join(f"{name}_low {name}_high" for name in metrics.split())


_SCHEMAS = {
    "stages": _schema(
        (pa.string(), "stage state"),
        (pa.float64(), "seconds"),
        (pa.int64(), "images_computed forced"),
        (pa.string(), "why error traceback log output identity"),
        (pa.list_(pa.string()), "uses"),
    ),
    "localisation": _schema(
        (pa.string(), "train test handedness detector joint"),
        (pa.int64(), "n"),
        (pa.float64(), _LOCATED),
        (pa.int64(), "images"),
        (pa.bool_(), "train_model_labelled test_model_labelled"),
        (pa.float64(), "ap ap50 ap75"),
        _ends(_LOCATED),
    ),
    "localisation_groups": _schema(
        (pa.string(), "train test handedness detector by value"),
        (pa.int64(), "n images subjects"),
        (pa.float64(), _LOCATED),
        (pa.bool_(), "train_model_labelled test_model_labelled"),
        _ends(_LOCATED),
    ),
    "contrasts": _schema(
        (pa.string(), "kind dataset train handedness detector matcher protocol against part metric verdict"),
        (pa.float64(), "value other low high"),
        (pa.int64(), "shared_images subjects"),
    ),
    "matching": _schema(
        (pa.string(), f"{_MATCHED} region"),
        (pa.float64(), f"{_RATES} rank1 cllr min_cllr"),
        (pa.int64(), "images subjects genuine impostor"),
        (pa.bool_(), "train_model_labelled"),
        _ends(f"{_RATES} rank1 cllr"),
        (pa.list_(pa.float64()), "cmc"),
        (pa.list_(pa.list_(pa.float64())), "det tippett"),
    ),
    "breakdowns": _schema(
        (pa.string(), f"{_MATCHED} by value region"),
        (pa.float64(), _RATES),
        (pa.int64(), "images subjects genuine impostor"),
    ),
    "identification": _schema(
        (pa.string(), "dataset protocol gallery descriptor"),
        (pa.int64(), "grid grid_columns"),
        (pa.string(), "method distance"),
        (pa.int64(), "neighbours length images probes"),
        (pa.float64(), "accuracy accuracy_sd rank1 eer accuracy_with_query"),
        (pa.list_(pa.float64()), "cmc c gamma"),
    ),
    "left_out": _schema((pa.string(), "dataset image reason")),
    "changes": _schema(
        (pa.string(), "dataset train handedness detector matcher protocol descriptor part metric baseline verdict"),
        (pa.int64(), "grid grid_columns"),
        (pa.float64(), "before after low high on_new_images"),
        (pa.int64(), "shared_images subjects new_images removed_images"),
    ),
}
_SCHEMAS["robustness"] = _SCHEMAS["localisation"].insert(4, pa.field("copy", pa.string()))


def schema_of(table: str) -> pa.Schema:
    """The columns of one of a run's tables."""
    return _SCHEMAS[table]


def write_rows(folder: Path, table: str, rows: Rows) -> None:
    """Write one of a run's tables."""
    with replacing(folder / f"{table}.parquet") as temporary:
        pq.write_table(pa.Table.from_pylist(rows, _SCHEMAS[table]), temporary)


def read_rows(folder: Path, table: str) -> Rows:
    """Read one of a run's tables."""
    rows: Rows = pq.ParquetFile(folder / f"{table}.parquet").read().to_pylist()
    return rows


@dataclass(frozen=True)
class Results:
    """The rows of each of a run's tables. Rates are fractions."""

    stages: Rows = field(default_factory=list)
    localisation: Rows = field(default_factory=list)
    matching: Rows = field(default_factory=list)
    identification: Rows = field(default_factory=list)
    left_out: Rows = field(default_factory=list)
    changes: Rows = field(default_factory=list)
    robustness: Rows = field(default_factory=list)
    breakdowns: Rows = field(default_factory=list)
    localisation_groups: Rows = field(default_factory=list)
    contrasts: Rows = field(default_factory=list)

    @property
    def missing(self) -> Rows:
        """The stages that failed or were blocked."""
        return [row for row in self.stages if row["state"] in ("failed", "blocked")]

    @property
    def skipped(self) -> Rows:
        """The stages that are out of date, and weren't chosen to run."""
        return [row for row in self.stages if row["state"] == "skipped"]

    def write(self, folder: Path) -> None:
        """Write one Parquet file per table."""
        for table in fields(self):
            write_rows(folder, table.name, getattr(self, table.name))

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Read a run's folder."""
        return cls(*(read_rows(folder, table.name) for table in fields(cls)))
