"""The program of a RayJob's submitter pod. It starts the sweep, repeats its log, and decides on a retry.

KubeRay's own submitter waits for ever for a head whose node has died, and after five minutes the operator fails the
RayJob with no retry. The operator also gives every failed sweep a new cluster, and deletes the last one's log.
"""

import asyncio
import logging
import os
import sys
import threading
import time
from datetime import UTC, datetime, timedelta
from typing import Any

import requests
from kubernetes import client, config
from kubernetes.client.exceptions import ApiException
from ray.job_submission import JobSubmissionClient
from urllib3.exceptions import HTTPError

Manifest = dict[str, Any]

# Two submitters in a row must give up within the operator's five minutes.
_HEAD_TIMEOUT_SECONDS = 60
_REQUEST_SECONDS = 20
_POLL_SECONDS = 2
_LOOK_FOR_LOST_PODS_SECONDS = 15
_OVERDUE = timedelta(seconds=30)
# A failed job and a mistake in the input. The sweep has already retried whatever was worth it.
_FINAL_EXIT_CODES = (1, 2)

log = logging.getLogger(__name__)


def main() -> int:
    """Returns 0 once the sweep has ended, however it did, and 1 if the head stopped answering."""
    logging.basicConfig(format="%(message)s")
    logging.getLogger("ray.dashboard.modules.job.sdk").disabled = True  # It announces the end of the log.
    config.load_incluster_config()
    jobs: Any = client.CustomObjectsApi()
    namespace, name = os.environ["FTN_NAMESPACE"], os.environ["FTN_RAYJOB"]
    address = {"group": "ray.io", "version": "v1", "plural": "rayjobs", "namespace": namespace, "name": name}
    job = jobs.get_namespaced_custom_object(**address, _request_timeout=_REQUEST_SECONDS)
    threading.Thread(target=_watch_pods, args=(namespace, job["status"]["rayClusterName"]), daemon=True).start()
    try:
        ended = _run(job["spec"]["entrypoint"])
    except requests.RequestException as error:
        log.error("The head does not answer (%s), so the sweep restarts from its checkpoints.", type(error).__name__)
        return 1
    if ended["status"] == "FAILED" and ended.get("driver_exit_code") in _FINAL_EXIT_CODES:
        # The operator waits for this pod to end before it looks at the limit.
        no_retry = {"spec": {"backoffLimit": 0}}
        jobs.patch_namespaced_custom_object(**address, body=no_retry, _request_timeout=_REQUEST_SECONDS)
    return 0


def delete_lost_pods(core: Any, namespace: str, cluster: str, now: datetime) -> None:
    """Deletes the cluster's pods that have outstayed their grace period.

    Only a dead node leaves such pods. KubeRay counts them as running, and would not replace them.
    """
    selector = f"ray.io/cluster={cluster}"
    for pod in core.list_namespaced_pod(namespace, label_selector=selector, _request_timeout=_REQUEST_SECONDS).items:
        if pod.metadata.deletion_timestamp and now > pod.metadata.deletion_timestamp + _OVERDUE:
            log.warning("The node of %s does not answer, so the pod is replaced.", pod.metadata.name)
            core.delete_namespaced_pod(
                pod.metadata.name, namespace, grace_period_seconds=0, _request_timeout=_REQUEST_SECONDS
            )


def _watch_pods(namespace: str, cluster: str) -> None:
    core = client.CoreV1Api()
    while True:
        try:
            delete_lost_pods(core, namespace, cluster, datetime.now(UTC))
        except (ApiException, HTTPError) as error:
            log.warning("Cannot look for lost pods. %s", error)
        time.sleep(_LOOK_FOR_LOST_PODS_SECONDS)


def _run(entrypoint: str) -> Manifest:
    """Submits the Ray job unless an earlier submitter has, and returns its details when it has ended."""
    dashboard, submission = f"http://{os.environ['RAY_DASHBOARD_ADDRESS']}", os.environ["RAY_JOB_SUBMISSION_ID"]
    url = f"{dashboard}/api/jobs/"
    if _request("GET", url + submission).status_code == 404:
        _request("POST", url, {"entrypoint": entrypoint, "submission_id": submission})
    printer = threading.Thread(target=asyncio.run, args=(_print_log(dashboard, submission),), daemon=True)
    printer.start()
    while True:
        reply = _request("GET", url + submission)
        reply.raise_for_status()  # A head that was replaced does not know the job.
        if reply.json()["status"] in ("SUCCEEDED", "FAILED", "STOPPED"):
            printer.join(_HEAD_TIMEOUT_SECONDS)
            return reply.json()
        time.sleep(_POLL_SECONDS)


def _request(method: str, url: str, body: Manifest | None = None) -> requests.Response:
    """Calls the Jobs API, and retries while the head does not answer. Ray's own client has no timeout."""
    headers = {"Authorization": f"Bearer {os.environ['RAY_AUTH_TOKEN']}"}
    deadline = time.monotonic() + _HEAD_TIMEOUT_SECONDS
    while True:
        try:
            reply = requests.request(method, url, json=body, headers=headers, timeout=_REQUEST_SECONDS)
            if reply.status_code != 404:
                reply.raise_for_status()
            return reply
        except requests.RequestException:
            if time.monotonic() > deadline:
                raise
        time.sleep(_POLL_SECONDS)


async def _print_log(dashboard: str, submission: str) -> None:
    try:
        async for lines in JobSubmissionClient(dashboard).tail_job_logs(submission):
            print(lines, end="", flush=True)
    except (RuntimeError, OSError) as error:
        log.warning("The log ends here. %s", error)


if __name__ == "__main__":
    sys.exit(main())
