"""Scoring hands as a run does."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from knuckleflow.metrics.localisation import image_totals, pooled
from knuckleflow.nights.evidence import TotalsEvidence
from knuckleflow.tasks.localisation import part_figures


def score(truth, found, **options):
    """Each joint's figures, and those of `all`."""
    totals = pooled(pa.table(image_totals(truth, found, **options)))
    return part_figures(TotalsEvidence(totals, Path()), np.arange(len(truth)))
