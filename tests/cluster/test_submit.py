"""`ftn submit --dry-run`. The service tests give its manifests to an API server, and run them."""

import re
from pathlib import Path

import pytest
import yaml as yaml_1_1
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML

from ftn_platform.cluster.portable import portable
from ftn_platform.cluster.sizing import size_for, with_defaults
from ftn_platform.cluster.yaml_writer import to_yaml
from ftn_platform.config import load_pipeline, load_sweep
from ftn_platform.orchestration.cluster import Cluster, concurrency

BUCKET = "storage=s3://bucket/sweeps"
QUICKSTART = load_pipeline("quickstart", {})


def pods(job):
    cluster = job["spec"]["rayClusterSpec"]
    return cluster["headGroupSpec"]["template"], cluster["workerGroupSpecs"][0]["template"]


def test_the_pod_reads_the_sweep_that_was_checked_here(cli):
    overrides = {"storage": "s3://bucket/$(HOME) 'x'", "data.test": "s3://bucket/“é” 😀::*.png", "name": "007 no"}
    answer = cli("submit", "methods", *(f"{key}={value}" for key, value in overrides.items()), "--dry-run")
    head, _ = pods(yaml_1_1.safe_load(answer.out))
    for name in ("sweep", "pipeline"):
        Path(f"{name}.yaml").write_text(head["metadata"]["annotations"][f"ftn-platform/{name}"])
    shipped = load_sweep("sweep.yaml", {})
    assert shipped == portable(load_sweep("methods", overrides))
    assert shipped.variants["dni network.name=cfsnet-10 adaptation.steps=20000"].network.blocks == 10


@given(st.one_of(st.text(), st.sampled_from(["no", "1e3", "0o7", "1_0", "~", "a: b\n c \n", "2024-05-01", "On"])))
def test_any_text_reads_the_same_in_both_versions_of_yaml(text):
    content = {"value": text, "keys": {text[:20]: 1}}
    assert YAML(typ="safe", pure=True).load(to_yaml(content)) == yaml_1_1.safe_load(to_yaml(content)) == content


@given(
    st.lists(
        st.tuples(
            st.sampled_from([(1, 0), (3, 0), (1, 0.1), (1, 0.4), (1, 1), (2, 1), (5, 1)]), st.sampled_from([None, 1, 6])
        ),
        min_size=1,
        max_size=12,
    ),
    st.integers(1, 12),
    st.integers(1, 8),
)
def test_the_pods_hold_as_many_jobs_at_once_as_was_asked(variants, parallel, gpus_per_pod):
    resources = [
        QUICKSTART.resources.model_copy(update={"workers": workers, "gpus_per_worker": gpus, "cpus_per_worker": cpus})
        for (workers, gpus), cpus in variants
    ]
    size = size_for([QUICKSTART.model_copy(update={"resources": each}) for each in resources], parallel, gpus_per_pod)
    assert size.jobs == min(parallel, len(variants))
    assert size.gpus <= gpus_per_pod
    pods = Cluster(False, [{"CPU": size.cpus, "GPU": size.gpus}] * size.pods, 0)
    assert all(
        concurrency(pods.allocate(with_defaults(each), size.jobs), pods.nodes) >= size.jobs for each in resources
    )


@pytest.mark.parametrize(
    ("arguments", "replicas", "gpus"),
    [
        ([], 4, "1"),
        (["resources.gpus_per_worker=0.25"], 1, "1"),
        (["resources.workers=4", "--parallel=2", "--gpus-per-pod=4"], 2, "4"),
        (["resources.workers=2", "--check"], 2, "1"),
        (["resources.gpus_per_worker=0"], 4, None),
    ],
)
def test_the_worker_group_is_sized_from_the_sweep(cli, arguments, replicas, gpus):
    job = cli("submit", "quickstart", BUCKET, *arguments, "--dry-run", "--json").json
    assert job["spec"]["rayClusterSpec"]["workerGroupSpecs"][0]["maxReplicas"] == replicas
    assert pods(job)[1]["spec"]["containers"][0]["resources"]["limits"].get("nvidia.com/gpu") == gpus


@pytest.mark.parametrize(("options", "least"), [([], 0), (["--queue=team"], 4), (["--check"], 1)])
def test_the_worker_group_scales_from_zero_unless_its_size_must_be_fixed(cli, options, least):
    cluster = cli("submit", "quickstart", BUCKET, *options, "--dry-run", "--json").json["spec"]["rayClusterSpec"]
    (group,) = cluster["workerGroupSpecs"]
    assert (group["replicas"], group["minReplicas"]) == (least, least)
    assert cluster["enableInTreeAutoscaling"] == ("autoscalerOptions" in cluster) == (least == 0)


@pytest.mark.parametrize(("gpus", "cpus"), [(None, 3), (0, 2), (0.25, 1)])
def test_the_sweep_is_shipped_with_the_cores_of_each_worker(gpus, cpus):
    sweep = portable(load_sweep("quickstart", {"storage": "s3://bucket", "resources.gpus_per_worker": gpus}))
    assert {pipeline.resources.cpus_per_worker for pipeline in sweep.variants.values()} == {cpus}


def test_the_options_place_the_pods_and_only_the_workers_go_to_spot_nodes(cli):
    options = "--image r/i:1 -n lab --service-account me --node-selector pool=spot --toleration spot=true:NoExecute"
    job = cli("submit", "quickstart", BUCKET, *options.split(), "--queue=team", "--dry-run", "--json").json
    head, worker = (template["spec"] for template in pods(job))
    submitter = job["spec"]["submitterPodTemplate"]["spec"]
    assert {pod["containers"][0]["image"] for pod in (head, worker, submitter)} == {"r/i:1"}
    assert [pod["serviceAccountName"] for pod in (head, worker, submitter)] == ["me", "me", "ftn-submitter"]
    assert (worker["nodeSelector"], head.get("nodeSelector"), head.get("tolerations")) == ({"pool": "spot"}, None, None)
    assert {"key": "spot", "operator": "Equal", "value": "true", "effect": "NoExecute"} in worker["tolerations"]
    assert (job["metadata"]["namespace"], job["metadata"]["labels"]) == ("lab", {"kueue.x-k8s.io/queue-name": "team"})


@pytest.mark.parametrize("name", ["7", "Ωμέγα", "My Dial + v2.0", "x" * 100])
def test_any_sweep_name_gives_a_name_that_kuberay_takes(cli, name):
    job = cli("submit", "quickstart", BUCKET, f"name={name}", "--check", "--dry-run", "--json").json
    assert re.fullmatch(r"[a-z][a-z0-9-]{0,41}[a-z0-9]", job["metadata"]["name"])


def test_the_manifests_name_the_ray_that_the_images_hold():
    top = Path(__file__).parents[2]
    (pinned,) = re.findall(r"^ray==(.*)", (top / "constraints.txt").read_text(), re.MULTILINE)
    assert re.findall(r"rayVersion: (.*)", "".join(map(Path.read_text, top.glob("k8s/base/*")))) == [pinned] * 2


@pytest.mark.parametrize(
    ("arguments", "cure"),
    [
        ([], "Add storage=s3://"),
        (["storage=/mnt/state"], "Add storage=s3://"),
        ([BUCKET, "data.train=my photos"], "ftn shards 'my photos' 's3://bucket/sweeps/data/my photos'"),
        ([BUCKET, "data.test=file:///photos"], "ftn shards file:///photos s3://bucket/sweeps/data/photos"),
        (
            [BUCKET, "task.name=style", "task.styles=[sample:ihc.png, a.png]"],
            "aws s3 cp a.png s3://bucket/sweeps/files/a.png",
        ),
        ([BUCKET, "data.train=https://me:hunter2@host.invalid/a.zip"], "holds credentials"),
        (["storage=s3://me:hunter2@bucket/a"], "holds credentials"),
        ([BUCKET, "method.grups=2"], "method.groups"),
        ([BUCKET, "resources.workers=3"], "data.batch"),
        ([BUCKET, "--toleration=a:Sometimes"], "such as spot=true:NoSchedule"),
    ],
)
def test_what_cannot_work_in_a_pod_is_refused_with_the_cure(cli, arguments, cure):
    answer = cli("submit", "quickstart", *arguments, "--dry-run")
    assert (answer.status, answer.out) == (2, "")
    assert cure in answer.err
    assert "hunter2" not in answer.err


def test_a_missing_kubeconfig_gets_a_message(cli, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", "no such file")
    answer = cli("submit", "quickstart", BUCKET)
    assert answer.status == 2
    assert "KUBECONFIG" in answer.err
