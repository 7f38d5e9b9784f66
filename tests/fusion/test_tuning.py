import numpy as np

from knuckleflow.boxes import box_table
from knuckleflow.fusion.tuning import tune
from knuckleflow.study.settings import FusionSettings


def tuned(**errors):
    rng, images = np.random.default_rng(0), [str(image) for image in range(20)]
    truth = np.tile(200 * np.arange(12.0)[:, None] + [0, 0, 100, 100], (len(images), 1, 1))
    members = {
        name: box_table(
            np.repeat(images, 12).tolist(),
            np.tile(range(12), 20),
            truth + rng.normal(0, error, truth.shape),
            np.full(240, 0.8),
        )
        for name, error in errors.items()
    }
    return tune(members, images, truth, FusionSettings(), "plain")


def test_a_careless_member_loses_its_weight():
    settings, before, after = tuned(careful=2, also=2, careless=12)
    assert (settings.weights["careless"], after > before + 0.03) == (0, True)


def test_equal_members_are_left_as_they_are():
    settings, before, after = tuned(one=3, other=3)
    assert (settings.weights, settings.iou, after) == ({"one": 1, "other": 1}, 0.55, before)
