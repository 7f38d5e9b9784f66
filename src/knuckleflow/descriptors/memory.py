"""The limit on whole images' features, which one task holds."""

from knuckleflow.errors import InputError

MOST_BYTES = 8 * 10**9  # They are one Arrow array of up to 2^31 values.


def check_memory(dataset: str, descriptor: str, values: int) -> None:
    """Refuse more features than one task can hold."""
    if 4 * values > MOST_BYTES:
        raise InputError(
            f"dataset {dataset}: the features of {descriptor} would take {4 * values / 1e9:.0f} GB, and the limit is "
            f"{MOST_BYTES / 1e9:.0f} GB; use fewer images or a coarser grid"
        )
