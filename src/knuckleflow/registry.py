"""Names of detectors and descriptors. They are imported on use, so a study can be checked without torch."""

import pkgutil
import re
import sys
from collections.abc import Mapping
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from knuckleflow.errors import InputError, unknown

DETECTORS = {
    "yolov2": "knuckleflow.detectors.yolov2:YoloV2",
    "yolov3": "knuckleflow.detectors.yolov3:YoloV3",
    "frcnn50": "knuckleflow.detectors.frcnn:FasterRcnn",
    "frcnn101": "knuckleflow.detectors.frcnn:FasterRcnn",
}
DESCRIPTORS = {"densenet201": "knuckleflow.descriptors.network:NetworkDescriptor"}


def is_plugin(name: str) -> bool:
    """Whether a name is a lab's own `module:attribute`."""
    return re.fullmatch(r"\w+(\.\w+)*:\w+", name) is not None


def load(registry: Mapping[str, str], name: str, folder: Path | None = None) -> Any:
    """Import what a name stands for. A plug-in's module may be installed, or lie in `folder`."""
    if not is_plugin(name):
        if name not in registry:
            raise InputError(unknown("name", name, registry))
        return pkgutil.resolve_name(registry[name])
    if folder and str(folder) not in sys.path:
        sys.path.append(str(folder))
    try:
        return pkgutil.resolve_name(name)
    except Exception as error:
        raise InputError(f"can't load the plug-in {name}: {type(error).__name__}: {error}") from error


def plugin_source(name: str, folder: Path) -> Path:
    """Find the file that `load` would import for a plug-in, without running it."""
    top, *rest = name.partition(":")[0].split(".")
    spec = find_spec(top) or PathFinder.find_spec(top, [str(folder)])
    for part in rest:
        spec = spec and PathFinder.find_spec(part, list(spec.submodule_search_locations or []))
    if spec is None or spec.origin is None or not Path(spec.origin).is_file():
        raise InputError(f"no module for the plug-in {name}; install it or put it in {folder}")
    return Path(spec.origin)
