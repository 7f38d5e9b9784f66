import numpy as np
import pytest
import torch
from skimage.transform import radon

from knuckleflow.descriptors import projections
from knuckleflow.descriptors.elp import elp, elp_codes
from knuckleflow.descriptors.lbp import lbp
from knuckleflow.descriptors.radon import by_amplitude, radon_matrix
from knuckleflow.descriptors.upright import upright_elp
from knuckleflow.distances import cosine
from knuckleflow.errors import InputError

import literal_elp

DEVICES = [None, "cpu", *(["cuda"] if torch.cuda.is_available() else [])]


def pictures(seed, dtype=np.uint8, shape=(14, 15), top=None):
    rng, top = np.random.default_rng(seed), top or np.iinfo(dtype).max
    rows, columns = np.indices(shape)
    kinds = {
        "noise": rng.uniform(0, top, shape),
        "faint": top * (0.5 + rng.normal(0, 0.0002 + 0.00062 * columns)),  # The threshold lies among its windows.
        "skin": top * (0.6 + rng.normal(0, 0.04, shape)),
        "bright": top * rng.uniform(0.9, 1.5, shape),
        "black and white": top * rng.integers(0, 2, shape),
        "specks": top * (rng.random(shape) < 0.03),
        "stripes": top * (columns % 3 == 0),
        "symmetric": top * ((rows + columns) % 4 == 0),
        "half flat": np.where(columns < 11, top, rng.uniform(0, top, shape)),
        "black": np.zeros(shape),
        "saturated": np.full(shape, top),
    }
    return {kind: pixels.clip(0, top).astype(dtype) for kind, pixels in kinds.items()}


@pytest.mark.parametrize(
    ("dtype", "settings"),
    [
        (np.uint8, {}),
        (np.uint16, {}),
        (np.uint8, {"window": 8, "stride": 2}),
        (np.uint8, {"window": 9, "homogeneity": 1, "adjuncts": (45, 90, 125)}),
        (np.uint8, {"window": 11, "homogeneity": 0.65, "adjuncts": (10,)}),
        (np.uint8, {"window": 12}),
        (np.uint8, {"window": 11, "anchor": "gradient"}),
        (np.uint16, {"anchor": "gradient", "bits": 12, "stride": 2}),
    ],
)
def test_the_codes_are_exactly_the_literal_ones(dtype, settings, monkeypatch):
    monkeypatch.setattr(projections, "_CHUNK", 13)
    top = 2 ** settings["bits"] - 1 if "bits" in settings else None
    for kind, image in pictures(len(settings), dtype, top=top).items():
        expected = literal_elp.image_codes(image, **settings)
        for device in DEVICES:
            with torch.autocast(device or "cpu", torch.bfloat16):
                np.testing.assert_array_equal(
                    elp_codes(image, device=device, **settings), expected, f"{kind} on {device}"
                )


def test_the_faint_picture_has_windows_on_both_sides_of_the_threshold():
    assert 0.1 < (elp_codes(pictures(0)["faint"]) < 0).mean() < 0.9


@pytest.mark.parametrize("side", [8, 9, 10, 11])
def test_skipping_light_bins_never_changes_an_anchor(side):
    rng = np.random.default_rng(side)
    spreads = np.geomspace(0.1, 300, 20_000)[:, None]
    pixels = (
        (rng.uniform(0, 255, spreads.shape) + spreads * rng.normal(size=(len(spreads), side**2))).clip(0, 255).round()
    )
    expected = (pixels @ radon_matrix(side, pixels.dtype)).argmax(axis=1) // side
    np.testing.assert_array_equal(by_amplitude(pixels.astype(np.float32), side, None), expected)


@pytest.mark.parametrize("merged", [False, True])
def test_the_histograms_are_the_literal_ones(merged):
    image = pictures(1, shape=(25, 38))["noise"]
    image[:12, :12] = 7
    np.testing.assert_allclose(
        elp(image, merged=merged, grid=(2, 3)), literal_elp.descriptor(image, (2, 3), merged), 1e-6
    )


def test_the_projections_are_close_to_scikit_images():
    rows, columns = np.indices((11, 11))
    blob = 200 * np.exp(-((rows - 4) ** 2 + (columns - 6.5) ** 2) / 3) * (np.hypot(rows - 5, columns - 5) <= 5)
    ours = (blob.ravel() @ radon_matrix(11, blob.dtype)).reshape(180, 11).T / 2048
    np.testing.assert_allclose(ours, radon(blob, np.arange(180)), atol=0.08 * ours.max())  # Ours are a little smoother.


def test_the_lengths_are_those_of_table_ii():
    image = pictures(0, shape=(112, 84))["skin"]
    found = [
        [
            len(lbp(image, grid=n)),
            len(lbp(image, points=24, radius=3, grid=n)),
            len(elp(image, merged=True, grid=n)),
            len(elp(image, grid=n)),
        ]
        for n in (1, 2, 3)
    ]
    assert found == [[10, 26, 256, 1024], [40, 104, 1024, 4096], [90, 234, 2304, 9216]]


def test_lbp_codes_each_sub_image_alone():
    image = np.full((6, 13), 9, np.uint8)
    image[:, 6:] = 200
    # Beyond its edge a sub-image is black, so 4 corners have 3 neighbours as bright, 16 edges 5, and the inside all 8.
    expected = np.bincount([3, 5, 8], [4, 16, 16], minlength=10) / 36
    np.testing.assert_allclose(lbp(image, grid="1x2", points=8, radius=1).reshape(2, 10), [expected] * 2, 1e-6)


def test_upright_elp_is_the_mean_of_six_cosines_whatever_the_lighting():
    first, second = (pictures(seed, shape=(40, 44))["noise"] // 2 for seed in (0, 1))

    def distance(**settings):
        return cosine([upright_elp(first, **settings)], [upright_elp(second, **settings)]).item()

    six = [distance(windows=[window], grids=[grid]) for window in (10, 14, 20) for grid in (3, 6)]
    assert distance() == pytest.approx(np.mean(six), abs=1e-5)
    np.testing.assert_array_equal(upright_elp(first * 2), upright_elp(first))
    np.testing.assert_array_equal(upright_elp(first.astype(np.uint16) * 256), upright_elp(first))


def test_an_image_without_texture_has_a_defined_result():
    flat = np.full((40, 40), 255, np.uint8)
    assert not elp(flat).any()
    assert set(np.flatnonzero(upright_elp(flat)) % 256) == {0}


@pytest.mark.parametrize(
    ("image", "settings", "message"),
    [
        (np.zeros((29, 40), np.uint8), {}, "40 wide and 29 high.*at least 30 and 30"),
        (np.zeros((0, 0), np.uint8), {"grid": 1}, "at least 10 and 10"),
        (np.zeros((40, 40)), {}, "uint8 or uint16, and these are float64"),
        (np.zeros((40, 40, 4), np.uint8), {}, r"this one is \(40, 40, 4\)"),
        (np.full((40, 40), 5000, np.uint16), {"bits": 12}, "a pixel of 5000"),
        (np.zeros((40, 40), np.uint8), {"bits": 12}, "the image has 8"),
        (np.zeros((40, 40), np.uint8), {"windw": 9}, "did you mean 'window'"),
        (np.zeros((40, 40), np.uint8), {"grid": 0}, "greater than or equal to 1"),
    ],
)
def test_bad_input_is_named(image, settings, message):
    with pytest.raises(InputError, match=message):
        elp(image, **settings)
