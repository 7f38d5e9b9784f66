import numpy as np
import pytest
import torch

from knuckleflow import registry
from knuckleflow.anatomy import centres
from knuckleflow.boxes import answers, box_table, iou, move_boxes
from knuckleflow.detectors.anchors import cluster_anchors
from knuckleflow.detectors.backbone import Backbone
from knuckleflow.detectors.base import Detections, Detector, check_detector, detector_class
from knuckleflow.detectors.candidates import Candidates
from knuckleflow.detectors.inference import _one_after_another, predict, ready_model
from knuckleflow.detectors.inputs import augment, rotation_for
from knuckleflow.detectors.saved import load_model, save_model
from knuckleflow.detectors.scenes import Example, scene
from knuckleflow.detectors.training import train
from knuckleflow.errors import InputError
from knuckleflow.hands.pose import TEMPLATES
from knuckleflow.hardware import to_batch
from knuckleflow.images import Photo
from knuckleflow.learning import TrainingDiverged
from knuckleflow.store.digests import file_digest
from knuckleflow.store.root import Store
from knuckleflow.study.recipes import detector_settings
from knuckleflow.study.schema import Dataset
from knuckleflow.tasks.index import index

ARCHITECTURES = [*registry.DETECTORS, "peaks:Peaks"]


@pytest.fixture(scope="module")
def hands(drawn, tmp_path_factory):
    folder = drawn / "scans"
    dataset = Dataset(images=folder / "images", boxes=folder / "labels", metadata=folder / "metadata.csv")
    return index("scans", dataset, Store.open(tmp_path_factory.mktemp("store"))).images.mirroring_left()


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_saved_model_predicts_as_the_trained_one(architecture, hands, tmp_path, repository):
    plugins, photos = repository / "examples", hands.photos()
    model, _ = train(detector_settings(architecture, "smoke"), photos, hands.truth(), plugins=plugins)
    save_model(model, tmp_path, [])
    pixels = np.stack([photo.read()[0][:96, :96] for photo in photos[:2]])
    before, after = (each.detect(to_batch(pixels).cpu()) for each in (model.cpu(), load_model(tmp_path, plugins)))
    assert len(before[0].scores) > 0
    torch.testing.assert_close(before, after)
    norms = [each for each in ready_model(tmp_path, plugins).modules() if isinstance(each, torch.nn.BatchNorm2d)]
    assert bool(norms) == registry.is_plugin(architecture)


@pytest.mark.parametrize("architecture", ["yolov2", "yolov3", "frcnn50", "peaks:Peaks"])
def test_each_design_learns_to_find_knuckles(architecture, hands, repository):
    overrides = {
        "backbone": "resnet18.a1_in1k",
        "size": 160,
        "width": 32,
        "steps": 250,
        "batch_size": 4,
        "proposals": 48,
    }
    settings, photos = detector_settings(architecture, "light", overrides), hands.photos()
    model, _ = train(settings, photos, hands.truth(), plugins=repository / "examples")
    found = [answers(box_table(["x"] * len(each[0]), *each), ["x"])[0] for each in predict(model, photos)]
    assert (iou(np.array(found), hands.truth()) > 0.3).mean() > 0.6


@pytest.mark.parametrize("architecture", registry.DETECTORS)
def test_the_full_recipe_gives_gradients(architecture):
    model = detector_class(architecture)(detector_settings(architecture, "full", {"size": 64, "pretrained": False}))
    model.prepare(np.array([[8.0, 9], [12, 12]]))
    truth = torch.full((2, 12, 4), torch.nan)  # The second hand has left the frame.
    truth[0, 3] = torch.tensor([20, 20, 30, 31])
    model.loss(torch.rand(2, 3, 64, 64), truth).backward()
    gradients = torch.cat([parameter.grad.flatten() for parameter in model.parameters()])
    assert gradients.isfinite().all()
    assert gradients.any()


@pytest.mark.parametrize(
    "backbone", ["mobilenetv3_large_100", "convnext_atto", "densenet121", "darknet53", "swin_tiny_patch4_window7_224"]
)
def test_other_timm_backbones_fit(backbone):
    network = Backbone(detector_settings("yolov3", "smoke", {"backbone": backbone}))
    shapes = [tuple(features.shape[1:]) for features in network(torch.rand(2, 3, 96, 96))]
    assert shapes == [(channels, side, side) for channels, side in zip(network.channels, (12, 6, 3), strict=True)]
    learning = [parameter.requires_grad for parameter in network.parameters()]
    assert (learning[0], learning[-1]) == (False, True)


def test_a_grown_resnet101_starts_as_the_resnet50():
    images, outputs = torch.rand(1, 3, 64, 64), []
    for architecture in ("frcnn50", "frcnn101"):
        backbone = Backbone(detector_settings(architecture, "light"))
        backbone.load_pretrained()
        outputs.append(backbone.eval()(images))
    assert len(backbone.network.layer3) == 23
    torch.testing.assert_close(*outputs)


@pytest.mark.parametrize("backbone", ["resnet18.no_such_weights", "no_such_network"])
def test_weights_that_cannot_be_had_are_named(backbone):
    with pytest.raises(InputError, match=backbone):
        check_detector(detector_settings("yolov3", "smoke", {"backbone": backbone}))


@pytest.mark.parametrize("architecture", ["heatmap", "yolov3", "frcnn50"])
def test_resumed_training_ends_with_the_same_weights(architecture, hands, tmp_path):
    arguments = (
        detector_settings(architecture, "smoke", {"backbone": "resnet18.a1_in1k"}),
        hands.photos(),
        hands.truth(),
    )
    whole, whole_losses = train(*arguments)

    def interrupt(done, total):
        if done == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(*arguments, checkpoint=tmp_path / "state", checkpoint_seconds=0, progress=interrupt)
    steps = []
    resumed, losses = train(*arguments, checkpoint=tmp_path / "state", progress=lambda done, total: steps.append(done))
    assert (steps, losses) == ([3, 4], whole_losses)
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("architecture", ["yolov2", "yolov3", "frcnn50"])
def test_a_loss_that_is_no_number_stops_training(architecture, hands):
    settings = detector_settings(architecture, "smoke", {"backbone": "resnet18.a1_in1k", "learning_rate": 1e30})
    with pytest.raises(TrainingDiverged, match="learning_rate"):
        train(settings, hands.photos(), hands.truth())


class Brightest(Detector):
    """Finds the extent of a white patch, to check the coordinates around a detector."""

    def loss(self, images, truth):
        raise NotImplementedError

    def detect(self, images):
        ys, xs = (images[0, 0] > 0.5).nonzero().T
        box = torch.tensor([[xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]])
        return [Detections(box, torch.tensor([5]), torch.tensor([1.0]))]


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("shape", [(480, 960), (960, 480)])
def test_boxes_come_back_on_the_full_size_unmirrored_image(tmp_path, mirrored, shape):
    from PIL import Image

    pixels = np.zeros(shape, np.uint8)
    pixels[100:250, 50:200] = 255
    Image.fromarray(pixels).save(path := tmp_path / "patch.jpg")
    ((_, boxes, _),) = predict(
        Brightest(detector_settings("yolov3", "smoke")), [Photo(path, file_digest(path), mirrored)]
    )
    np.testing.assert_allclose(boxes, [[50, 100, 200, 250]], atol=0.01)


def test_augmented_boxes_follow_their_pixels():
    ys, xs = np.mgrid[:200, :300] + 0.5
    ellipse = np.where(((xs - 130) / 30) ** 2 + ((ys - 90) / 15) ** 2 < 1, 255, 0).astype(np.uint8)
    for seed in range(20):
        pixels, (box,) = augment(
            np.dstack([ellipse] * 3), np.array([[100.0, 75, 160, 105]]), 256, 180, np.random.default_rng(seed)
        )
        rows, columns = np.nonzero(pixels[..., 0] > 125)
        np.testing.assert_allclose([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], box, atol=1.5)


def test_the_boxes_of_a_scene_follow_their_pixels(hands):
    pixels, boxes = np.zeros((360, 400, 3), np.uint8), hands.truth()[0]
    x1, y1, x2, y2 = boxes[4].astype(int)
    pixels[y1:y2, x1:x2] = 255
    example, seen = Example(pixels, boxes), 0
    example.layers = None  # There is no hand to cut out.
    for seed in range(60):
        picture, moved = scene(example, 128, 180, True, np.random.default_rng(seed))
        if np.isfinite(moved[[4, 7], 0]).all():
            marked, plain = (picture[int(y), int(x)].astype(int).sum() for x, y in centres(moved[[4, 7]]).clip(0, 127))
            seen += 1 if marked > plain + 20 else -10
    assert seen > 20


def test_turning_a_square_box_does_not_grow_it():
    turn = np.array([[0.6, -0.8, 0], [0.8, 0.6, 0]])
    np.testing.assert_allclose(move_boxes(np.array([[-5.0, -5, 5, 5]]), turn), [[-5, -5, 5, 5]])


def test_only_hands_in_all_directions_get_the_full_circle(hands):
    posed = hands.truth()
    assert rotation_for(posed) == 20
    assert rotation_for(np.concatenate([posed, posed[..., [1, 0, 3, 2]]])) == 180


def test_anchors_are_the_centres_of_clear_clusters():
    sizes = np.repeat([[40.0, 20], [10, 12]], 50, axis=0) + np.random.default_rng(0).normal(0, 0.5, (100, 2))
    np.testing.assert_allclose(cluster_anchors(sizes, 2), [[10, 12], [40, 20]], atol=0.3)


def test_the_surer_reading_of_a_hand_wins_and_the_larger_of_two_hands():
    def hand(centre, length, score, left=0):
        places = centre + length * TEMPLATES[left]
        boxes = np.column_stack([places.real, places.imag] * 2) + length * np.array([-0.1, -0.1, 0.1, 0.1])
        return Candidates(np.arange(12), boxes, np.full(12, score, np.float32))

    sure, mirrored, other = hand(500, 100, 0.99), hand(510, 120, 0.8, left=1), hand(900, 120, 0.9)
    np.testing.assert_array_equal(_one_after_another([mirrored, sure]).boxes, sure.boxes)
    np.testing.assert_array_equal(_one_after_another([sure, other]).boxes, np.vstack([other.boxes, sure.boxes]))
