"""docs/operations.md on real pods, with the real operators."""

import json
import os
import re
from collections import Counter
from pathlib import Path

import pytest
import requests

# The base must outlast a pod's grace period of 30 seconds. Fewer steps do that on a slow machine.
STEPS = os.environ.get("FTN_TEST_STEPS", 5000)
# Four clients that send requests without a pause, each over a new connection, and print a line for each reply.
LOAD = """
import io, os, threading, time, PIL.Image, requests
PIL.Image.effect_noise((64, 64), 30).convert("RGB").save(image := io.BytesIO(), "png")
url, token = "http://dial-serve-svc:8000/v1/apply?level=35", {"Authorization": "Bearer " + os.environ["TOKEN"]}
def send():
    while True:
        try:
            reply = requests.post(url, image.getvalue(), headers=token, timeout=120)
            line = f"{reply.status_code} {reply.headers.get('X-Model-Version', reply.text[:80])!r}"
        except requests.RequestException as error:
            line = f"lost {error!r}"
        os.write(1, f"{line}\\n".encode())
        time.sleep(0.2)
for _ in range(4):
    threading.Thread(target=send).start()
"""


def job_name(command):
    return command.until(lambda: re.search(r"Created (\S+),", command.err))[1]


def variants(client, name):
    return sorted(version.tags["variant"] for version in client.search_model_versions(f"name = '{name}'"))


@pytest.fixture(autouse=True)
def no_earlier_sweep(cluster):
    cluster.kubectl("delete", "rayjobs", "--all")
    cluster.until(lambda: not cluster.get("pods", "-l", "ftn-platform/role=sweep"))


@pytest.fixture(scope="module")
def champion(submit):
    """The command of the first sweep, which has ended."""
    return submit("quickstart", "base.steps=200", "promote=true", "--parallel=2", "--follow").ends()


def test_installing_again_keeps_the_secrets_and_the_pods(cluster):
    def state():
        secrets = {each["metadata"]["name"]: each["data"] for each in cluster.get("secrets")}
        return secrets, {pod["metadata"]["uid"] for pod in cluster.get("pods", "-l", "app.kubernetes.io/name=mlflow")}

    before = state()
    cluster.ftn("install", cluster.folder).ends()
    assert state() == before
    labels = cluster.get("namespace", cluster.namespace)["metadata"]["labels"]
    assert labels["pod-security.kubernetes.io/enforce"] == "restricted"


def test_the_check_passes_with_a_job_that_spans_two_pods(submit):
    log = submit("check", "resources.workers=2", "--check").ends().err
    assert len(set(re.findall(r"worker \d on (\S+)", log))) == 2
    assert log.count("summed 4 MB over 2 worker(s)") == 2


def test_the_service_replies_as_ftn_apply_does_with_the_champion(cluster, champion, mlflow, photos):
    assert variants(mlflow(), "quickstart") == ["ftn", "full"]
    cluster.kubectl("wait", "--for=condition=Ready", "rayservice/dial", "--timeout=590s")
    url, photo = f"{cluster.forward('dial-serve-svc', 8000)}/v1/apply?level=35", photos / "test" / "0.png"
    token = {"Authorization": f"Bearer {cluster.secret('serve', 'token')}"}
    out = Path("out.png").absolute()
    cluster.ftn("apply", "models:/quickstart@champion", photo, "--level=35", "-o", out).ends()
    assert requests.post(url, photo.read_bytes(), headers=token, timeout=60).content == out.read_bytes()
    assert requests.post(url, photo.read_bytes(), timeout=60).status_code == 401


def test_the_report_and_the_saved_view_are_in_the_clusters_mlflow(cluster, champion, mlflow):
    experiment, page = mlflow().get_experiment_by_name("quickstart"), Path("report.html").absolute()
    cluster.ftn("report", "quickstart", "-o", page).ends()
    assert "models:/quickstart/2" in page.read_text("utf-8")
    number, view = re.search(
        r"http://localhost:5000/#/experiments/(\d+)/runs\S*viewStateShareKey=(\w+)", champion.err
    ).groups()
    assert number == experiment.experiment_id
    assert any(tag.endswith(view) for tag in experiment.tags)


class Load:
    def __init__(self, cluster):
        self._cluster = cluster

    def replies(self):
        return self._cluster.kubectl("logs", "load", check=False).splitlines()

    def reaches(self, version):
        """Waits for 40 new replies in a row from `version`."""
        start = len(self.replies())
        self._cluster.until(lambda: self.replies()[start:][-40:] == [f"200 '{version}'"] * 40)

    def failures(self):
        return Counter(line for line in self.replies() if not line.startswith("200 "))


@pytest.fixture
def load(cluster, champion):
    """Steady requests from a pod, since a port-forward would bypass the Service."""
    cluster.kubectl("wait", "--for=condition=Ready", "rayservice/dial", "--timeout=590s")
    head = cluster.get("rayservice", "dial")["spec"]["rayClusterConfig"]["headGroupSpec"]["template"]
    container = {key: head["spec"]["containers"][0][key] for key in ("name", "image", "securityContext")} | {
        "command": ["python", "-c", LOAD],
        "env": [{"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "serve", "key": "token"}}}],
    }
    spec = {"securityContext": head["spec"]["securityContext"], "containers": [container], "restartPolicy": "Never"}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": head["metadata"] | {"name": "load"}, "spec": spec}
    cluster.kubectl("create", "-f", "-", given=pod)
    load = Load(cluster)
    yield load
    print(Counter(load.replies()))
    cluster.kubectl("delete", "pod", "load", "--now")


def test_a_promotion_and_a_rollback_lose_no_request(cluster, load, mlflow):
    first = int(mlflow().get_model_version_by_alias("quickstart", "champion").version)
    load.reaches(first)
    cluster.ftn("promote", f"models:/quickstart/{3 - first}", "--force").ends()
    load.reaches(3 - first)
    cluster.ftn("rollback", "quickstart").ends()
    load.reaches(first)
    assert not load.failures()


def test_a_deleted_worker_pod_of_the_service_loses_no_request(cluster, load, mlflow):
    version = mlflow().get_model_version_by_alias("quickstart", "champion").version
    load.reaches(version)
    cluster.kubectl("delete", "pod", cluster.pods("service", "worker")[0])
    cluster.until(lambda: len(cluster.pods("service", "worker")) == 2)
    load.reaches(version)
    assert not load.failures()


def test_a_rolling_update_loses_no_request(cluster, load, mlflow):
    version = mlflow().get_model_version_by_alias("quickstart", "champion").version
    load.reaches(version)
    (old,) = cluster.get("rayclusters", "-l", "ray.io/originated-from-cr-name=dial")
    path = "/spec/rayClusterConfig/headGroupSpec/template/metadata/annotations"
    cluster.write_overlay({"op": "add", "path": path, "value": {"replaces": old["metadata"]["name"]}})
    cluster.ftn("install", cluster.folder).ends()
    cluster.until(lambda: not cluster.get("pods", "-l", f"ray.io/cluster={old['metadata']['name']}"))
    load.reaches(version)
    assert not load.failures()


def delete_a_worker(cluster):
    cluster.kubectl("delete", "pod", cluster.pods("sweep", "worker")[0])


def delete_the_head(cluster):
    cluster.kubectl("delete", "pod", *cluster.pods("sweep", "head"))


def delete_mlflow(cluster):
    cluster.kubectl("delete", "pod", "-l", "app.kubernetes.io/name=mlflow")


def freeze_the_head(cluster):
    """As when its node dies, the pod stays and nothing in it answers."""
    cluster.kubectl("exec", *cluster.pods("sweep", "head"), "-c", "head", "--", "bash", "-c", "kill -STOP -1")


@pytest.fixture
def sweep_through(cluster, submit, bucket, mlflow):
    """Runs a sweep, breaks something once its base has a checkpoint, and returns its log."""

    def run(fault):
        name = fault.__name__.replace("_", "-")
        settings = ["resources.workers=2", f"base.steps={STEPS}", "training.checkpoint_seconds=2", "--parallel=1"]
        command = submit(name, *settings, "--follow")
        command.until(lambda: any("step-" in path for path in bucket.find(f"ftn/{name}/checkpoints")), 1)
        fault(cluster)
        log = command.ends().err
        assert "steps on 2 × cpu" in log
        # Workers train on for a while without their head, and may finish the base.
        resumed = "base: (going on from its checkpoint|reused)"
        assert re.search("MLflow does not answer" if fault is delete_mlflow else resumed, log)
        assert variants(mlflow(), name) == ["ftn", "full"]
        return log

    return run


@pytest.mark.parametrize("fault", [delete_a_worker, delete_the_head, delete_mlflow])
def test_a_sweep_of_two_pod_jobs_ends_with_one_version_per_variant(sweep_through, fault):
    sweep_through(fault)


@pytest.mark.parametrize(
    ("name", "settings", "cause", "registered"),
    [
        ("diverging", [], "diverged", ["sound"]),
        ("misaddressed", ["data.test=s3://ftn/nothing"], "s3://ftn/nothing", []),
    ],
)
def test_a_sweep_that_fails_uses_one_cluster_and_keeps_its_log(
    cluster, submit, mlflow, name, settings, cause, registered
):
    both = {"sound": {}, "broken": {"adaptation.learning_rate": 1e30}}
    command = submit(name, *settings, "--parallel=1", "--follow", variants=both)
    assert json.loads(command.ends(1).out)["state"] == "Failed"
    job = job_name(command)
    assert cluster.get("rayjob", job)["status"]["failed"] == 1
    cluster.until(lambda: not cluster.get("rayclusters", "-l", f"ray.io/originated-from-cr-name={job}"))
    assert cause in cluster.kubectl("logs", f"job/{job}")
    assert variants(mlflow(), name) == registered


@pytest.fixture
def queue(cluster):
    """A LocalQueue with the cores of one sweep: 1 for the head, 1 for a worker, and a little for the submitter."""
    if not cluster.kubectl("api-resources", "--api-group=kueue.x-k8s.io", "-o", "name"):
        pytest.skip("Kueue is not installed")
    name = cluster.namespace
    quotas = [{"name": "cpu", "nominalQuota": 3}, {"name": "memory", "nominalQuota": "100Gi"}]
    group = {"coveredResources": ["cpu", "memory"], "flavors": [{"name": name, "resources": quotas}]}
    specs = {
        "ResourceFlavor": {},
        "ClusterQueue": {"namespaceSelector": {}, "resourceGroups": [group]},
        "LocalQueue": {"clusterQueue": name},
    }
    items = [
        {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": kind, "metadata": {"name": name}, "spec": spec}
        for kind, spec in specs.items()
    ]
    objects = {"apiVersion": "v1", "kind": "List", "items": items}
    cluster.kubectl("apply", "-f", "-", given=objects)
    yield name
    cluster.kubectl("delete", "--wait=false", "-f", "-", given=objects)


def test_under_kueue_a_second_sweep_waits_for_the_quota_of_the_first(cluster, submit, queue):
    options = [f"--queue={queue}", "--parallel=1", "--follow"]
    first = submit("first", *options, variants={"full": {}})
    first.says(": Initializing")
    second = submit("second", *options, variants={"full": {}})
    second.says(": Suspended")
    second.until(lambda: any("insufficient unused quota" in json.dumps(each) for each in cluster.get("workloads")), 1)
    earlier, later = (cluster.get("rayjob", job_name(command.ends()))["status"] for command in (first, second))
    assert earlier["endTime"] <= later["startTime"]


def test_a_sweep_whose_head_falls_silent_gets_a_new_cluster(sweep_through):
    log = sweep_through(freeze_the_head)
    assert "The head does not answer" in log
    assert log.count(": Initializing") == 2
