"""Reading a study file."""

from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from knuckleflow.errors import InputError, explain
from knuckleflow.study.schema import Study


def read_study(path: Path) -> dict[Any, Any]:
    """A study file's keys, unchecked."""
    try:
        data = YAML(typ="safe", pure=True).load(path)
    except OSError as error:
        raise InputError(f"can't read the study {path}: {error.strerror}") from error
    except (YAMLError, ValueError) as error:
        raise InputError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(data, dict):
        raise InputError(f"{path} must hold keys such as `datasets` and `detectors`")
    return data


def pinned_baseline(path: Path) -> Any:
    """A study file's `baseline`, whatever else in it is wrong."""
    return read_study(path).get("baseline")


def load_study(path: Path, recipe: str | None = None) -> Study:
    """Read and check a study file, optionally under another recipe. Its name defaults to the file's."""
    return study_of(read_study(path), path, recipe)


def study_of(keys: dict[Any, Any], path: Path, recipe: str | None = None) -> Study:
    """Check the keys of a study, as if they were the file at `path`."""
    data = {"name": path.stem} | keys | ({"recipe": recipe} if recipe else {})
    try:
        return Study.model_validate(data, context={"folder": path.parent})
    except ValidationError as error:
        raise InputError(f"{path}: {explain(error)}") from error
