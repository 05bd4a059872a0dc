"""The user's own degraded and clean images."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import ftn_platform as ftn
from ftn_platform.data import fits_pool
from ftn_platform.tasks import TASKS
from ftn_platform.training import Workers
from ftn_platform.training.batches import batches
from ftn_platform.workflow.plan import splits_of

DARKER = {1: 0, 2: 20, 4: 60}
PAIRS = "task.pairs=[" + ", ".join(f"{{level: {n}, degraded: dark {n}, clean: clean}}" for n in DARKER) + "]"
TASK = ("task.name=paired", PAIRS, "data.train=pairs", "data.validation=null", "data.test=null")


def write_pairs(scale=1):
    """Each input is its clean image, darker by an amount that belongs to the level."""
    for index in range(5):
        small = np.random.default_rng(index).integers(60, 256, (24 + index, 30, 3), np.uint8)
        images = {f"dark {level}/a.{index}.bmp": small - amount for level, amount in DARKER.items()}
        clean = np.pad(small.repeat(scale, 0).repeat(scale, 1), ((0, scale - 1), (0, 0), (0, 0)))
        for name, pixels in (images | {f"clean/a.{index}.png": clean}).items():
            Path("pairs", name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(Path("pairs", name))


@pytest.mark.parametrize(("scale", "pool"), [(1, "1MB"), (2, "1MB"), (1, "30kB")])
def test_both_patches_of_a_pair_show_the_same_place(pipeline, scale, pool):
    write_pairs(scale)
    network = ("network.name=cfsnet-10", f"network.scale={scale}", f"task.scale={scale}")
    recipe = pipeline(*TASK, *network, f"data.pool={pool}")
    task, seen = TASKS.resolve(recipe.task), set()
    with batches(task, splits_of(recipe).train, recipe, 3, True, Workers(0)) as draw:
        for step in range(20):
            degraded, clean, alpha, level = draw(step)
            enlarged = degraded.repeat_interleave(scale, 2).repeat_interleave(scale, 3)
            torch.testing.assert_close(enlarged + DARKER[level] / 255, clean)
            seen.add((level, round(alpha, 3)))
    assert seen == {(2, 0.333), (4, 1)}


def test_a_dial_learns_each_level_and_is_scored_on_pairs(cli, tiny):
    write_pairs()
    options = ("adaptation.steps=80", "adaptation.learning_rate=1e-2", "--untracked", "--json")
    (model,) = cli("train", "quickstart", *tiny, *TASK, *options).json["models"]
    assert ftn.load(model["uri"]).calibration.levels == (1, 2, 4)
    auto = cli("apply", model["uri"], "pairs/dark 4", "pairs/dark 2", "-o", "out", "--level", "auto", "--json").json
    assert [round(level) for level in auto["levels"].values()] == [4] * 5 + [2] * 5
    last = cli("evaluate", model["uri"], "pairs", "evaluation.alphas=2", "--json").json["levels"][-1]
    assert last["psnr"] > last["curve"][0]["psnr"] + 6
    assert "level 3 has no folders" in cli("evaluate", model["uri"], "pairs", "--levels", "3").err


def test_with_pairs_at_one_level_the_dial_runs_from_off_to_that(cli, tiny, pipeline):
    write_pairs()
    task = (*TASK, "task.pairs=[{degraded: dark 4, clean: clean}]")
    recipe = pipeline(*task)
    with batches(TASKS.resolve(recipe.task), splits_of(recipe).train, recipe, 3, True, Workers(0)) as draw:
        for degraded, clean, alpha, level in map(draw, range(10)):
            assert level == pytest.approx(0.5 + alpha / 2)
            torch.testing.assert_close(degraded, clean - level * 60 / 255, atol=0.51 / 255, rtol=0)
    options = ("adaptation.steps=80", "adaptation.learning_rate=1e-2", "--untracked", "--json")
    (model,) = cli("train", "quickstart", *tiny, *task, *options).json["models"]
    assert [ftn.load(model["uri"]).alpha_for(level) for level in (0, 0.5, 1)] == [-1, 0, 1]
    assert all(row["psnr"] > row["input_psnr"] + 6 for row in model["validation"]["levels"])


def test_other_inputs_are_another_job(pipeline):
    write_pairs()
    before = splits_of(pipeline(*TASK))
    for index in range(5):
        Image.open(f"pairs/dark 4/a.{index}.bmp").save(f"pairs/dark 2/a.{index}.bmp")
    assert splits_of(pipeline(*TASK)).train.fingerprint != before.train.fingerprint


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda: shutil.rmtree("pairs/dark 2"), "no images in dark 2"),
        (lambda: Image.new("RGB", (9, 9)).save("pairs/dark 4/a.0.bmp"), "a.0.bmp is 9×9"),
        (lambda: Image.new("RGB", (30, 24)).save("pairs/dark 4/a.0.png"), "one pair"),
        (
            lambda: [file.rename(file.with_stem(f"b{file.stem[-1]}9")) for file in [*Path("pairs/dark 1").iterdir()]],
            "same name",
        ),
    ],
)
def test_folders_that_do_not_pair_up_are_refused_with_the_cause(pipeline, damage, cause):
    write_pairs()
    damage()
    with pytest.raises(ftn.UserError, match=cause):
        splits_of(pipeline(*TASK))


def test_pairs_fit_exactly_when_a_larger_pool_gives_the_same_batches(pipeline):
    write_pairs()
    images = splits_of(pipeline(*TASK)).train
    needed = 2 * 2 * 3 * sum(entry.area for entry in images.entries)

    def batch(pool):
        recipe = pipeline(*TASK, f"data.pool={pool}")
        with batches(TASKS.resolve(recipe.task), images, recipe, 3, True, Workers(0)) as draw:
            return fits_pool(images, recipe.data, 3), draw(3)[1]

    for pool in (needed - 1, needed):
        fits, clean = batch(pool)
        assert fits == torch.equal(clean, batch(2 * needed)[1]) == (pool == needed)
