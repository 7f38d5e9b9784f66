"""Names of detectors and descriptors. They are imported on use, so a study can be checked without torch."""

import pkgutil
import re
import sys
import threading
from collections.abc import Mapping
from importlib import invalidate_caches
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from knuckleflow.errors import InputError, unknown
from knuckleflow.store.digests import file_damage, file_digest

DETECTORS = {
    "heatmap": "knuckleflow.detectors.heatmap:Heatmap",
    "yolov2": "knuckleflow.detectors.yolov2:YoloV2",
    "yolov3": "knuckleflow.detectors.yolov3:YoloV3",
    "frcnn50": "knuckleflow.detectors.frcnn:FasterRcnn",
    "frcnn101": "knuckleflow.detectors.frcnn:FasterRcnn",
}
DESCRIPTORS = {
    "crease": "knuckleflow.descriptors.crease:Crease",
    "finetuned": "knuckleflow.descriptors.network:FineTuned",
    "densenet201": "knuckleflow.descriptors.network:DenseNet201",
    "elp-detached": "knuckleflow.descriptors.elp:Elp",
    "elp-merged": "knuckleflow.descriptors.elp:MergedElp",
    "elp-upright": "knuckleflow.descriptors.upright:UprightElp",
    "lbp": "knuckleflow.descriptors.lbp:Lbp",
}

_added: list[Path] = []  # the study folder that is on `sys.path` for its plug-ins, if one is
_sources: dict[str, tuple[Path, str]] = {}  # by plug-in module: its file, and that file's digest when it was imported
_importing = threading.RLock()


def is_plugin(name: str) -> bool:
    """Whether a name is a lab's own `module:attribute`."""
    return re.fullmatch(r"\w+(\.\w+)*:\w+", name) is not None


def load(registry: Mapping[str, str], name: str, folder: Path | None = None) -> Any:
    """Import what a name stands for. A plug-in's module may be installed, or lie in `folder`."""
    if not is_plugin(name):
        if name not in registry:
            raise InputError(unknown("name", name, registry))
        return pkgutil.resolve_name(registry[name])
    with _importing:
        module = name.partition(":")[0]
        _use_folder(folder, afresh=True)
        if module in _sources and file_damage(*_sources[module]):  # An installed one has been edited.
            sys.modules.pop(module, None)
        try:
            found = pkgutil.resolve_name(name)
        except Exception as error:
            raise InputError(f"can't load the plug-in {name}: {type(error).__name__}: {error}") from error
        if source := getattr(sys.modules[module], "__file__", None):
            _sources[module] = Path(source), file_digest(Path(source))
        return found


def _use_folder(folder: Path | None, afresh: bool = False) -> None:
    """A worker outlives runs. It must keep neither edited modules, nor another study's of those names."""
    if _added and (afresh or _added != [folder]):
        old = _added.pop()
        sys.path[:] = [entry for entry in sys.path if entry != str(old)]
        for name, module in list(sys.modules.items()):
            file = getattr(module, "__dict__", {}).get("__file__") or ""
            if file.startswith((f"{old / name.partition('.')[0]}.", f"{old / name.partition('.')[0]}/")):
                del sys.modules[name]
        invalidate_caches()
    if folder and str(folder) not in sys.path:
        sys.path.append(str(folder))
        _added.append(folder)


def plugin_source(name: str, folder: Path) -> Path:
    """Find the file that `load` would import for a plug-in, without running it."""
    with _importing:
        _use_folder(folder)
    top, *rest = name.partition(":")[0].split(".")
    spec = find_spec(top)
    for part in rest:
        spec = spec and PathFinder.find_spec(part, list(spec.submodule_search_locations or []))
    if spec is None or spec.origin is None or not Path(spec.origin).is_file():
        raise InputError(f"no module for the plug-in {name}; install it or put it in {folder}")
    return Path(spec.origin)
