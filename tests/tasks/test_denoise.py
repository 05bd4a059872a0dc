import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ftn_platform.tasks import Denoise


def noisy(task, value, level):
    return task.degrade(torch.full((1, 3, 200, 200), value), level, torch.Generator().manual_seed(0))


def test_sigma_is_on_the_scale_of_eight_bit_values():
    assert noisy(Denoise(clip=False), 1.0, 50).std().item() * 255 == pytest.approx(50, rel=0.01)


def test_noise_is_clipped_and_rounded_as_a_saved_file_by_default():
    values = noisy(Denoise(), 0.9, 80) * 255
    assert (values.min(), values.max()) == (0, 255)
    torch.testing.assert_close(values, values.round())


@given(st.floats(0, 1), st.sampled_from([(20, 80), (80, 20), (0, 5)]))
def test_a_level_and_the_alpha_meant_for_it_are_inverses(alpha, levels):
    task = Denoise(levels=levels)
    assert task.nominal_alpha(task.level_at(alpha)) == pytest.approx(alpha, abs=1e-8)
