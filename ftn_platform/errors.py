"""The errors that reach users as a message instead of a traceback."""

import re
from collections.abc import Iterable
from difflib import get_close_matches


class UserError(ValueError):
    """A mistake in what the user gave. The message names the cause and the cure."""


class JobError(RuntimeError):
    """Work that started from valid input and did not finish."""


def unknown(kind: str, given: str, valid: Iterable[str]) -> UserError:
    """An error for a name that does not exist, which names the nearest one that does."""
    names = sorted(valid)
    if nearest := get_close_matches(re.sub(r"\blr$", "learning_rate", given), names, n=1):
        return UserError(f"Unknown {kind} '{given}'. Did you mean '{nearest[0]}'?")
    return UserError(f"Unknown {kind} '{given}'. Choose from: {', '.join(names)}.")
