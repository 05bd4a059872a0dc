import pytest
from hypothesis import given
from hypothesis import strategies as st

from ftn_platform.config import Resources
from ftn_platform.errors import UserError
from ftn_platform.orchestration.capacity import Allocation, allocate, concurrency

GPU_CLUSTER = [{"CPU": 4}, {"CPU": 16, "GPU": 2}, {"CPU": 16, "GPU": 2}]


@pytest.mark.parametrize(
    ("resources", "nodes", "jobs", "expected", "at_once"),
    [
        ({}, [{"CPU": 2}], 1, Allocation(1, 2, 0), 1),
        ({}, [{"CPU": 2}], 4, Allocation(1, 1, 0), 2),
        ({"workers": 2}, [{"CPU": 2}], 4, Allocation(2, 1, 0), 1),
        ({"workers": 2}, GPU_CLUSTER, 5, Allocation(2, 8, 1), 2),
        ({"gpus_per_worker": 0.2}, GPU_CLUSTER, 20, Allocation(1, 1, 0.2), 20),
        ({"gpus_per_worker": 0.4}, GPU_CLUSTER, 20, Allocation(1, 4, 0.4), 8),
    ],
)
def test_as_many_jobs_as_fit_run_at_once_and_share_the_cores(resources, nodes, jobs, expected, at_once):
    allocation = allocate(Resources(**resources), nodes, jobs)
    assert (allocation, concurrency(allocation, nodes)) == (expected, at_once)


@pytest.mark.parametrize(
    ("resources", "nodes"),
    [
        ({"workers": 3}, [{"CPU": 2}]),
        ({"gpus_per_worker": 1}, [{"CPU": 2}]),
        ({"workers": 5}, GPU_CLUSTER),
        ({"cpus_per_worker": 20}, GPU_CLUSTER),
    ],
)
def test_more_than_the_cluster_can_give_is_an_error(resources, nodes):
    with pytest.raises(UserError, match="the cluster has"):
        allocate(Resources(**resources), nodes, 1)


@given(st.lists(st.integers(4, 64), min_size=1, max_size=5), st.integers(1, 4), st.integers(1, 30))
def test_jobs_that_run_at_once_never_need_more_cores_than_there_are(cores, workers, jobs):
    nodes = [{"CPU": count} for count in cores]
    allocation = allocate(Resources(workers=workers), nodes, jobs)
    assert 0 < concurrency(allocation, nodes) * workers * allocation.cpus <= sum(cores)
