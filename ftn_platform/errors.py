"""The errors that reach users as a message instead of a traceback."""

import re
import signal
from collections.abc import Iterable
from difflib import get_close_matches


class UserError(ValueError):
    """A mistake in what the user gave. The message names the cause and the fix."""


class DamagedError(UserError):
    """A stored file is missing, truncated or changed."""


class JobError(RuntimeError):
    """Work that started from valid input and did not finish."""


def exit_status(error: BaseException) -> int:
    """2 for a mistake in the input, 130 after Ctrl-C, 143 after SIGTERM, and otherwise 1."""
    if isinstance(error, KeyboardInterrupt):
        return 128 + (signal.SIGTERM if signal.SIGTERM in error.args else signal.SIGINT)
    return 2 if isinstance(error, UserError | PermissionError | NotADirectoryError | FileExistsError) else 1


def root_cause(error: BaseException) -> str:
    """The type and the first line of the error at the root of the chain of causes."""
    while error.__cause__:
        error = error.__cause__
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"


def unknown(kind: str, given: str, valid: Iterable[str]) -> UserError:
    """An error for a name that does not exist, which names the nearest one that does."""
    names = sorted(valid)
    if nearest := get_close_matches(re.sub(r"\blr$", "learning_rate", given), names, n=1):
        return UserError(f"Unknown {kind} '{given}'. Did you mean '{nearest[0]}'?")
    return UserError(f"Unknown {kind} '{given}'. Choose from: {', '.join(names)}.")
