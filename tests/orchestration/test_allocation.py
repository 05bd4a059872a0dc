import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ftn_platform.config import Resources
from ftn_platform.errors import UserError
from ftn_platform.orchestration.cluster import Allocation, Cluster, concurrency, connect

GPU_CLUSTER = [{"CPU": 4}, {"CPU": 16, "GPU": 2}, {"CPU": 16, "GPU": 2}]


@pytest.fixture(autouse=True)
def no_thread_limit(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)


@pytest.mark.parametrize(
    ("resources", "nodes", "jobs", "expected", "at_once"),
    [
        ({}, [{"CPU": 2}], 1, Allocation(1, 2, 0), 1),
        ({}, [{"CPU": 2}], 4, Allocation(1, 1, 0), 2),
        ({"workers": 2}, [{"CPU": 2}], 4, Allocation(2, 1, 0), 1),
        ({"workers": 2}, GPU_CLUSTER, 5, Allocation(2, 8, 1), 2),
        ({"gpus_per_worker": 0.2}, GPU_CLUSTER, 20, Allocation(1, 1, 0.2), 20),
        ({"gpus_per_worker": 0.4}, GPU_CLUSTER, 20, Allocation(1, 4, 0.4), 8),
        ({"gpus_per_worker": 1}, [{"CPU": 2}], 1, Allocation(1, 1, 1), 0),
    ],
)
def test_as_many_jobs_as_fit_run_at_once_and_the_rest_is_left_to_ray(resources, nodes, jobs, expected, at_once):
    allocation = Cluster(False, nodes, 0, nodes is GPU_CLUSTER).allocate(Resources(**resources), jobs)
    assert (allocation, concurrency(allocation, nodes)) == (expected, at_once)


def test_on_one_machine_a_base_and_its_adaptations_can_use_the_same_process():
    base, adaptation = (Cluster(True, [{"CPU": 8}], 0).allocate(Resources(), jobs) for jobs in (1, 4))
    assert (base.threads, adaptation.threads, base.bundles) == (8, 2, adaptation.bundles)


def test_omp_num_threads_decides_the_threads_and_how_many_jobs_share_the_machine(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert Cluster(True, [{"CPU": 8}], 0).allocate(Resources(), 1) == Allocation(1, 3, 0, threads=None)


@pytest.mark.parametrize("resources", [{"workers": 3}, {"gpus_per_worker": 1}, {"cpus_per_worker": 20}])
def test_more_than_this_machine_can_give_is_an_error(resources):
    with pytest.raises(UserError, match="the cluster has"):
        Cluster(True, [{"CPU": 2}], 0).allocate(Resources(**resources), 1)


@given(st.lists(st.integers(4, 64), min_size=1, max_size=5), st.integers(1, 4), st.integers(1, 30))
def test_jobs_that_run_at_once_never_need_more_cores_than_there_are(cores, workers, jobs):
    nodes = [{"CPU": count} for count in cores]
    allocation = Cluster(False, nodes, 0).allocate(Resources(workers=workers), jobs)
    assert 0 < concurrency(allocation, nodes) * workers * allocation.cpus <= sum(cores)


@pytest.mark.parametrize(
    ("name", "value", "cure"),
    [("RAY_ADDRESS", "ray://127.0.0.1:1", "ray job submit"), ("FTN_NODE_WAIT_SECONDS", "1h", "whole number")],
)
def test_a_setting_that_cannot_work_is_refused_before_ray_starts(monkeypatch, name, value, cure):
    monkeypatch.setenv(name, value)
    with pytest.raises(UserError, match=cure), connect():
        pass


def test_an_address_where_no_cluster_listens_is_refused_at_once(monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("RAY_ADDRESS", f"127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(UserError, match="No Ray cluster answers"), connect():
            pass
