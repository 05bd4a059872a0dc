"""Installing an overlay with kubectl: its secrets, its objects and MLflow's users."""

import base64
import json
import logging
import secrets
import shutil
import subprocess
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from ftn_platform.errors import JobError, UserError

Manifest = dict[str, Any]

S3_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
# It runs in MLflow's pod, and reads the users' passwords from its input, where no process list shows them.
SET_USERS = """
import json, os, sys, requests
admin, url = ("admin", os.environ["MLFLOW_AUTH_ADMIN_PASSWORD"]), sys.argv[1] + "/api/2.0/mlflow/users/"
for name, password in json.load(sys.stdin).items():
    exists = requests.get(url + "get", {"username": name}, auth=admin, timeout=60).ok
    method, action = ("PATCH", "update-password") if exists else ("POST", "create")
    user = {"username": name, "password": password}
    reply = requests.request(method, url + action, json=user, auth=admin, timeout=60)
    if not reply.ok:
        sys.exit(f"MLflow did not take the user {name}: {reply.text}")
"""
_USERS = ("sweeps", "service")
_PLACEHOLDERS = ("YOUR_BUCKET", "registry.example.com")
_POLL_SECONDS = 2

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Kubectl:
    context: str | None
    namespace: str = "default"

    @property
    def command(self) -> list[str]:
        return ["kubectl", *(["--context", self.context] if self.context else []), "-n", self.namespace]

    def __call__(self, *arguments: str, given: str = "") -> str:
        done = subprocess.run([*self.command, *arguments], input=given, capture_output=True, text=True)
        if done.returncode:
            raise UserError(f"kubectl {arguments[0]} failed. {done.stderr.strip()}")
        return done.stdout

    def get(self, *arguments: str) -> list[Manifest]:
        return json.loads(self("get", *arguments, "--output=json"))["items"]


def install(overlay: Path, context: str | None, s3_keys: Mapping[str, str], seconds: float) -> Kubectl:
    """Applies `overlay`, waits up to `seconds` for its servers, and returns a kubectl for its namespace.

    Secrets that exist are kept, so it is safe to repeat. `s3_keys`, if given, are those of the user's own bucket.
    """
    text, objects = _render(overlay)
    (namespace,) = (each for each in objects if each["kind"] == "Namespace")
    kubectl = Kubectl(context, namespace["metadata"]["name"])
    if "rayjobs.ray.io" not in kubectl("api-resources", "--api-group=ray.io", "--output=name"):
        raise UserError("This cluster knows no RayJobs. Install the KubeRay operator first.")
    kubectl("apply", "--filename=-", given=json.dumps(namespace))
    values = _create_secrets(kubectl, objects, s3_keys)
    log.info("%s", kubectl("apply", "--filename=-", given=text).strip())
    _wait_until_ready(kubectl, objects, seconds)
    passwords = json.dumps({user: values[f"mlflow-{user}"]["password"] for user in _USERS})
    script = ["python", "-c", SET_USERS, "http://localhost:5000"]
    kubectl("exec", "--stdin", "deployment/mlflow", "--", *script, given=passwords)
    return kubectl


def _render(overlay: Path) -> tuple[str, list[Manifest]]:
    if not shutil.which("kubectl"):
        raise UserError("kubectl is not on the PATH. Install it first.")
    if not overlay.is_dir():
        raise UserError(f"{overlay} is not a folder. Give an overlay from the repository, such as k8s/overlays/cpu.")
    text = Kubectl(None)("kustomize", str(overlay.absolute()))
    if left := [word for word in _PLACEHOLDERS if word in text]:
        raise UserError(f"The overlay still says {' and '.join(left)}. Put your own into its kustomization.yaml.")
    objects = list(YAML(typ="safe", pure=True).load_all(text))
    kinds = [each["kind"] for each in objects]
    if kinds.count("Namespace") != 1 or not {f"mlflow-{user}" for user in _USERS} <= dict(_secret_keys(objects)).keys():
        raise UserError(f"{overlay} is not an overlay of k8s/base. Start from one in k8s/overlays.")
    return text, objects


def _secret_keys(node: Any) -> Iterator[tuple[str, str]]:
    """The name and key of every secret value that a pod cannot start without."""
    if isinstance(node, dict) and "secretKeyRef" in node and not node["secretKeyRef"].get("optional"):
        yield node["secretKeyRef"]["name"], node["secretKeyRef"]["key"]
    elif isinstance(node, dict | list):
        for inner in node.values() if isinstance(node, dict) else node:
            yield from _secret_keys(inner)


def _create_secrets(kubectl: Kubectl, objects: list[Manifest], s3_keys: Mapping[str, str]) -> dict[str, dict[str, str]]:
    """Gives each missing secret random values, and returns the values of all."""
    wanted: dict[str, dict[str, str]] = {}
    for name, key in _secret_keys(objects):
        wanted.setdefault(name, {})[key] = secrets.token_hex(24)
    if s3_keys:
        wanted["s3"] = dict(s3_keys)
    existing = {
        secret["metadata"]["name"]: {
            key: base64.b64decode(value).decode() for key, value in secret.get("data", {}).items()
        }
        for secret in kubectl.get("secrets")
        if secret["metadata"]["name"] in wanted
    }
    if s3_keys and not s3_keys.items() <= existing.get("s3", s3_keys).items():
        raise UserError(
            "The secret s3 holds other keys. To replace them, delete it, install again, and restart deployment/mlflow."
        )
    for name in sorted(wanted.keys() - existing.keys()):
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": wanted[name]}
        log.info("%s", kubectl("create", "--filename=-", given=json.dumps(secret)).strip())
    return wanted | existing


def _wait_until_ready(kubectl: Kubectl, objects: list[Manifest], seconds: float) -> None:
    """Waits for the servers, and for the head of the model service, whose workers are not ready without a model."""
    servers = [
        f"{each['kind'].lower()}/{each['metadata']['name']}"
        for each in objects
        if each["kind"] in ("Deployment", "StatefulSet")
    ]
    deadline, last = time.monotonic() + seconds, None
    while True:
        waiting = [name for name in servers if "Waiting" in kubectl("rollout", "status", "--watch=false", name)]
        heads = kubectl.get("pods", "--selector=ftn-platform/role=service,ray.io/node-type=head")
        if not any(status["ready"] for pod in heads for status in pod["status"].get("containerStatuses", ())):
            waiting.append("the model service's head")
        if not waiting:
            return
        if time.monotonic() > deadline:
            raise JobError(
                f"Not ready after {seconds:g} s: {', '.join(waiting)}. See why with "
                f"`{' '.join(kubectl.command)} describe pods`, mend it, and install again."
            )
        if waiting != last:
            log.info("Waiting for %s.", ", ".join(waiting))
        last = waiting
        time.sleep(_POLL_SECONDS)
