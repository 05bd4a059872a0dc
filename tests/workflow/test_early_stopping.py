import pytest
from mlflow import MlflowClient

import ftn_platform as ftn
from ftn_platform.tracking import MlflowTracker, tracking_uri
from ftn_platform.training import Progress
from ftn_platform.workflow.job import Finished, Started
from ftn_platform.workflow.results import read_result

RATES = {"slow": 3e-4, "good": 1e-3, "idle": 1e-9}


@pytest.fixture
def variants(pipeline):
    raw = ("network.skip=false", "base.steps=1")  # So far from trained that a higher rate is surely better.
    return lambda *more: {name: pipeline(f"adaptation.learning_rate={RATES[name]}", *raw, *more) for name in RATES}


def test_a_variant_that_falls_behind_stops_stays_stopped_and_is_whole_in_a_full_grid(variants, sweep):
    stopping, events = variants("training.early_stopping=true", "training.validations=4"), []
    outcome = sweep(stopping, MlflowTracker("study"), lambda *pair: events.append(pair))
    assert ([model["variant"] for model in outcome.models], outcome.failures) == (["good", "slow"], {})
    assert (events[-1][1], read_result(events[-1][0])["stopped_at"]) == (Finished(), 5)
    assert len(MlflowClient(tracking_uri()).search_model_versions()) == 2

    events.clear()
    assert sweep(stopping, MlflowTracker("study"), lambda *pair: events.append(pair)) == outcome
    assert not any(isinstance(event, Started) for _, event in events)

    whole = sweep(variants())
    assert [model["variant"] for model in whole.models] == ["good", "slow", "idle"]
    assert whole.models[0]["score"] == outcome.models[0]["score"]


def test_it_goes_by_the_calibrated_score_that_ranks(variants, sweep):
    def last_score_and_rank(*overrides):
        scores = []

        def watch(job, event):
            if isinstance(event, Progress) and "progress/score" in event.metrics:
                scores.append(event.metrics["progress/score"])

        (model,) = sweep({"good": variants(*overrides)["good"]}, watch=watch).models
        return scores[-1], model["score"]

    calibrated, rank = last_score_and_rank("training.early_stopping=true", "storage=one")
    nominal, _ = last_score_and_rank("storage=other")
    assert calibrated == pytest.approx(rank, abs=1e-9)
    assert abs(nominal - rank) > 0.01


def test_it_needs_validations_to_go_by(variants, sweep):
    with pytest.raises(ftn.UserError, match=r"training\.validations"):
        sweep(variants("training.early_stopping=true", "training.validations=1"))
