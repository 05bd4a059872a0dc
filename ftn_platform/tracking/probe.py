"""Trying the MLflow store out."""

from ftn_platform import storage
from ftn_platform.tracking.failures import explaining
from ftn_platform.tracking.store import connect, open_experiment, tracking_uri


def try_store() -> str:
    """Makes a run with an artifact in the experiment `ftn-check`, and deletes the run. It waits for no outage."""
    client = connect(create=True)
    with explaining(tracking_uri()):
        run = client.create_run(open_experiment(client, "ftn-check")).info.run_id
    try:
        client.log_text(run, "ftn", "check.txt")
    finally:
        client.delete_run(run)
    return f"made a run with an artifact at {storage.redact(tracking_uri())}"
