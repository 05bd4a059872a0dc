import gzip
import json
import threading
from pathlib import Path

import pytest
from mlflow import MlflowClient

from ftn_platform.config import Sweep
from ftn_platform.tracking import MlflowTracker, tracking_uri
from ftn_platform.training import Progress
from ftn_platform.workflow.job import Finished, Started
from ftn_platform.workflow.plan import Plan
from ftn_platform.workflow.recorder import Untracked
from ftn_platform.workflow.results import SAMPLES, is_done, read_result, write_result


def statuses():
    client = MlflowClient(tracking_uri())
    runs = client.search_runs([client.get_experiment_by_name("study").experiment_id])
    return sorted((run.info.run_name, run.info.status) for run in runs)


def test_a_failed_variant_stops_no_other(pipeline, sweep):
    outcome = sweep({"wild": pipeline("adaptation.learning_rate=1e30"), "calm": pipeline()}, MlflowTracker("study"))
    assert [model["variant"] for model in outcome.models] == ["calm"]
    assert "diverged" in outcome.failures["wild"]
    assert statuses() == [("base", "FINISHED"), ("calm", "FINISHED"), ("study", "FAILED"), ("wild", "FAILED")]


def test_an_interrupted_sweep_goes_on_in_the_same_runs(pipeline, sweep):
    variants = {"a": pipeline(), "b": pipeline("method.groups=2", "training.checkpoint_seconds=0")}

    def interrupt(job, event):
        if job.name == "b" and isinstance(event, Progress) and event.step == 9:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sweep(variants, MlflowTracker("study"), interrupt)
    assert statuses() == [("a", "FINISHED"), ("b", "KILLED"), ("base", "FINISHED"), ("study", "KILLED")]

    events = []
    outcome = sweep(variants, MlflowTracker("study"), lambda job, event: events.append((job.name, event)))
    assert [name for name, event in events if isinstance(event, Started)] == ["b"]
    assert next(event.step for _, event in events if isinstance(event, Progress)) == 9
    assert statuses() == [(name, "FINISHED") for name in ("a", "b", "base", "study")]
    assert sorted(model["uri"] for model in outcome.models) == ["models:/study/1", "models:/study/2"]


def test_the_ranking_follows_the_validation_path_and_puts_collapsed_dials_last(pipeline, sweep):
    variants = {name: pipeline(f"method.groups={groups}") for name, groups in (("a", 1), ("b", 2), ("c", 4))}
    scores = {"a": (27, 99, False), "b": (29, 99, True), "c": (28, 1, False)}
    sweep(variants)
    for job in Plan(Sweep("study", variants)).adaptations:
        result = read_result(job)
        result["validation"]["score"], result["test"]["score"], result["validation"]["collapsed"] = scores[job.name]
        write_result(job, result, {SAMPLES: None})
    assert [model["variant"] for model in sweep(variants).models] == ["c", "a", "b"]


def test_only_the_final_checkpoint_is_uploaded_and_the_latest_has_its_address_recorded(pipeline, sweep):
    uploads, addresses = [], []

    class Watching(Untracked):
        def attach(self, run, name, content):
            uploads.extend([content] * name.startswith("checkpoints/"))

        def describe(self, run, parameters, tags):
            addresses.extend(value for key, value in tags.items() if key == "ftn.checkpoint")

    sweep({"one": pipeline("training.checkpoint_seconds=0")}, Watching())
    assert len(uploads) == 2 < len(addresses)
    assert uploads[-1] == Path(addresses[-1]).read_bytes()


def test_one_key_leaves_a_profiler_trace_with_each_run(pipeline, sweep):
    traces = []

    class Watching(Untracked):
        def attach(self, run, name, content):
            traces.extend([content] * name.startswith("profile/"))

    sweep({"one": pipeline("training.profile=true")}, Watching())
    assert [bool(json.loads(gzip.decompress(trace))["traceEvents"]) for trace in traces] == [True, True]


def test_all_jobs_train_while_the_tracker_is_away_and_it_then_catches_up(pipeline, sweep):
    back, logged = threading.Event(), []

    class Away(Untracked):
        def log(self, run, steps):
            assert back.wait(100)
            logged.extend(step for step, row in steps.items() if "loss" in row)

    def watch(job, event):
        if job.base and isinstance(event, Finished):
            back.set()

    assert len(sweep({"one": pipeline()}, Away(), watch).models) == 1
    assert logged == [*range(1, 31), *range(1, 21)]


def test_a_refused_record_shows_at_once_and_fails_the_sweep_but_costs_no_training(pipeline, sweep, monkeypatch):
    shown = threading.Event()
    monkeypatch.setattr("ftn_platform.workflow.recorder.log.error", lambda *arguments: shown.set())

    class Refusing(Untracked):
        def describe(self, run, parameters, tags):
            raise PermissionError("refused")

    def watch(job, event):
        assert shown.wait(100)

    with pytest.raises(PermissionError):
        sweep({"one": pipeline()}, Refusing(), watch)
    assert all(map(is_done, Plan(Sweep("study", {"one": pipeline()})).jobs))
