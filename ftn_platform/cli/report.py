"""`ftn report`"""

from argparse import Namespace

from ftn_platform import storage
from ftn_platform.cli.reply import Reply
from ftn_platform.tracking import fetch_report


def run(arguments: Namespace) -> Reply:
    run_id, page = fetch_report(arguments.name, arguments.run)
    out = storage.locate(arguments.out or ".")
    with storage.reaching(out):
        if out.is_dir() or not (out.suffix or out.exists()):
            out /= f"{arguments.name}-report.html"
    storage.write_atomically(out, page)
    return Reply({"report": str(out), "run_id": run_id}, [f"Wrote {storage.printable(out)}. Open it in a browser."])
