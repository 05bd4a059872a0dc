from pathlib import Path

import pytest
import torch
from PIL import Image
from torch import nn

import ftn_platform as ftn
from ftn_platform.evaluation import AlphaSweep, Evaluator, Point
from ftn_platform.networks import Traits
from ftn_platform.tasks import Denoise

CPU = torch.device("cpu")


class Darken(Denoise):
    """Takes the level off each pixel, so the right output is known for each level."""

    def degrade(self, clean, level, generator):
        return clean - level / 255


def brightener(offsets):
    """A dial that adds `offsets[0]` at α = 0 and `offsets[1]` at α = 1, on the 0-255 scale."""
    network = nn.Conv2d(3, 3, 1)
    network.weight.data, network.bias.data = torch.eye(3)[..., None, None], torch.full((3,), offsets[0] / 255)
    model = ftn.attach(network, ftn.FTN())
    model.adapter.transitions[1].offset.data.fill_((offsets[1] - offsets[0]) / 255)
    return model


@pytest.fixture
def grey(shard):
    Path("grey").mkdir()
    Image.new("RGB", (8, 8), (128, 128, 128)).save("grey/a.png")
    return shard("grey")


def test_calibration_finds_the_alpha_that_serves_each_level(grey):
    sweep = AlphaSweep(brightener((20, 170)), Evaluator(Darken(levels=(20, 80)), grey, Traits(), CPU), alphas=11)
    calibration = sweep.calibrate(5)
    assert calibration.levels == (20, 35, 50, 65, 80)
    assert calibration.alphas == pytest.approx((0, 0.1, 0.2, 0.3, 1))
    middle = sweep.report(calibration).levels[2]
    assert (middle.alpha, middle.metrics["psnr"], len(middle.curve)) == (0.2, 100, 11)


def test_the_best_alpha_is_reported_beside_the_calibrated_one(grey, dial):
    sweep = AlphaSweep(brightener((20, 80)), Evaluator(Darken(), grey, Traits(), CPU), alphas=11)
    (row,) = sweep.report(dial.calibration, [50]).levels
    assert (row.alpha, row.best_alpha) == (0.6, 0.5)
    assert row.metrics["psnr"] == pytest.approx(32.568, abs=1e-3)  # An error of 6 in 255.


def test_a_dial_with_good_ends_and_a_bad_middle_has_collapsed(photos, shard, dial):
    # Both layers flip their sign, so the ends are the identity and the middle is black.
    network = nn.Sequential(nn.Conv2d(3, 3, 1, bias=False), nn.Conv2d(3, 3, 1, bias=False))
    for layer in network:
        layer.weight.data = torch.eye(3)[..., None, None]
    model = ftn.attach(network, ftn.FTN(depth=1))
    evaluator = Evaluator(Denoise(), shard(photos / "test"), Traits(), CPU)
    healthy = AlphaSweep(model, evaluator, 3).report(dial.calibration)
    model.adapter.transitions[0].layers[0].data[:] = -2 * torch.eye(3)
    collapsed = AlphaSweep(model, evaluator, 3).report(dial.calibration)
    assert (healthy.collapsed, collapsed.collapsed) == (False, True)
    assert [collapsed.levels[end].metrics for end in (0, 2)] == [healthy.levels[end].metrics for end in (0, 2)]
    assert collapsed.score < healthy.score - 2


def test_an_images_noise_does_not_depend_on_the_other_images_or_points(photos, shard):
    images, point = shard(photos / "test"), Point(50, 0)

    def psnr(entries, points):
        evaluator = Evaluator(Denoise(), images.subset(entries), Traits(), CPU)
        return evaluator.measure({0: nn.Identity()}, points)[point]["psnr"]

    alone = [psnr([entry], [point]) for entry in images.entries]
    assert psnr(images.entries, [Point(20, 0), point]) == pytest.approx(sum(alone) / 2)
