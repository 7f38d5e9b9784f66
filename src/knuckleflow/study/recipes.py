"""Model sizes and schedules: `full` for GPUs, `light` for a CPU, `smoke` to exercise every stage."""

from collections.abc import Mapping
from typing import Any, Literal

from knuckleflow.study.settings import DetectorSettings

Recipe = Literal["full", "light", "smoke"]

_RESNET18, _RESNET50, _MOBILENET = "resnet18.a1_in1k", "resnet50.a1_in1k", "mobilenetv3_large_100.ra_in1k"
_GROWN_RESNET101 = {"backbone": "resnet101", "grow_from": _RESNET50}
_HEATMAP = {"any_hand": True, "second_pass": True, "rotation": 180}
_LIGHT_FRCNN = {"batch_size": 4, "learning_rate": 2e-3, "backbone_rate": 1.2e-3}

# Under "*" is what a recipe sets for every detector, plug-ins included.
_DETECTORS: dict[Recipe, dict[str, dict[str, Any]]] = {
    "full": {
        "*": {
            "backbone": _RESNET50,
            "size": 608,
            "width": 256,
            "steps": 10_000,
            "batch_size": 16,
            "learning_rate": 1e-3,
            "backbone_rate": 3e-4,
            "proposals": 300,
        },
        "heatmap": {**_HEATMAP, "size": 256, "width": 128, "steps": 20_000, "batch_size": 64},
        "yolov3": {"backbone": "darknet53.c2ns_in1k"},
        "frcnn101": {"backbone": "resnet101.a1_in1k"},
    },
    "light": {
        "*": {
            "backbone": _RESNET18,
            "frozen_stages": 2,
            "size": 256,
            "width": 96,
            "steps": 1400,
            "batch_size": 8,
            "learning_rate": 5e-3,
            "backbone_rate": 3e-3,
        },
        "heatmap": {**_HEATMAP, "backbone": _MOBILENET, "size": 128, "width": 64, "steps": 3600, "batch_size": 16},
        "yolov2": {"steps": 1100},
        "frcnn50": {**_LIGHT_FRCNN, "backbone": _RESNET50, "steps": 1000},
        "frcnn101": {**_LIGHT_FRCNN, **_GROWN_RESNET101, "steps": 800},
    },
    "smoke": {
        "*": {
            "backbone": _RESNET18,
            "frozen_stages": 2,
            "size": 96,
            "width": 16,
            "steps": 4,
            "batch_size": 2,
            "learning_rate": 1e-3,
            "backbone_rate": 1e-3,
            "proposals": 16,
        },
        "heatmap": _HEATMAP,
        "frcnn50": {"backbone": _RESNET50},
        "frcnn101": _GROWN_RESNET101,
    },
}
_DESCRIPTORS: dict[Recipe, dict[str, dict[str, Any]]] = {
    "full": {},
    "light": {
        "densenet201": {"size": 96},
        "finetuned": {"size": 64, "steps": 200, "batch_size": 32, "backbone_rate": 1e-3},
    },
    "smoke": {"densenet201": {"size": 32}, "finetuned": {"size": 32, "steps": 2, "batch_size": 16}},
}


def detector_settings(architecture: str, recipe: Recipe, overrides: Mapping[str, Any] = {}) -> DetectorSettings:
    """A detector's settings under a recipe, with any of them overridden."""
    settings = _DETECTORS[recipe]["*"] | _DETECTORS[recipe].get(architecture, {})
    if "backbone" in overrides:
        settings.pop("grow_from", None)  # It belongs to the recipe's backbone.
    return DetectorSettings.model_validate({**settings, **overrides, "architecture": architecture})


def descriptor_settings(kind: str, recipe: Recipe) -> dict[str, Any]:
    """What a recipe changes in a descriptor's defaults."""
    return _DESCRIPTORS[recipe].get(kind, {})
