"""The commands that compare models and put one into production."""

import argparse

from ftn_platform.cli.arguments.values import DATA, MODEL, Command, number, path
from ftn_platform.promotion import TOLERANCE

_DEFAULT = "(default: %(default)s)"


def declare(command: Command) -> None:
    ui = command("ui", "Open the MLflow UI on this workspace.")
    ui.add_argument("--port", type=_port, default=5000, help=_DEFAULT)

    report = command("report", "Write a sweep's report: one self-contained HTML page.")
    report.add_argument("name", metavar="NAME", help="the sweep's name, such as quickstart")
    report.add_argument("-o", "--out", type=path, help="a file or a folder (default: NAME-report.html)")
    report.add_argument("--force", action="store_true", help="replace the file if it exists")
    report.add_argument("--run", metavar="ID", help="an earlier sweep's run (default: the latest of that name)")

    register = command("register", "Make a saved model a registered version, with its scores and report.")
    register.add_argument("folder", metavar="FOLDER", type=path, help="what model.save wrote")
    register.add_argument("name", metavar="NAME", help="the registered model, new or existing")
    register.add_argument("--data", type=path, help=f"validation images in place of those that calibrated it: {DATA}")

    promote = command("promote", "Score a version against the champion, and make it the champion if it passes.")
    promote.add_argument("model", metavar="MODEL", help="models:/NAME/VERSION or models:/NAME@ALIAS")
    promote.add_argument("--data", type=path, help=f"validation images in place of the version's own: {DATA}")
    promote.add_argument("--tolerance", type=number, default=TOLERANCE, help=f"how much lower it may score {_DEFAULT}")
    promote.add_argument("--force", action="store_true", help="promote it even if it fails; this is recorded")
    promote.add_argument("--dry-run", action="store_true", help="give the verdict and change nothing")

    rollback = command("rollback", "Restore the previous champion.")
    rollback.add_argument("name", metavar="NAME", help="the registered model, such as quickstart")
    for move in (promote, rollback):
        move.add_argument("--reason", help="why, for the record")

    serve = command("serve", "Serve a model over HTTP, with a slider page. A server on an alias follows it.")
    serve.add_argument("model", metavar="MODEL", help=MODEL)
    serve.add_argument("--port", type=_port, default=8000, help=_DEFAULT)
    serve.add_argument("--host", default="127.0.0.1", help=f"any but loopback needs FTN_SERVE_TOKEN {_DEFAULT}")
    serve.add_argument("--max-megabytes", type=number, metavar="N", help="the largest request")
    serve.add_argument("--max-megapixels", type=number, metavar="N", help="the largest output")
    serve.add_argument("--max-queue", type=int, metavar="N", help="the most requests held at once")


def _port(text: str) -> int:
    if not (text.isdecimal() and 0 < int(text) < 2**16):
        raise argparse.ArgumentTypeError(f"'{text}' is not a port from 1 to 65535")
    return int(text)
