"""The `cpu` overlay, installed in a namespace of its own on the cluster in `KUBECONFIG`, and removed afterwards."""

import base64
import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path

import pytest
import s3fs

from ..service.pods import OVERLAYS
from ..service.processes import Process, free_port

IMAGES = os.environ.get("FTN_TEST_IMAGES", f"ftn-%s:{version('ftn-platform')}")
TWO_REPLICAS = """
applications:
  - name: dial
    import_path: ftn_platform.serving.application:build
    args: {model: "models:/quickstart@champion", replicas: 2, cpus: 2, gpus: 0}
    deployments: [{name: dial, max_constructor_retry_count: 1000000}]
"""


class Installation:
    namespace = "ftn-test"

    def __init__(self, folder, stack):
        self.folder, self.stack, self._forwards = folder, stack, {}
        self.image = IMAGES % "train"

    def write_overlay(self, *service_patches):
        """With two replicas of the model service."""
        group = "/spec/rayClusterConfig/workerGroupSpecs/0"
        values = {f"{group}/{key}": 2 for key in ("replicas", "minReplicas", "maxReplicas")}
        values["/spec/serveConfigV2"] = TWO_REPLICAS
        patch = [*({"op": "replace", "path": path, "value": value} for path, value in values.items()), *service_patches]
        images = {f"ftn-{name}": (IMAGES % name).rpartition(":") for name in ("train", "serve", "mlflow")}
        overlay = {
            "namespace": self.namespace,
            "resources": [os.path.relpath(OVERLAYS / "cpu", self.folder)],
            "images": [{"name": name, "newName": new, "newTag": tag} for name, (new, _, tag) in images.items()],
            "patches": [{"target": {"kind": "RayService"}, "patch": json.dumps(patch)}],
            "configMapGenerator": [
                {"name": "ftn", "behavior": "merge", "literals": ["AWS_EC2_METADATA_DISABLED=true"]}
            ],
        }
        (self.folder / "kustomization.yaml").write_text(json.dumps(overlay))

    def kubectl(self, *arguments, given=None, check=True):
        command = ["kubectl", "-n", self.namespace, *arguments]
        done = subprocess.run(command, input=given and json.dumps(given), capture_output=True, text=True, timeout=600)
        assert not (check and done.returncode), done.stderr
        return done.stdout

    def get(self, *arguments):
        found = json.loads(self.kubectl("get", *arguments, "-o", "json"))
        return found.get("items", found)

    def pods(self, role, kind):
        """The names of the ready ones."""
        return [
            pod["metadata"]["name"]
            for pod in self.get("pods", "-l", f"ftn-platform/role={role},ray.io/node-type={kind}")
            if "deletionTimestamp" not in pod["metadata"]
            and any(
                each["type"] == "Ready" and each["status"] == "True" for each in pod["status"].get("conditions", ())
            )
        ]

    def secret(self, name, key):
        return base64.b64decode(self.get("secret", name)["data"][key]).decode()

    def forward(self, service, port):
        """A new address of the service on this machine. A port-forward ends with the pod that it reached."""
        if earlier := self._forwards.get(service):
            earlier.kill()
        local = free_port()
        command = ["kubectl", "-n", self.namespace, "port-forward", f"service/{service}", f"{local}:{port}"]
        process = self._forwards[service] = self.stack.enter_context(Process(command, self.folder / service))
        process.until(lambda: "Forwarding" in process.out)
        return f"http://127.0.0.1:{local}"

    def ftn(self, *arguments):
        folder = self.folder / f"{arguments[0]}-{time.monotonic_ns()}"
        return self.stack.enter_context(Process([sys.executable, "-m", "ftn_platform", *arguments], folder))

    def until(self, condition, seconds=900):
        deadline = time.monotonic() + seconds
        while not (value := condition()):
            assert time.monotonic() < deadline, self.kubectl("get", "pods,rayjobs,rayservices")
            time.sleep(2)
        return value


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """With FTN_TEST_KEEP set, the namespace stays, to be looked at."""
    assert os.environ.get("KUBECONFIG"), "Set KUBECONFIG, or run these tests with make test-cluster."
    with ExitStack() as stack:
        cluster = Installation(tmp_path_factory.mktemp("overlay"), stack)
        if not os.environ.get("FTN_TEST_KEEP"):
            stack.callback(cluster.kubectl, "delete", "namespace", cluster.namespace, "--ignore-not-found")
        cluster.write_overlay()
        cluster.ftn("install", cluster.folder).ends()
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL_S3"):
            patch.delenv(name, raising=False)
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            patch.setenv(name, cluster.secret("s3", name))
        patch.setenv("AWS_ENDPOINT_URL", cluster.forward("s3", 8333))
        patch.setenv("FTN_IMAGE", cluster.image)
        patch.setenv("FTN_HOME", str(cluster.folder / "workspace"))
        yield cluster


@pytest.fixture(scope="session")
def bucket(cluster):
    return s3fs.S3FileSystem(skip_instance_cache=True, use_listings_cache=False)


@pytest.fixture(scope="session")
def submit(cluster, tiny, photos):
    """Starts `ftn submit` on a tiny sweep of uploaded images. Each name has its own folder in the bucket."""
    splits = ("train", "validation", "test")
    for split in splits:
        if not s3fs.S3FileSystem(skip_instance_cache=True).exists(f"ftn/data/{split}"):
            cluster.ftn("shards", photos / split, f"s3://ftn/data/{split}").ends()

    def submit(name, *more, variants=None):
        sweep = Path(cluster.folder, f"{name}.yaml")
        variants = variants or {"full": {}, "ftn": {"method.name": "ftn"}}
        sweep.write_text(json.dumps({"pipeline": "quickstart", "variants": variants}))
        settings = [*tiny, *(f"data.{split}=s3://ftn/data/{split}" for split in splits), f"storage=s3://ftn/{name}"]
        settings += [f"name={name}", "resources.gpus_per_worker=0", "resources.cpus_per_worker=1"]
        return cluster.ftn("submit", sweep, *settings, *more, "-n", cluster.namespace, "--json")

    return submit


@pytest.fixture
def mlflow(cluster, monkeypatch):
    """Opens MLflow to this machine, as the user `sweeps`, and returns a client."""
    from mlflow import MlflowClient

    def connect():
        cluster.kubectl("rollout", "status", "deployment/mlflow")
        monkeypatch.setenv("MLFLOW_TRACKING_URI", url := cluster.forward("mlflow", 5000))
        monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "sweeps")
        monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", cluster.secret("mlflow-sweeps", "password"))
        return MlflowClient(url, url)

    return connect
