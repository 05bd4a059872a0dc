import threading

import pytest
from mlflow import MlflowClient

from ftn_platform.config import Sweep
from ftn_platform.tracking import MlflowTracker, tracking_uri
from ftn_platform.training import Progress, Workers
from ftn_platform.workflow import Finished, Started, Untracked, leading, make_plan, run_sweep
from ftn_platform.workflow.comparison import rank


def sweep(variants, tracker=None, watch=lambda job, event: None):
    with leading(Workers(0)) as execute:
        return run_sweep(make_plan(Sweep("study", variants)), execute, tracker or MlflowTracker("study"), watch)


def statuses():
    client = MlflowClient(tracking_uri())
    runs = client.search_runs([client.get_experiment_by_name("study").experiment_id])
    return sorted((run.info.run_name, run.info.status) for run in runs)


def test_a_failed_variant_stops_no_other(pipeline):
    outcome = sweep({"wild": pipeline("adaptation.learning_rate=1e30"), "calm": pipeline()})
    assert [model["variant"] for model in outcome.models] == ["calm"]
    assert "diverged" in outcome.failures["wild"]
    assert statuses() == [("base", "FINISHED"), ("calm", "FINISHED"), ("study", "FAILED"), ("wild", "FAILED")]


def test_a_failed_base_fails_its_adaptations(pipeline):
    outcome = sweep({"one": pipeline("base.learning_rate=1e30")}, Untracked())
    assert (outcome.models, outcome.failures["one"]) == ([], "Its base failed.")


def test_an_interrupted_sweep_goes_on_in_the_same_runs(pipeline):
    variants = {"a": pipeline(), "b": pipeline("method.groups=2", "training.checkpoint_seconds=0")}

    def interrupt(job, event):
        if job.name == "b" and isinstance(event, Progress) and event.step == 9:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sweep(variants, watch=interrupt)
    assert statuses() == [("a", "FINISHED"), ("b", "KILLED"), ("base", "FINISHED"), ("study", "KILLED")]

    events = []
    outcome = sweep(variants, watch=lambda job, event: events.append((job.name, event)))
    assert [name for name, event in events if isinstance(event, Started)] == ["b"]
    assert next(event.step for _, event in events if isinstance(event, Progress)) == 9
    assert statuses() == [(name, "FINISHED") for name in ("a", "b", "base", "study")]
    assert sorted(model["uri"] for model in outcome.models) == ["models:/study/1", "models:/study/2"]


def test_the_ranking_follows_the_validation_path_and_puts_collapsed_dials_last(pipeline):
    variants = {name: pipeline(f"method.groups={groups}") for name, groups in (("a", 1), ("b", 2), ("c", 4))}
    scores = {"a": (27, 99, False), "b": (29, 99, True), "c": (28, 1, False)}
    plan = make_plan(Sweep("study", variants))
    for job in plan.adaptations:
        validation, test, collapsed = scores[job.name]
        job.finish({"validation": {"score": validation, "collapsed": collapsed}, "test": {"score": test}})
    assert [job.name for job in rank(plan.adaptations)] == ["c", "a", "b"]


def test_all_jobs_train_while_the_tracker_is_away_and_it_then_catches_up(pipeline):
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


def test_a_record_that_the_tracker_refuses_fails_the_sweep_but_costs_no_training(pipeline):
    class Refusing(Untracked):
        def log(self, run, steps):
            raise PermissionError("refused")

    with pytest.raises(PermissionError):
        sweep({"one": pipeline()}, Refusing())
    assert all(job.done for job in make_plan(Sweep("study", {"one": pipeline()})).jobs)
