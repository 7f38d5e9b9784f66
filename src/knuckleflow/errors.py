"""The error that blames a user's input rather than the program."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class InputError(ValueError):
    """Bad input. The message says what is wrong, where, and what to do. Commands exit with status 2."""


def unknown(what: str, name: str, known: Iterable[str]) -> str:
    """Word the complaint about a name that isn't among the known ones, suggesting the nearest."""
    choices = sorted(known)
    nearest = get_close_matches(name, choices, n=1)
    hint = f"did you mean '{nearest[0]}'?" if nearest else f"expected one of: {', '.join(choices)}"
    return f"unknown {what} '{name}'; {hint}"


def explain(error: "ValidationError") -> str:
    """Word the first few of pydantic's complaints, each after the place that it is about."""
    lines = []
    for item in error.errors()[:10]:
        place = ".".join(str(part) for part in item["loc"] if "[" not in str(part) and "constrained" not in str(part))
        message = item["msg"].removeprefix("Value error, ")
        if item["type"] not in ("value_error", "json_invalid") and not isinstance(item["input"], dict | list):
            message += f" (got {item['input']!r:.60})"
        lines.append(f"{place}: {message}" if place else message)
    return "\n".join(lines)
