"""What `ftn submit` would create, run on a real Ray cluster against MLflow, Postgres and S3, while things break.

The cluster is a head without CPUs and two worker nodes. Each has a home and a working folder of its own.
"""

import json
import shlex
import signal
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest
import requests
import torch
from mlflow import MlflowClient
from safetensors import safe_open
from safetensors.torch import save_file

import ftn_platform as ftn

from .pods import SECRETS
from .processes import RAY_ON_LOOPBACK, free_port

pytestmark = pytest.mark.service

OUTAGE_SECONDS = 30
TOKEN = "secret-of-the-cluster"


class Cluster:
    """Starts nodes and entrypoints as KubeRay does."""

    def __init__(self, pods, folder, stack):
        self._pods, self._folder, self._stack, self._started = pods, folder, stack, 0
        port = free_port()
        self._environment = {
            "RAY_ADDRESS": f"127.0.0.1:{port}",
            "RAY_AUTH_MODE": pods.objects["RayJob", "quickstart"]["spec"]["rayClusterSpec"]["authOptions"]["mode"],
            "RAY_AUTH_TOKEN": TOKEN,
            # These are for one busy machine: loopback only, no lower priority for workers, and time to drain.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "GLOO_SOCKET_IFNAME": "lo",
            "RAY_worker_niceness": "0",
            "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S": "600",
        }
        self._spec = pods.objects["RayJob", "quickstart"]["spec"]["rayClusterSpec"]
        scratch = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))  # Sockets need it short.
        options = ["--head", f"--port={port}", "--include-dashboard=false", f"--temp-dir={scratch}"]
        self.head = self._node(self._spec["headGroupSpec"], [*options, f"--ray-client-server-port={free_port()}"])
        self.nodes = []

    def grow(self):
        """Up to the overlay's number of workers, as the operator would."""
        (group,) = self._spec["workerGroupSpecs"]
        cpus = group["template"]["spec"]["containers"][0]["resources"]["limits"]["cpu"]
        self.nodes = [node for node in self.nodes if node.popen.poll() is None]
        while len(self.nodes) < group["replicas"]:
            self.nodes.append(
                self._node(group, [f"--address={self._environment['RAY_ADDRESS']}", f"--num-cpus={cpus}"])
            )

    def run(self, job, folder, **more):
        template = job["spec"]["rayClusterSpec"]["headGroupSpec"]["template"]
        command = [*shlex.split(job["spec"]["entrypoint"]), "--json"]
        return self._pods.start(template, Path(folder).absolute(), command, **self._environment | more)

    def workers(self):
        def is_worker(process):
            with suppress(psutil.Error):
                return " ".join(process.cmdline()).startswith(("ray::Trial", "ray::Worker"))

        return [process for node in self.nodes for process in node.descendants() if is_worker(process)]

    def _node(self, group, options):
        self._started += 1
        options = [*options, *(f"--{name}={value}" for name, value in group["rayStartParams"].items())]
        options += ["--node-ip-address=127.0.0.1", "--min-worker-port=0", "--max-worker-port=0"]
        command = [
            sys.executable,
            "-c",
            RAY_ON_LOOPBACK,
            "start",
            "--block",
            f"--dashboard-agent-listen-port={free_port()}",
            *options,
        ]
        folder = self._folder / f"node-{self._started}"
        node = self._pods.start(group["template"], folder, command, PYTHONUNBUFFERED="1", **self._environment)
        self._stack.enter_context(node).until(lambda: "Ray runtime started" in node.out + node.err)
        return node


@pytest.fixture(scope="module")
def running_cluster(pods, mlflow_server, tmp_path_factory):
    with ExitStack() as stack:
        yield Cluster(pods, tmp_path_factory.mktemp("ray"), stack)


@pytest.fixture
def cluster(running_cluster):
    running_cluster.grow()
    return running_cluster


@pytest.fixture
def manifest(cli, tiny, photos, bucket):
    """The RayJob for two variants with two workers each, from images that were uploaded as `ftn submit` advises."""
    Path("study.yaml").write_text("pipeline: quickstart\nsearch: {method.groups: [1, 4]}")
    data = [f"data.{split}={bucket / split}" for split in ("train", "validation", "test")]
    for split in ("train", "validation", "test"):
        assert cli("shards", photos / split, bucket / split).status == 0
    settings = [*tiny, *data, f"storage={bucket / 'state'}", "resources.workers=2", "resources.gpus_per_worker=0"]
    settings.append("resources.cpus_per_worker=1")  # The nodes have the overlay's size.
    return lambda *more: cli("submit", "study.yaml", *settings, *more, "--dry-run", "--json").json


@pytest.fixture
def reader(mlflow_server, monkeypatch):
    """MLflow as the model service sees it."""
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_server.url)
    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "service")
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", SECRETS["mlflow-service"]["password"])
    return MlflowClient(mlflow_server.url, mlflow_server.url)


def runs(reader, name):
    return reader.search_runs([reader.get_experiment_by_name(name).experiment_id])


def checkpoints(bucket):
    """The newest step of each job that has one."""
    paths = sorted(bucket.fs.find(f"{bucket.path}/state/checkpoints/"))
    return {Path(path).parent.name: int(Path(path).stem[5:]) for path in paths if path.endswith(".safetensors")}


def results(bucket):
    return sum(path.endswith("result.json") for path in bucket.fs.find(f"{bucket.path}/state/results/"))


def test_a_sweep_ends_with_one_version_per_variant_whatever_breaks(
    cluster, manifest, bucket, s3_link, mlflow_server, reader
):
    # With a checkpoint at every step, each fault has a long stretch of training to fall in.
    job = manifest("name=faults", "base.steps=300", "adaptation.steps=150", "training.checkpoint_seconds=0")

    def newest():
        return max(checkpoints(bucket).values(), default=0)

    with cluster.run(job, "first") as first:
        first.until(lambda: newest() > 5)
        cluster.workers()[0].kill()
        first.says("base: going on from its checkpoint")

        before = newest()
        first.until(lambda: newest() > before + 5)
        cluster.nodes[0].kill()
        first.says("for more nodes")
        cluster.grow()
        first.says("base: going on from its checkpoint", times=2)

        first.until(lambda: len(checkpoints(bucket)) == 2)
        first.popen.kill()

    with cluster.run(job, "second") as second:  # On another machine, as far as it can tell.
        second.says("going on from its checkpoint")
        s3_link.down()
        try:
            time.sleep(OUTAGE_SECONDS)
            second.says("S3 does not answer")
        finally:
            s3_link.up()

        second.until(lambda: len(checkpoints(bucket)) == 3)
        mlflow_server.process.kill()
        try:
            time.sleep(OUTAGE_SECONDS)
            second.until(lambda: results(bucket) == 3)
            second.says("MLflow does not answer")
        finally:
            mlflow_server.start()
        models = json.loads(second.ends().out)["models"]

    assert "base: reused" in second.err
    assert (first.err + second.err).count(" steps on 2 × cpu") == (first.err + second.err).count(" steps on ")
    versions = reader.search_model_versions("name = 'faults'")
    assert sorted(version.tags["variant"] for version in versions) == ["groups=1", "groups=4"]
    assert sorted(model["uri"] for model in models) == ["models:/faults/1", "models:/faults/2"]
    assert [run.info.status for run in runs(reader, "faults")] == ["FINISHED"] * 4
    for model in models:
        stored, registered = ftn.load(model["folder"]), ftn.load(model["uri"])
        torch.testing.assert_close(registered.state_dict(), stored.state_dict(), rtol=0, atol=0)
    last = reader.get_model_version("faults", "2").run_id  # It trained while MLflow was down.
    assert {metric.step for metric in reader.get_metric_history(last, "loss")} == set(range(1, 151))
    assert bucket.fs.find("ftn/mlflow/")
    assert [file.path[-12:] for file in reader.list_artifacts(last, "logs")][-2:] == ["worker-0.txt", "worker-1.txt"]

    records = [
        json.dumps(job),
        first.err,
        second.err,
        second.out,
        mlflow_server.process.err,
        str(runs(reader, "faults")),
    ]
    assert not any("secret-of" in text or "secret/of" in text for text in records)


def test_a_notice_of_preemption_and_sigterm_each_bring_a_checkpoint(cluster, manifest, bucket, reader):
    job = manifest("name=notice", "base.steps=10000000", "training.checkpoint_seconds=100000")
    with cluster.run(job, "driver") as driver:
        driver.says("/10000000")
        assert checkpoints(bucket) == {}
        cluster.nodes[0].popen.terminate()
        (noticed,) = driver.until(lambda: checkpoints(bucket)).values()
        cluster.nodes[0].kill()
        cluster.grow()
        driver.says(f"going on from its checkpoint at step {noticed}")
        driver.says("/10000000", times=driver.err.count("/10000000") + 1)
        driver.popen.send_signal(signal.SIGTERM)
        driver.ends(143)
    assert max(checkpoints(bucket).values()) > noticed
    assert [run.info.status for run in runs(reader, "notice")] == ["KILLED"] * 2


def test_a_job_that_dies_again_and_again_fails_in_the_end(cluster, manifest, reader):
    job = manifest("name=doomed", "base.steps=10000000", "resources.workers=1", "resources.retries=1")
    cluster.head.until(lambda: not cluster.workers())
    with cluster.run(job, "driver") as driver:
        for attempt in (1, 2):
            driver.says("base: 10000000 steps", times=attempt)
            for worker in cluster.workers():
                worker.kill()
        driver.ends(1)
    assert driver.err.count("starts again (1 of 1). The actor") == 1
    assert [run.info.status for run in runs(reader, "doomed")] == ["FAILED"] * 4


def test_the_check_tries_everything_and_workers_get_weights_from_storage(cluster, manifest, vgg, tmp_path):
    # The layers that the metric reads are a tenth of the file.
    with safe_open(vgg, "pt") as file:
        names = [name for name in file.keys() if name.startswith("features")]  # noqa: SIM118
        save_file({name: file.get_tensor(name) for name in names}, "vgg16.safetensors")
    job = manifest("--check", "evaluation.metrics=[lpips]")
    with cluster.run(job, "driver", FTN_WEIGHTS=str(tmp_path), MLFLOW_TRACKING_PASSWORD="a-wrong-one") as driver:
        checks = json.loads(driver.ends(1).out)["checks"]
    (failed,) = [check for check in checks if not check["passed"]]
    assert "MLFLOW_TRACKING_PASSWORD" in failed["detail"]
    assert "a-wrong-one" not in driver.out + driver.err
    details = [check["detail"] for check in checks]
    assert details.count("vgg16.safetensors") == details.count("summed 4 MB over 2 worker(s) with gloo") == 2

    with cluster.run(job, "again") as driver:  # Now the head too has the weights only from storage.
        assert len(json.loads(driver.ends().out)["checks"]) == 11


def test_mlflow_lets_no_stranger_in_and_the_service_only_reads(mlflow_server):
    def request(path, auth, **body):
        return requests.post(
            f"{mlflow_server.url}/api/2.0/mlflow/{path}", json=body, auth=auth, headers={"Host": "mlflow:5000"}
        )

    sweeps, service = ((name, SECRETS[f"mlflow-{name}"]["password"]) for name in ("sweeps", "service"))
    assert request("experiments/search", None, max_results=1).status_code == 401
    assert request("registered-models/create", sweeps, name="kept").ok
    assert request("registered-models/set-tag", service, name="kept", key="a", value="b").status_code == 403
