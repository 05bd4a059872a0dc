from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio

from ftn_platform.evaluation import Evaluator
from ftn_platform.images import to_pixels


@pytest.fixture(autouse=True)
def saved(workspace, dial):
    dial.save("dial")


def test_evaluate_agrees_with_apply_on_the_same_noisy_files(cli, dial, photos, shard):
    (row,) = cli("evaluate", "dial", photos / "test", "--levels", "35", "--json").json["levels"]
    assert (row["level"], row["alpha"]) == (35, 0.3)
    assert row["best_psnr"] >= row["psnr"]

    evaluator = Evaluator(dial.task, shard(photos / "test"), dial.traits, torch.device("cpu"))
    Path("noisy").mkdir()
    for entry, content in evaluator.images:
        Image.fromarray(to_pixels(evaluator.degraded(evaluator.clean(entry, content), entry, 35))).save(
            f"noisy/{entry.name}"
        )
    assert cli("apply", "dial", "noisy", "-o", "out", "--level", "35").status == 0
    scores = [
        peak_signal_noise_ratio(np.asarray(Image.open(photos / "test" / path.name)), np.asarray(Image.open(path)))
        for path in Path("out").iterdir()
    ]
    assert np.mean(scores) == pytest.approx(row["psnr"], abs=1e-3)


def test_the_models_own_task_applies_unless_overridden(cli, photos):
    own = cli("evaluate", "dial", photos / "test", "--json").json
    other = cli("evaluate", "dial", photos / "test", "--json", "task.clip=false").json
    assert [row["level"] for row in own["levels"]] == [20, 50, 80]
    assert (own["protocol"]["task"]["clip"], other["protocol"]["task"]["clip"]) == (True, False)
    assert own["score"] != other["score"]


def test_shards_score_as_their_folder_does(cli, photos):
    cli("shards", photos / "test", "shards")
    assert cli("evaluate", "dial", "shards").out == cli("evaluate", "dial", photos / "test").out != ""


def test_a_level_beyond_the_range_is_scored_at_the_nearest_end(cli, photos):
    rows = cli("evaluate", "dial", photos / "test", "--levels", "0,15,90", "--json").json["levels"]
    assert [(row["level"], row["alpha"]) for row in rows] == [(0, -1), (15, -0.25), (90, 1)]


def test_doing_nothing_is_shown_and_a_level_with_no_degradation_stays_out_of_the_score(cli, photos):
    command = ("evaluate", "dial", photos / "test", "--levels", "0,20")
    report = cli(*command, "--json").json
    clean, noisy = report["levels"]
    assert (clean["input_psnr"], noisy["input_psnr"]) == (100, pytest.approx(22.4, abs=0.4))
    assert (report["score"], report["input_score"]) == (noisy["psnr"], noisy["input_psnr"])
    assert "do nothing" in cli(*command).out


def test_an_upscalers_checkpoint_takes_the_noise_levels_that_training_takes(cli, checkpoint, photos):
    command = ("evaluate", checkpoint("Compact"), photos / "test", "--json")
    named = cli(*command, "--levels", "0,25", "task.name=denoise").json["levels"]
    assert [row["level"] for row in named] == [0, 25]
    assert cli(*command, "--levels", "0,25").json["levels"] == named
    assert cli(*command, "task.levels=[0,25]").json["levels"] == named


def test_a_level_that_the_task_does_not_take_is_named(cli, photos):
    answer = cli("evaluate", "dial", photos / "test", "--levels", "20,300")
    assert answer.status == 2
    assert "--levels has 300, which the denoise task does not take" in answer.err
