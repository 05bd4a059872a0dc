import pytest
from hypothesis import given
from hypothesis import strategies as st

from ftn_platform.config import Phase
from ftn_platform.training.schedules import alpha_at, learning_rate_share


@given(st.integers(1, 300), st.floats(0, 1))
def test_the_rate_rises_to_its_peak_and_then_falls_without_reaching_zero(steps, warmup):
    shares = [learning_rate_share(Phase(steps=steps, warmup=warmup), step) for step in range(steps)]
    peak = shares.index(1)
    assert shares[: peak + 1] == sorted(shares[: peak + 1])
    assert shares[peak:] == sorted(shares[peak:], reverse=True)
    assert min(shares) > 0


def test_the_decay_is_a_cosine_unless_it_is_off():
    assert learning_rate_share(Phase(steps=300, warmup=0), 100) == pytest.approx(0.75)
    assert learning_rate_share(Phase(steps=300, warmup=0, decay="none"), 299) == 1


@given(st.integers(0, 2**32 - 1))
def test_path_covers_the_dial_evenly_and_ends_only_its_far_end(seed):
    alphas = [alpha_at("path", seed, step) for step in range(200)]
    assert alphas.count(1) == pytest.approx(40, abs=3)
    for quarter in range(4):
        assert sum(quarter <= 4 * alpha < quarter + 1 for alpha in alphas) == pytest.approx(40, abs=3)
    assert alpha_at("ends", seed, 7) == 1
