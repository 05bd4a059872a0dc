"""`ftn report`"""

from argparse import Namespace

from upath import UPath

from ftn_platform import storage
from ftn_platform.cli.reply import Reply
from ftn_platform.errors import UserError
from ftn_platform.tracking import fetch_report, is_logged_report


def run(arguments: Namespace) -> Reply:
    out = _destination(arguments.out or ".", arguments.name)
    occupied = not arguments.force and storage.retrying(out, out.is_file)
    refusal = UserError(f"{storage.printable(out)} exists. Choose another -o, or pass --force to replace it.")
    if occupied and arguments.out:
        raise refusal
    run_id, page = fetch_report(arguments.name, arguments.run)
    # Under the default name, an unedited report may be replaced, since it can be fetched again.
    if occupied and (old := out.read_bytes()) != page and not is_logged_report(arguments.name, old):
        raise refusal
    storage.write_atomically(out, page)
    return Reply({"report": str(out), "run_id": run_id}, [f"Wrote {storage.printable(out)}. Open it in a browser."])


def _destination(given: str, name: str) -> UPath:
    """The file that `given` names, or the report's default name in the folder that it names."""
    out, marked_as_folder = storage.locate(given), given.endswith(("/", "/."))
    with storage.reaching(out):
        if marked_as_folder and out.is_file():
            raise UserError(f"{storage.printable(out)} is a file, not a folder. Choose another -o.")
        is_folder = marked_as_folder or out.is_dir() or not (out.suffix or out.exists())
    return out / f"{name}-report.html" if is_folder else out
