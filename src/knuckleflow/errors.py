"""The errors that users read, and which faults are worth another try."""

import traceback
from collections.abc import Iterable
from difflib import get_close_matches
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class InputError(ValueError):
    """Bad input. The message says what is wrong, where, and what to do. Commands exit with status 2."""


class StageError(RuntimeError):
    """A stage's failure, already put into words. It is `passing` if another try may succeed."""

    def __init__(self, message: str, passing: bool = False) -> None:
        super().__init__(message)
        self.passing = passing


def describe(error: BaseException) -> str:
    """An error's cause, in a line."""
    return str(error) if isinstance(error, StageError | InputError) else f"{type(error).__name__}: {error}"


def portable(error: Exception) -> StageError:
    """An error in a form that another process can always read, with its traceback as a note."""
    if isinstance(error, StageError):
        return error
    # Bad input and numbers that diverged would come out the same next time. Anything else may not.
    failure = StageError(describe(error), passing=not isinstance(error, InputError | ArithmeticError))
    failure.add_note("".join(traceback.format_exception(error)))
    return failure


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
