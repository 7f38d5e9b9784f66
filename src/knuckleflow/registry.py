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
    "yolov2": "knuckleflow.detectors.yolov2:YoloV2",
    "yolov3": "knuckleflow.detectors.yolov3:YoloV3",
    "frcnn50": "knuckleflow.detectors.frcnn:FasterRcnn",
    "frcnn101": "knuckleflow.detectors.frcnn:FasterRcnn",
}
DESCRIPTORS = {
    "densenet201": "knuckleflow.descriptors.network:DenseNet201",
    "elp-detached": "knuckleflow.descriptors.elp:Elp",
    "elp-merged": "knuckleflow.descriptors.elp:MergedElp",
    "elp-upright": "knuckleflow.descriptors.upright:UprightElp",
    "lbp": "knuckleflow.descriptors.lbp:Lbp",
}

_imported: dict[str, tuple[Path | None, Path, str]] = {}  # a plug-in module's folder, its file, and that file's digest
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
        _forget_if_stale(module, folder)
        if folder and str(folder) not in sys.path:
            sys.path.append(str(folder))
        try:
            found = pkgutil.resolve_name(name)
        except Exception as error:
            raise InputError(f"can't load the plug-in {name}: {type(error).__name__}: {error}") from error
        if source := getattr(sys.modules[module], "__file__", None):
            _imported[module] = folder, Path(source), file_digest(Path(source))
        return found


def _forget_if_stale(module: str, folder: Path | None) -> None:
    """A worker outlives runs. It must not keep a plug-in that was edited, or another study's of that name."""
    if module not in _imported:
        return
    old_folder, source, digest = _imported[module]
    top = module.partition(".")[0]
    if old_folder and old_folder != folder and (source.is_relative_to(old_folder / top) or source.parent == old_folder):
        sys.path[:] = [entry for entry in sys.path if entry != str(old_folder)]
        stale = [name for name in sys.modules if name.partition(".")[0] == top]
    else:
        stale = [module] if file_damage(source, digest) else []
    for name in stale:
        sys.modules.pop(name, None)
    invalidate_caches()


def plugin_source(name: str, folder: Path) -> Path:
    """Find the file that `load` would import for a plug-in, without running it."""
    with _importing:
        _forget_if_stale(name.partition(":")[0], folder)
    top, *rest = name.partition(":")[0].split(".")
    spec = find_spec(top) or PathFinder.find_spec(top, [str(folder)])
    for part in rest:
        spec = spec and PathFinder.find_spec(part, list(spec.submodule_search_locations or []))
    if spec is None or spec.origin is None or not Path(spec.origin).is_file():
        raise InputError(f"no module for the plug-in {name}; install it or put it in {folder}")
    return Path(spec.origin)
