import json
from pathlib import Path

import pytest

from ftn_platform.config import load_sweep, parse_overrides
from ftn_platform.workflow.job import Finished, Started


@pytest.fixture
def search(tiny):
    def search(ranges, samples):
        content = {"pipeline": "quickstart", "search": ranges, "samples": samples, "sampler": "optuna"}
        Path("study.yaml").write_text(json.dumps(content))
        short = ["base.steps=1", "adaptation.steps=2", "training.validations=0", "data.test=null"]
        return load_sweep("study.yaml", parse_overrides([*tiny, *short]))

    return search


def test_an_interrupted_search_goes_on_with_the_same_samples(search, sweep):
    ranges = {
        "adaptation.learning_rate": {"loguniform": [1e-4, 1e-2]},
        "method.depth": {"randint": [1, 4]},
        "method.layers": {"choice": [["head"], ["tail.*"]]},
    }
    started = []

    def watch(job, event):
        started.extend([job.name] * isinstance(event, Started))
        if isinstance(event, Finished) and not event.reused and len(started) == 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sweep(search(ranges, 6), watch=watch)
    outcome = sweep(search(ranges, 6), watch=watch)
    assert len(outcome.models) == 6
    assert sorted(started) == sorted(["base", *(model["variant"] for model in outcome.models)])


def test_a_space_with_fewer_points_than_samples_tries_none_twice(search, sweep):
    outcome = sweep(search({"method.groups": {"choice": [1, 2, 4]}}, 5))
    assert sorted(model["variant"] for model in outcome.models) == ["groups=1", "groups=2", "groups=4"]
