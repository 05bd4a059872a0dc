"""The `ftn` command."""

import json
import logging
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from importlib import import_module

from ftn_platform.allocator import keep_freed_memory
from ftn_platform.cli.arguments import parse
from ftn_platform.errors import JobError, UserError, exit_status


class _Stderr(logging.Handler):
    """Looks `sys.stderr` up each time, because live progress bars replace it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0, or 1 if some work failed, 2 for a mistake in the input, 130 after Ctrl-C and 143 after SIGTERM."""
    arguments = parse(sys.argv[1:] if argv is None else argv)
    log = logging.getLogger("ftn_platform")
    log.handlers, log.propagate = [_Stderr()], False
    log.setLevel(logging.INFO)
    keep_freed_memory()
    try:
        # Stdout is for the reply alone, whatever libraries print.
        with redirect_stdout(sys.stderr):
            reply = import_module(f"ftn_platform.cli.{arguments.command}").run(arguments)
    except (UserError, JobError, OSError) as error:
        log.error("ftn: %s", error)
        return exit_status(error)
    except KeyboardInterrupt as interrupt:
        log.error("ftn: interrupted.")
        return exit_status(interrupt)
    if reply is None:
        return 0
    if arguments.json:
        print(json.dumps(reply.document, indent=1))
    else:
        reply.show()
    return int(reply.failed)
