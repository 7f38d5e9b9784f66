"""The GPU's way with JPEGs against the CPU's. Without a GPU, the same code runs on torch's CPU device."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter

from knuckleflow import device_images, hardware
from knuckleflow.descriptors.batches import describe_hands
from knuckleflow.descriptors.crops import device_crops, knuckle_crops
from knuckleflow.descriptors.network import DenseNet201, network_describer
from knuckleflow.detectors.views import Picture, read_pictures, squares
from knuckleflow.hands.pose import TEMPLATES, Pose
from knuckleflow.images import Photo
from knuckleflow.study.recipes import detector_settings

CENTRES = (320 + 240j) + 200 * np.exp(0.5j) * TEMPLATES[0]
HAND = np.column_stack([CENTRES.real, CENTRES.imag] * 2) + np.array([-31.3, -24.6, 30.2, 25.1])


@pytest.fixture(autouse=True)
def on_device(monkeypatch):
    monkeypatch.setattr(hardware, "decodes_on_device", lambda: True)


def photo(path, orientation=1, mode="RGB", size=(640, 480), mirrored=False):
    """Blotches, which a shift of half a pixel changes by more than the tests allow."""
    blotches = np.random.default_rng(list(path.name.encode())).integers(0, 2, (size[1] // 12, size[0] // 12, 3)) * 255
    image = Image.fromarray(blotches.astype(np.uint8)).resize(size).filter(ImageFilter.GaussianBlur(2)).convert(mode)
    (exif := Image.Exif())[0x0112] = orientation
    image.save(path, exif=exif, quality=97, subsampling=0)
    return Photo(path, mirrored=mirrored)


def difference(first, second):
    first, second = (each.cpu().numpy() if isinstance(each, torch.Tensor) else each for each in (first, second))
    assert first.shape == second.shape
    return abs(first.astype(float) - second).mean()


def test_a_mixed_batch_is_decoded_upright_and_in_order(tmp_path, monkeypatch):
    monkeypatch.setattr(device_images, "_MOST_PIXELS", 2 * 640 * 480)
    photos = [
        photo(tmp_path / f"{turn}{flip}.jpg", turn, mirrored=flip) for flip in (False, True) for turn in range(10)
    ]
    photos += [photo(tmp_path / f"{number}.jpg", mode="L") for number in range(3)]
    photos.append(photo(tmp_path / "small.jpg", size=(51, 77)))
    found = device_images.decoded(photos, lambda _, batch: device_images.pictures(batch))
    assert len(found) == len(photos)
    assert max(difference(pixels, photos[number].read()[0]) for number, pixels in found.items()) < 1


def test_what_the_device_cannot_decode_is_read_or_refused_as_ever(tmp_path):
    names = ("good.jpg", "other.png", "cmyk.jpg", "cut.jpg", "gone.jpg", "changed.jpg")
    photos = [photo(tmp_path / name, mode="CMYK" if "cmyk" in name else "RGB") for name in names]
    photos[3].path.write_bytes(photos[3].path.read_bytes()[:9000])
    photos[4].path.unlink()
    photos[5], faults = Photo(photos[5].path, "another hash"), {}
    found = read_pictures(photos, detector_settings("yolov2", "smoke"), faults.__setitem__)
    assert [each and isinstance(each.pixels, torch.Tensor) for each in found] == [True, False, False, None, None, None]
    assert list(faults) == photos[3:]
    assert "truncated" in faults[photos[3]]
    assert squares([(each, each.whole(64)) for each in found[:3]], 64).shape == (3, 64, 64, 3)


@pytest.mark.parametrize("architecture", ["yolov2", "heatmap"])
def test_a_detector_is_shown_the_same_squares(architecture, tmp_path):
    settings = detector_settings(architecture, "light")
    photos = [photo(tmp_path / f"{turn}.jpg", turn, size=(500, 380)) for turn in (1, 6, 0)]
    device = read_pictures(photos, settings, None)
    host = [Picture(each.photo, *each.photo.read(max(each.pixels.shape))) for each in device]
    pose = Pose(np.complex128(200 + 180j), np.complex128(400 * np.exp(2j)), np.True_)
    for matrix in (lambda each: each.whole(settings.size), lambda each: each.hand(pose, settings.size)):
        found, expected = (squares([(each, matrix(each)) for each in own], settings.size) for own in (device, host))
        assert difference(found, expected) < 1
    assert all(isinstance(each.pixels, torch.Tensor) for each in device)


@pytest.mark.parametrize("crop", ["upright", "aligned"])
@pytest.mark.parametrize("size", [32, 96])
def test_knuckles_are_cut_alike(crop, size, tmp_path):
    photos = [photo(tmp_path / f"{number}.jpg", mirrored=number == 1) for number in range(4)]
    hands = np.stack([HAND, HAND, HAND + 170, HAND * np.nan])
    hands[1, 5] = np.nan
    cut = device_crops(photos, hands, size, crop)
    for number, (own, hand) in enumerate(zip(photos, hands, strict=True)):
        (crops, found), (expected, wanted) = cut[number], knuckle_crops(own, hand, size, crop)
        assert found.tolist() == wanted.tolist()
        assert len(crops) == len(expected) == 0 if number == 3 else difference(crops, expected) < 2


def test_a_network_describes_crops_from_the_device_and_the_host_together(tmp_path):
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 16, 16), torch.nn.Flatten())
    photos, describe = [photo(tmp_path / "a.jpg"), Photo(tmp_path / "a.png")], network_describer(network, 32, "float32")
    Image.open(photos[0].path).save(photos[1].path)
    device, host = describe_hands(describe, DenseNet201(size=32), photos, np.stack([HAND, HAND]))
    assert list(device) == list(host) == list(range(12))
    np.testing.assert_allclose(list(device.values()), list(host.values()), atol=0.02)
