from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ftn_platform.config import load_sweep
from ftn_platform.config.search import Range, random_samples
from ftn_platform.errors import UserError

RATE = "search: {adaptation.learning_rate: {loguniform: [1e-4, 1e-2]}}"


def load(text, **overrides):
    Path("study.yaml").write_text(f"pipeline: quickstart\n{text}")
    return load_sweep("study.yaml", overrides)


@given(st.sampled_from(["uniform", "loguniform"]), st.floats(1e-8, 1e4), st.floats(1.5, 1e4), st.integers(1, 20))
def test_samples_are_in_range_and_distinct_and_more_of_them_keep_the_first(kind, low, ratio, count):
    ranges = {"key": Range(**{kind: (low, low * ratio)})}
    values = [sample["key"] for sample in random_samples(ranges, count)]
    assert len(set(values)) == count
    assert all(low <= value <= low * ratio for value in values)
    assert random_samples(ranges, count + 1)[:count] == random_samples(ranges, count)


def test_each_variant_and_combination_is_sampled_and_named_by_its_values():
    sweep = load(f"variants: {{a: , b: {{seed: 1}}}}\n{RATE[:-1]}, method.groups: [1, 4]}}\nsamples: 3")
    assert (len(sweep.variants), sweep.search) == (12, None)
    for name, pipeline in sweep.variants.items():
        rate = pipeline.adaptation.learning_rate
        assert name == f"{'ab'[pipeline.seed]} groups={pipeline.method.groups} adaptation.learning_rate={rate}"


def test_keys_may_be_nested_as_in_a_pipeline():
    nested = "search: {adaptation: {learning_rate: {loguniform: [1e-4, 1e-2]}}, method: {groups: [1, 4]}}"
    assert load(f"{nested}\nsamples: 3") == load(f"{RATE[:-1]}, method.groups: [1, 4]}}\nsamples: 3")


def test_the_command_line_wins_over_a_range():
    (pipeline,) = load(f"{RATE}\nsamples: 3", **{"adaptation.learning_rate": 0.5}).variants.values()
    assert pipeline.adaptation.learning_rate == 0.5


@pytest.mark.parametrize(
    ("text", "cure"),
    [
        (RATE, "samples: 12"),
        (f"{RATE}\nsamples: 5000", "the limit is 1000"),
        (f"{RATE}\nsamples: 3\nsampler: bayes", "optuna"),
        ("search: {seed: [1, 2]}\nsamples: 3", "need a range"),
        ("search: {seed: 3}", "needs a list"),
        ("search: {seed: {log_uniform: [1, 2]}}\nsamples: 3", "loguniform"),
        ("search: {seed: {randint: [5, 2]}}\nsamples: 3", "lower bound first"),
        ("search: {base.ema: {loguniform: [0, 1]}}\nsamples: 3", "greater than 0"),
        ("search: {base.steps: {uniform: [10, 20]}}\nsamples: 3", "base.steps"),
    ],
)
def test_a_mistake_gets_its_cure(text, cure):
    with pytest.raises(UserError, match=cure):
        load(text)
