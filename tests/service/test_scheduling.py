"""Sweeps on a real Ray: the order of jobs, searches, autoscaling, and errors on one worker."""

import json
import os
import re
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from mlflow import MlflowClient

from ftn_platform.tracking import tracking_uri

from .processes import RAY_ON_LOOPBACK, Process, free_port

pytestmark = pytest.mark.service

CPU = "resources.gpus_per_worker=0"


def study(**content):
    Path("study.yaml").write_text(json.dumps({"pipeline": "quickstart", **content}))
    return Path("study.yaml").absolute()


def without(overrides, *keys):
    return [override for override in overrides if override.partition("=")[0] not in keys]


def listening(processes):
    for process in processes:
        with suppress(psutil.Error):
            yield from (each.laddr.ip for each in process.net_connections("tcp") if each.status == psutil.CONN_LISTEN)


def test_a_short_bases_adaptations_finish_while_a_long_base_trains(tiny):
    variants = {"long": {"base.steps": 10_000_000}, "short": {"base.steps": 20}}
    sweep = study(variants=variants, search={"method.groups": [1, 2]})
    with Process(["ftn", "sweep", sweep, *without(tiny, "base.steps"), CPU], "run") as run:
        run.says("short groups=1: done")
        run.says("short groups=2: done")
    assert "\nbase: 10000000 steps" in run.err
    assert "\nbase: done" not in run.err


def test_two_workers_listen_on_loopback_only(tiny):
    command = ["ftn", "sweep", study(variants={"one": {}}), *tiny, CPU, "resources.workers=2", "base.steps=10000000"]
    with Process(command, "run") as run:
        run.says("/10000000")
        addresses = set(listening([psutil.Process(run.popen.pid), *run.descendants()]))
    assert {address.removeprefix("::ffff:") for address in addresses} == {"127.0.0.1"}


@pytest.mark.parametrize("sampler", ["random", "optuna"])
def test_a_search_that_is_killed_halfway_ends_with_its_samples_and_trains_none_twice(tiny, workspace, sampler):
    sweep = study(search={"adaptation.learning_rate": {"loguniform": [1e-4, 1e-2]}}, samples=12, sampler=sampler)
    command = ["ftn", "sweep", sweep, *tiny, CPU, "data.test=null", "--json"]
    with Process(command, "first") as first:
        first.says(": done", times=7)
    done = {path: path.stat().st_mtime_ns for path in workspace.glob("checkpoints/*/step-*")}
    with Process(command, "second") as second:
        models = json.loads(second.ends().out)["models"]

    assert len({model["variant"] for model in models}) == len(list(workspace.glob("results/*/model"))) == 12
    assert len(list(workspace.glob("checkpoints/*/"))) == 13
    assert {path: path.stat().st_mtime_ns for path in done} == done
    assert not set(re.findall(r"(.+): done", first.err)) & set(re.findall(r"(.+): \d+ steps on", second.err))
    client = MlflowClient(tracking_uri(), tracking_uri())
    runs = client.search_runs([client.get_experiment_by_name("study").experiment_id])
    assert ([run.info.status for run in runs], len(client.search_model_versions())) == (["FINISHED"] * 14, 12)


TRIALS = """
import json, sys
from ftn_platform.config import load_sweep, parse_overrides
from ftn_platform.orchestration.cluster import connect
from ftn_platform.orchestration.tuner import run_trials
from ftn_platform.workflow.plan import Plan
from ftn_platform.workflow.recorder import Untracked
from ftn_platform.workflow.scheduler import run_sweep

plan, grids = Plan(load_sweep("study.yaml", parse_overrides(sys.argv[1:]))), []
with connect() as cluster:
    outcome = run_sweep(plan, lambda jobs: grids.append(run_trials(cluster, jobs)), Untracked(), lambda *_: None)
    trials = {each.config["name"]: [each.config["method.groups"], each.metrics["score"]] for each in grids[0]}
print(json.dumps([trials, {model["variant"]: model["score"] for model in outcome.models}]))
"""


def test_tune_has_each_jobs_parameters_and_score(python, tiny):
    study(search={"method.groups": [2, 4]})
    trials, scores = python("-c", TRIALS, *tiny, CPU).json
    del trials["base"]
    assert trials == {f"groups={groups}": [groups, scores[f"groups={groups}"]] for groups in (2, 4)}


FAULTY = """
import os, torch
from ftn_platform.plugins import Restoration

class Faulty(Restoration):
    name: str = "faulty"
    levels: tuple[float, float] = (1, 2)

    def degrade(self, clean, level, generator):
        return torch.empty(2**50) if os.environ.get("RANK") == "1" else clean * 0.9
"""


@pytest.mark.parametrize("command", ["sweep", "train"])
def test_an_error_on_one_worker_ends_all_with_its_cause_and_is_not_retried(tiny, tmp_path, command):
    Path("site/faulty-1.dist-info").mkdir(parents=True)
    Path("site/faulty-1.dist-info/METADATA").write_text("Name: faulty\nVersion: 1\n")
    Path("site/faulty-1.dist-info/entry_points.txt").write_text("[ftn_platform.tasks]\nfaulty = faulty:Faulty\n")
    Path("site/faulty.py").write_text(FAULTY)
    path = os.pathsep.join(filter(None, [str(tmp_path / "site"), os.environ.get("PYTHONPATH")]))
    source = study(variants={"one": {}}) if command == "sweep" else "quickstart"
    arguments = ["ftn", command, source, *tiny, CPU, "task.name=faulty", "resources.workers=2"]
    with Process(arguments, "run", os.environ | {"PYTHONPATH": path}) as run:
        assert run.ends(1).err.count("out of memory. Raise training.accumulation") == 1
    assert "starts again" not in run.err
    assert "Traceback" not in run.err


def test_a_worker_that_ray_ends_for_lack_of_memory_is_not_retried(tiny):
    command = ["ftn", "sweep", study(variants={"one": {}}), *tiny, CPU, "base.steps=10000000"]
    with Process(command, "run", os.environ | {"RAY_memory_usage_threshold": "0.01"}) as run:
        assert "base: failed. It ran out of memory" in run.ends(1).err
    assert "starts again" not in run.err


WATCHER = """
import os, sys, time, ray

ray.init(os.environ["RAY_ADDRESS"])
while True:
    print("nodes", sum(node["Alive"] for node in ray.nodes()), file=sys.stderr)
    time.sleep(0.5)
"""


@pytest.fixture
def autoscaling_cluster(request):
    """The environment for a head whose autoscaler starts nodes on this machine. It has no CPUs, unless asked."""
    head_cpus, gpus = getattr(request, "param", (0, 0))
    port, head = free_port(), "f" * 51 + "00000"
    node = {"resources": {"CPU": 1}, "node_config": {}, "min_workers": 0, "max_workers": 2}
    config = {
        "cluster_name": "test",
        "max_workers": 2,
        "idle_timeout_minutes": 0.1,
        "provider": {
            "type": "external",
            "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
            "gcs_address": f"127.0.0.1:{port}",
            **dict.fromkeys(["use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"], True),
        },
        "available_node_types": {
            "ray.head.default": node | {"resources": {"CPU": head_cpus}, "max_workers": 0},
            "worker": node | {"resources": {"CPU": 1, "GPU": gpus}},
        },
        "head_node_type": "ray.head.default",
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
        "initialization_commands": [],
        **{f"{kind}_commands": [] for kind in ("setup", "head_setup", "worker_setup", "worker_start_ray")},
    }
    Path("cluster.yaml").write_text(json.dumps(config))
    environment = os.environ | {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": "secret-of-the-cluster",
        "RAY_worker_niceness": "0",
    }
    own = {"RAY_FAKE_CLUSTER": "1", "RAY_enable_autoscaler_v2": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
    own |= {"RAY_CLOUD_INSTANCE_ID": head, "RAY_OVERRIDE_NODE_ID_FOR_TESTING": head, "PYTHONUNBUFFERED": "1"}
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as scratch:  # Sockets need it short.
        options = [f"--port={port}", f"--temp-dir={scratch}", f"--autoscaling-config={Path('cluster.yaml').absolute()}"]
        options += [
            f"--num-cpus={head_cpus}",
            "--node-ip-address=127.0.0.1",
            "--include-dashboard=false",
            "--disable-usage-stats",
        ]
        options += [f"--ray-client-server-port={free_port()}", f"--dashboard-agent-listen-port={free_port()}"]
        options += ["--min-worker-port=0", "--max-worker-port=0"]
        command = [sys.executable, "-c", RAY_ON_LOOPBACK, "start", "--head", "--block", *options]
        with Process(command, "head", environment | own) as cluster:
            cluster.until(lambda: "Ray runtime started" in cluster.out + cluster.err)
            yield environment | {"RAY_ADDRESS": f"127.0.0.1:{port}"}


def test_a_sweep_starts_from_a_head_alone_gets_its_nodes_and_gives_them_back(tiny, autoscaling_cluster):
    with Process([sys.executable, "-c", WATCHER], "watcher", autoscaling_cluster) as watcher:
        watcher.says("nodes 1")
        sweep = study(search={"method.groups": [1, 2]})
        with Process(
            ["ftn", "sweep", sweep, *tiny, CPU, "adaptation.steps=10000000"], "run", autoscaling_cluster
        ) as run:
            run.says("10000000 steps on", times=2)
            watcher.says("nodes 3")
            run.popen.terminate()
            run.ends(143)
        watcher.says("nodes 1", times=watcher.err.count("nodes 1") + 1)
        with Process(["ftn", "sweep", sweep, *tiny, CPU, "--json"], "again", autoscaling_cluster) as run:
            assert len(json.loads(run.ends().out)["models"]) == 2
        watcher.says("nodes 1", times=watcher.err.count("nodes 1") + 1)


DEFAULT_GPUS = """
from ftn_platform.config import Resources
from ftn_platform.orchestration.cluster import connect

with connect([Resources()]) as cluster:
    print(cluster.allocate(Resources(), 1).gpus)
"""


@pytest.mark.parametrize(("autoscaling_cluster", "gpus"), [((1, 1), 1), ((1, 0), 0)], indirect=["autoscaling_cluster"])
def test_a_job_asks_for_a_gpu_if_the_autoscaler_can_add_one(python, autoscaling_cluster, gpus):
    assert python("-c", DEFAULT_GPUS, **autoscaling_cluster).json == gpus


def test_a_job_that_no_node_will_ever_fit_fails_after_the_wait(tiny, autoscaling_cluster):
    command = ["ftn", "sweep", study(variants={"one": {}}), *tiny, CPU, "resources.cpus_per_worker=64"]
    with Process(command, "run", autoscaling_cluster | {"FTN_NODE_WAIT_SECONDS": "2"}) as run:
        assert "base: failed. A job needs 1 worker(s), each with 64 CPU" in run.ends(1).err
