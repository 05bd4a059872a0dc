"""Creating and following RayJobs, through the user's kubeconfig."""

import itertools
import json
import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from kubernetes import client, config
from kubernetes.client.exceptions import ApiException
from urllib3.exceptions import HTTPError

from ftn_platform.cluster.manifest import Manifest
from ftn_platform.errors import UserError
from ftn_platform.outages import Outage

_ENDED = ("Complete", "Failed", "ValidationFailed")
_TIMEOUT_SECONDS = 30
_QUIET_LOG_SECONDS = 300
_POLL_SECONDS = 2

log = logging.getLogger(__name__)


class RayJobs:
    """Those of one namespace."""

    def __init__(self, context: str | None, namespace: str) -> None:
        logging.getLogger("urllib3").setLevel(logging.ERROR)  # It warns of each attempt to connect.
        try:
            connection = config.new_client_from_config(os.environ.get("KUBECONFIG"), context)
        except config.ConfigException as error:
            raise UserError(f"Your kubeconfig cannot be used: {error} Set KUBECONFIG or --context.") from None
        # The client's own types make every field optional.
        self._core: Any = client.CoreV1Api(connection)
        self._custom: Any = client.CustomObjectsApi(connection)
        self._namespace = namespace
        self._kind = {"group": "ray.io", "version": "v1", "plural": "rayjobs", "namespace": namespace}

    def create(self, job: Manifest) -> tuple[str, bool]:
        """The job's name, and whether it is new. One that has not ended is not made twice; one that has is kept."""
        self._check_account(job["spec"]["submitterPodTemplate"]["spec"]["serviceAccountName"])
        for count in itertools.count(1):
            name = job["metadata"]["name"] + (f"-{count}" if count > 1 else "")
            named = job | {"metadata": job["metadata"] | {"name": name}}
            with self._explaining():
                try:
                    self._custom.create_namespaced_custom_object(
                        **self._kind, body=named, field_validation="Strict", _request_timeout=_TIMEOUT_SECONDS
                    )
                except ApiException as error:
                    if error.status != 409:
                        raise
                else:
                    return name, True
                earlier = self._get(name)
            if _state(earlier) not in _ENDED and "deletionTimestamp" not in earlier["metadata"]:
                break
        return name, False

    def follow(self, name: str, show: Callable[[str], None]) -> str:
        """Shows the job's states and log until it ends, and returns its last state."""
        outage, shown, last = Outage("Kubernetes does not answer"), dict[str, str](), ""
        while True:
            with self._explaining():
                job = outage.retry(lambda: self._get(name), _is_transient)
            # The rest of the message repeats the log.
            state, message = _state(job), job.get("status", {}).get("message", "").partition(", last available")[0]
            if state != last:
                show(f"{name}: {state}. {message if state in _ENDED else ''}".strip())
            last = state
            # The pod may be starting or gone, and a quiet connection gets dropped.
            with suppress(ApiException, HTTPError):
                self._show_logs(name, shown, show)
            if state in _ENDED:
                return state
            time.sleep(_POLL_SECONDS)

    def _check_account(self, name: str) -> None:
        """Without its service account the submitter pod is never made, and the job would wait for ever."""
        with self._explaining():
            try:
                self._core.read_namespaced_service_account(name, self._namespace, _request_timeout=_TIMEOUT_SECONDS)
            except ApiException as error:
                if error.status == 404:
                    raise UserError(
                        f"The namespace {self._namespace} lacks the service account {name}. "
                        "Run ftn install, or pass --namespace."
                    ) from None
                if error.status != 403:  # A user may have the right to submit, and no other.
                    raise

    def _get(self, name: str) -> Manifest:
        return self._custom.get_namespaced_custom_object(**self._kind, name=name, _request_timeout=_TIMEOUT_SECONDS)

    def _show_logs(self, name: str, shown: dict[str, str], show: Callable[[str], None]) -> None:
        """The submitter pod repeats the driver's log. `shown` has the time of each pod's last line."""
        selector = f"batch.kubernetes.io/job-name={name}"
        pods = self._core.list_namespaced_pod(
            self._namespace, label_selector=selector, _request_timeout=_TIMEOUT_SECONDS
        )
        for pod in sorted(pods.items, key=lambda pod: pod.metadata.creation_timestamp):
            stream = self._core.read_namespaced_pod_log(
                pod.metadata.name,
                self._namespace,
                follow=True,
                timestamps=True,
                _preload_content=False,
                _request_timeout=(_TIMEOUT_SECONDS, _QUIET_LOG_SECONDS),
            )
            before = shown.get(pod.metadata.uid, "")
            for line in stream:
                stamp, _, text = line.decode(errors="replace").rstrip("\n").partition(" ")
                if stamp > before:
                    show(text)
                    shown[pod.metadata.uid] = stamp

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except HTTPError:
            raise UserError("The Kubernetes API server does not answer. Check with: kubectl cluster-info") from None
        except ApiException as error:
            try:
                reason = json.loads(error.body or "")["message"]
            except (ValueError, KeyError):
                reason = "it knows no RayJobs, so install the KubeRay operator" if error.status == 404 else error.reason
            cure = " Run ftn install, or pass --namespace." if reason.startswith("namespaces") else ""
            raise UserError(f"Kubernetes refused: {reason}.{cure}") from None


def _state(job: Manifest) -> str:
    return job.get("status", {}).get("jobDeploymentStatus") or "New"


def _is_transient(error: Exception) -> bool:
    return isinstance(error, HTTPError) or (
        isinstance(error, ApiException) and error.status in (429, 500, 502, 503, 504)
    )
