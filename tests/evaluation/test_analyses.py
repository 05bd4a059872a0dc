import pytest
import torch
from torch import nn

import ftn_platform as ftn
from ftn_platform.evaluation import Evaluator, analyses
from ftn_platform.networks import Traits
from ftn_platform.tasks import Denoise


def test_operations_match_table_3_within_one_percent():
    metrics = analyses.complexity(ftn.attach(ftn.build_network("adafm-net"), ftn.FTN()))
    assert (metrics["base_gmacs"], metrics["gmacs"]) == pytest.approx((25.11, 25.36), rel=0.01)
    assert metrics["gmacs"] - metrics["base_gmacs"] == pytest.approx(0.25, abs=0.02)


def test_filter_distance_is_table_2s():
    network = nn.Conv2d(2, 2, 1, bias=False)
    network.weight.data = torch.eye(2)[..., None, None]
    model = ftn.attach(network, ftn.DNI())
    model.adapter.transitions[0].offset.data = torch.tensor([[1.0, 0, 1, -1]])  # One doubles, one turns by 90°.
    assert analyses.filter_distance(model) == {"filter_mae": 0.75, "filter_cosine": 0.5}


def test_an_image_too_small_for_a_metric_is_named_before_any_work(photos, shard):
    with pytest.raises(ftn.UserError, match=r"niqe needs images of at least 192×192, and 0\.png gives 64×48"):
        Evaluator(Denoise(), shard(photos / "test"), Traits(), torch.device("cpu"), extra=("niqe",))


def test_samples_show_several_images_at_each_levels_calibrated_alpha(dial, photos, shard):
    evaluator = Evaluator(dial.task, shard(photos / "train"), dial.traits, torch.device("cpu"))
    samples = analyses.samples(dial, evaluator)
    assert [name for name in samples if name.endswith("clean")] == ["clean", "1/clean", "2/clean"]
    assert samples["2/levels"].tolist() == [20, 50, 80]
    for index, step in enumerate((0, 3, 5)):  # The calibration has α = 0, 0.6 and 1.
        assert torch.equal(samples[f"2/calibrated/{index}"], samples[f"2/outputs/{index}"][step])
