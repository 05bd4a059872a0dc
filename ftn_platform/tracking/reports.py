"""Fetching the report that is logged to a sweep's run."""

import re
from pathlib import Path
from tempfile import TemporaryDirectory

from ftn_platform.errors import DamagedError, UserError, unknown
from ftn_platform.tracking.store import connect
from ftn_platform.tracking.versions import artifacts_at, looking_up

REPORT = "report.html"


def fetch_report(name: str, run: str | None = None) -> tuple[str, bytes]:
    """The id of the sweep called `name` that ended last with a ranking, or of `run`, and its report."""
    if run and not re.fullmatch(r"[0-9a-f]{32}", run):
        raise UserError(f"'{run}' is not a run's id. `ftn sweep --json` gives it as run_id, and `ftn ui` shows it.")
    with looking_up(f"report for '{name}'"), TemporaryDirectory() as scratch:
        client = connect()
        if not (experiment := client.get_experiment_by_name(name)):
            raise unknown("sweep", name, (known.name for known in client.search_experiments()))
        ranked = "tags.`ftn.best` LIKE '%'" + (f" AND attributes.run_id = '{run}'" if run else "")
        found = client.search_runs([experiment.experiment_id], ranked, order_by=["end_time DESC"], max_results=1)
        if not found:
            which = f"The run {run} is no finished sweep of '{name}'" if run else f"'{name}' has no report yet"
            raise UserError(
                f"{which}. Run the sweep to its end; finished jobs are reused. "
                "A model from `ftn register` has a report once it is calibrated and its validation images are known."
            )
        info = found[0].info
        files = artifacts_at(info.artifact_uri)
        logged = REPORT in [file.path for file in files.list_artifacts()]
        page = Path(files.download_artifacts(REPORT, scratch)).read_bytes() if logged else b""
    if not page.rstrip().endswith(b"</html>"):
        raise DamagedError(
            f"The report of the run {info.run_id} is missing or damaged. Run the sweep again; finished jobs are reused."
        )
    return info.run_id, page


def is_logged_report(name: str, page: bytes) -> bool:
    """Whether `page` is the report of some sweep called `name`, so that `fetch_report` can give it again."""
    with looking_up(f"report for '{name}'"), TemporaryDirectory() as scratch:
        client = connect()
        experiment = client.get_experiment_by_name(name)
        runs = client.search_runs([experiment.experiment_id], "tags.`ftn.best` LIKE '%'") if experiment else []
        return any(
            Path(files.download_artifacts(REPORT, scratch)).read_bytes() == page
            for files in (artifacts_at(run.info.artifact_uri) for run in runs)
            for file in files.list_artifacts()
            if (file.path, file.file_size) == (REPORT, len(page))
        )
