"""The JSON Schema of study files as people write them, with the short forms that loading expands."""

import json
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from knuckleflow import registry
from knuckleflow.study.schema import Study

_TEXT = {"type": ["string", "number"]}


class _AsWritten(GenerateJsonSchema):
    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        return dict(_TEXT)

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> JsonSchemaValue:
        """One value may stand for a list, a list for a numbered mapping, and text for a duration or a rate."""
        strict = super().function_before_schema(schema)
        if strict.get("type") == "array":
            return {"anyOf": [strict, strict.get("items") or strict["prefixItems"][0], {"type": "null"}]}
        if strict.get("type") == "object" and "properties" not in strict:
            return {"anyOf": [strict, {"type": "array", "items": _TEXT}]}
        return {"anyOf": [strict, {"type": "string"}]} if strict.get("type") == "number" else strict


def _named(names: list[str], keys: dict[str, Any], closed: bool) -> dict[str, Any]:
    name = {"type": "string", "examples": names}
    mapping = {"type": "object", "properties": {"name": _TEXT, **keys}, "required": ["name"]}
    return {"anyOf": [name, mapping | {"additionalProperties": not closed}]}


def schema_text() -> str:
    """As `docs/study.schema.json` has it."""
    schema = Study.model_json_schema(schema_generator=_AsWritten)
    kinds = schema["$defs"]
    overrides = {
        key: {name: value for name, value in own.items() if name != "default"}  # The recipe has the defaults.
        for key, own in kinds.pop("DetectorSettings")["properties"].items()
    }
    kinds["DetectorEntry"] = _named(list(registry.DETECTORS), overrides | {"model": {"type": "string"}}, closed=True)
    kinds["DescriptorEntry"] = _named(list(registry.DESCRIPTORS), {"descriptor": {"type": "string"}}, closed=False)
    kinds.pop("Descriptor", None)
    kinds["Matching"]["required"].remove("matchers")
    for kind, key in (("Matching", "matchers"), ("Identification", "descriptors")):
        listed = kinds[kind]["properties"][key]
        kinds[kind]["properties"][key] = {"anyOf": [listed, listed["items"]]}
    robustness = kinds["Localisation"]["properties"]["robustness"]
    robustness["anyOf"].append({"type": "boolean"})
    schema["required"].remove("name")
    head = {"$schema": _AsWritten.schema_dialect, "title": "A knuckleflow study", "description": "See docs/studies.md."}
    return json.dumps(schema | head, indent=1, sort_keys=True) + "\n"
