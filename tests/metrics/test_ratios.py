import numpy as np
import pytest
from lir.algorithms.bayeserror import elub
from lir.data.models import LLRData
from lir.metrics import cllr, cllr_min

from knuckleflow.metrics import ratios


@pytest.mark.parametrize(("apart", "spread", "count"), [(0.5, 1, 40), (1.5, 1, 300), (3, 2, 100), (2, 0.3, 30)])
def test_costs_and_bounds_agree_with_lir(apart, spread, count):
    rng = np.random.default_rng(count)
    drawn = [rng.normal(mean, spread, size).clip(-7, 7) for mean, size in ((apart, count), (-apart, 9 * count))]
    steps, labels = [ratios.steps(each) for each in drawn], np.repeat([1, 0], [count, 9 * count])
    counts = [np.bincount(each, minlength=len(ratios.LOG_RATIOS)) for each in steps]
    peer = LLRData(features=ratios.LOG_RATIOS[np.concatenate(steps)], labels=labels)
    assert ratios.cllr(*counts) == pytest.approx(cllr(peer))
    assert ratios.min_cllr(*counts) == pytest.approx(cllr_min(peer), abs=1e-9)
    assert ratios.empirical_bounds(*drawn) == pytest.approx(elub(np.concatenate(drawn), labels), abs=0.011)
