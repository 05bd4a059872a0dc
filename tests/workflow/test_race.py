"""Early stopping."""

import pytest
from mlflow import MlflowClient

import ftn_platform as ftn
from ftn_platform.config import Sweep
from ftn_platform.tracking import MlflowTracker, tracking_uri
from ftn_platform.training import Workers
from ftn_platform.workflow import Started, Untracked, leading, make_plan, run_sweep

RATES = {"slow": 3e-4, "good": 1e-3, "idle": 1e-9}


def sweep(pipeline, tracker, *overrides):
    raw = ("network.skip=false", "base.steps=1", *overrides)  # So far from trained that a higher rate is surely better.
    variants = {name: pipeline(f"adaptation.learning_rate={rate}", *raw) for name, rate in RATES.items()}
    plan, started = make_plan(Sweep("study", variants)), []
    with leading(Workers(0)) as execute:
        outcome = run_sweep(plan, execute, tracker, lambda job, event: started.append(isinstance(event, Started)))
    return plan, outcome, sum(started)


def test_a_variant_that_falls_behind_stops_stays_stopped_and_is_whole_in_a_full_grid(pipeline):
    options = ("training.early_stopping=true", "training.validations=4")
    plan, outcome, _ = sweep(pipeline, MlflowTracker("study"), *options)
    assert ([model["variant"] for model in outcome.models], outcome.failures) == (["good", "slow"], {})
    assert plan.adaptations[-1].result()["stopped_at"] == 5
    assert len(MlflowClient(tracking_uri()).search_model_versions()) == 2
    assert sweep(pipeline, MlflowTracker("study"), *options)[1:] == (outcome, 0)

    _, whole, _ = sweep(pipeline, Untracked())
    assert [model["variant"] for model in whole.models] == ["good", "slow", "idle"]
    assert whole.models[0]["score"] == outcome.models[0]["score"]


def test_it_needs_validations_to_go_by(pipeline):
    with pytest.raises(ftn.UserError, match=r"training\.validations"):
        sweep(pipeline, Untracked(), "training.early_stopping=true", "training.validations=1")
