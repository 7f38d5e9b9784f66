"""How a study names a descriptor: `lbp-24-3`, or a mapping with a name of its own and settings."""

import re
from typing import Any, Self

from pydantic import SerializeAsAny

from knuckleflow import registry
from knuckleflow.descriptors.base import Descriptor
from knuckleflow.errors import InputError, unknown
from knuckleflow.study.recipes import Recipe, descriptor_settings
from knuckleflow.study.settings import Name, Strict


class DescriptorEntry(Strict):
    """A descriptor under the name that results show. `kind` is its name in the registry."""

    name: Name
    kind: str
    settings: SerializeAsAny[Descriptor]

    @property
    def grid(self) -> tuple[int, int] | None:
        """Its rows and columns of sub-images, if it has one grid."""
        return getattr(self.settings, "grid", None)

    @property
    def train_on(self) -> str | None:
        """The dataset that it is fine-tuned on, if it is."""
        return getattr(self.settings, "train_on", None)

    def on_grids(self, grids: list[tuple[int, int]]) -> list[Self]:
        """One entry for each grid. It stays as it is without any, if it takes none, or if it gives its own."""
        if not grids or not self.grid or "grid" in self.settings.model_fields_set:
            return [self]
        return [self.model_copy(update={"settings": self.settings.model_copy(update={"grid": grid})}) for grid in grids]


def descriptor_entry(entry: Any, recipe: Recipe) -> DescriptorEntry:
    """Expand a name, or a mapping of settings with a `name` and perhaps the `descriptor` that it is."""
    if not isinstance(entry, str | dict) or (isinstance(entry, dict) and "name" not in entry):
        raise ValueError(f"a descriptor is a name, or a mapping with a `name`, not {entry!r}")
    given = {"name": entry} if isinstance(entry, str) else dict(entry)
    name = str(given.pop("name"))
    kind, *numbers = re.split(r"-(?=\d)", str(given.pop("descriptor", name)))
    if kind not in registry.DESCRIPTORS:
        begun = [known for known in registry.DESCRIPTORS if known.startswith(kind)]
        raise ValueError(unknown("descriptor", kind, begun or registry.DESCRIPTORS))
    descriptor = registry.load(registry.DESCRIPTORS, kind)
    if len(numbers) > len(descriptor.named):
        raise ValueError(
            f"too many numbers in '{name}'; the form is {'-'.join([kind, *map(str.upper, descriptor.named)])}"
        )
    settings = descriptor_settings(kind, recipe) | dict(zip(descriptor.named, numbers, strict=False)) | given
    try:
        return DescriptorEntry.of({"name": name, "kind": kind, "settings": descriptor.of(settings)})
    except InputError as error:
        raise ValueError(f"the descriptor {name}: {error}") from error
