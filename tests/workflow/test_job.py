import pytest
import torch

from ftn_platform.workflow.job import Failed, WorkerLost, explain


def test_running_out_of_memory_fails_the_job_with_the_cure(pipeline, sweep, monkeypatch):
    monkeypatch.setattr("ftn_platform.tasks.Denoise.degrade", lambda *_: torch.empty(2**50))
    assert "out of memory. Raise training.accumulation" in sweep({"one": pipeline()}).failures["base"]


def test_a_compiler_error_fails_the_job_with_the_cure():
    def broken(graph, inputs):
        raise OSError("Python.h: No such file")

    with pytest.raises(Exception, match=r"Python\.h") as caught:
        torch.compile(lambda x: x + 1, backend=broken)(torch.ones(1))
    assert "training.compile=false" in explain(caught.value).reason


def test_only_a_broken_connection_to_another_worker_is_retried():
    assert isinstance(explain(torch.distributed.DistNetworkError("closed")), WorkerLost)
    assert explain(ZeroDivisionError("division by zero")) == Failed("ZeroDivisionError: division by zero")
