"""Reading a study file."""

from pathlib import Path

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from knuckleflow.errors import InputError, explain
from knuckleflow.study.schema import Study


def load_study(path: Path, recipe: str | None = None) -> Study:
    """Read and check a study file, optionally under another recipe. Its name defaults to the file's."""
    try:
        data = YAML(typ="safe", pure=True).load(path)
    except OSError as error:
        raise InputError(f"can't read the study {path}: {error.strerror}") from error
    except (YAMLError, ValueError) as error:
        raise InputError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(data, dict):
        raise InputError(f"{path} must hold keys such as `datasets` and `detectors`")
    data = {"name": path.stem} | data | ({"recipe": recipe} if recipe else {})
    try:
        return Study.model_validate(data, context={"folder": path.parent})
    except ValidationError as error:
        raise InputError(f"{path}: {explain(error)}") from error
