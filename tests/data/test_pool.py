from concurrent.futures import wait
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from ftn_platform.config import Data
from ftn_platform.data import Pool, fits_pool
from ftn_platform.errors import UserError

COUNT = 30
SET_BYTES = sum(3 * (16 + index % 5) * (24 - index % 7) for index in range(COUNT))


@pytest.fixture
def images(shard):
    """Each pixel holds its image's number, its row and its column."""
    Path("grid").mkdir()
    for index in range(COUNT):
        rows, columns = np.indices((16 + index % 5, 24 - index % 7))
        pixels = np.stack([np.full_like(rows, index), rows, columns], axis=2)
        Image.fromarray(pixels.astype(np.uint8)).save(f"grid/{index}.png")
    return shard("grid")


def pool(images, size, seed=0, steps=200, **options):
    data = Data(train="grid", pool=size, **{"patch": 8, "batch": 4, **options})
    return Pool(images, data, 3, steps, seed, torch.device("cpu"))


def codes(batch):
    return (batch * 255).round().int()


@given(st.integers(3000, 2 * SET_BYTES), st.integers(8, 16), st.integers(0, 1000))
def test_every_patch_is_a_flipped_or_transposed_crop_of_one_image(images, size, patch, step):
    with pool(images, size, patch=patch) as patches:
        batch = codes(patches.batch(step))
    assert batch.shape == (4, 3, patch, patch)
    upright = torch.tensor(np.indices((patch, patch)), dtype=torch.int32)
    turns = [grid.rot90(turn, (1, 2)) for grid in (upright, upright.mT) for turn in range(4)]
    for number, place in zip(batch[:, 0], batch[:, 1:], strict=True):
        assert number.unique().numel() == 1
        assert any(torch.equal(place - place.amin((1, 2), keepdim=True), turn) for turn in turns)


def test_all_eight_orientations_and_every_corner_are_drawn(images):
    with pool(images, SET_BYTES, batch=4000) as patches:
        batch = codes(patches.batch(0))
    steps = torch.cat([batch[:, 1:, 1, 0] - batch[:, 1:, 0, 0], batch[:, 1:, 0, 1] - batch[:, 1:, 0, 0]], dim=1)
    assert len(steps.unique(dim=0)) == 8
    assert (batch[:, 1].min(), batch[:, 1].max(), batch[:, 2].min(), batch[:, 2].max()) == (0, 19, 0, 23)


@pytest.mark.parametrize("size", [SET_BYTES, SET_BYTES // 10])
def test_a_batch_depends_on_the_seed_and_the_step_alone(images, size):
    with pool(images, size) as straight, pool(images, size) as resumed, pool(images, size, seed=1) as other:
        batches = [straight.batch(step) for step in range(120)]
        assert all(torch.equal(resumed.batch(step), batches[step]) for step in range(77, 120))
        assert not torch.equal(other.batch(5), batches[5])
    assert not torch.equal(batches[0], batches[1])


def test_a_set_ten_times_the_pool_streams_through_it_whole(images):
    with pool(images, SET_BYTES // 10) as patches:
        seen = {int(number) for step in range(200) for number in codes(patches.batch(step))[:, 0, 0, 0]}
        assert patches._pixels.nbytes <= SET_BYTES // 10
    assert seen == set(range(COUNT))


def test_shuffled_colours_are_the_same_channels_in_another_order(images):
    with pool(images, SET_BYTES, batch=64) as plain, pool(images, SET_BYTES, batch=64, shuffle_colours=True) as mixed:
        one, other = plain.batch(0), mixed.batch(0)
    assert not torch.equal(one, other)
    assert torch.equal(one.sort(dim=1).values, other.sort(dim=1).values)


def test_a_pool_too_small_for_an_image_is_refused(images):
    with pytest.raises(UserError, match=r"data\.pool is too small"):
        pool(images, 1000)


def test_a_set_fits_exactly_when_a_larger_pool_gives_the_same_batches(images):
    for size in (SET_BYTES - 1, SET_BYTES):
        with pool(images, size) as small, pool(images, 2 * SET_BYTES) as large:
            same = torch.equal(small.batch(5), large.batch(5))
        assert fits_pool(images, Data(train="grid", pool=size), 3) == same == (size == SET_BYTES)


def test_a_background_load_s_error_shows_at_the_next_batch(images, monkeypatch):
    load = Pool._load

    def failing_ahead(self, position):
        if position == self._window:
            raise OSError("no access")
        return load(self, position)

    monkeypatch.setattr(Pool, "_load", failing_ahead)
    with pool(images, SET_BYTES // 2) as patches:
        patches.batch(0)
        wait(patches._loads.values())
        with pytest.raises(OSError, match="no access"):
            patches.batch(0)
