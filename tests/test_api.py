import pytest
import torch
from torch import nn

import ftn_platform as ftn

QUICK = {"data.patch": 16, "data.batch": 4, "evaluation.levels": 3, "evaluation.alphas": 5}


@pytest.mark.parametrize("colours", [1, 3])
def test_adapt_teaches_any_module_a_second_level_and_keeps_the_base_exact(photos, colours):
    network = nn.Conv2d(colours, colours, 3, padding=1)
    nn.init.dirac_(network.weight)
    model = ftn.attach(network, ftn.FTN(spatial=True))
    settings = QUICK | {"adaptation.learning_rate": 1e-2}
    report = ftn.adapt(model, photos / "train", (5, 60), steps=100, settings=settings)

    far = report["levels"][-1]
    assert far["psnr"] > far["curve"][0]["psnr"] + 2
    assert 0 == model.alpha_for(5) < model.alpha_for(30) < model.alpha_for(60) == 1
    x = torch.rand(1, colours, 12, 12)
    assert torch.equal(model(x, alpha=0), network(x))


def test_a_failed_adaptation_leaves_the_model_as_it_was(photos, dial):
    x = torch.rand(1, 3, 12, 12)
    before = dial(x, alpha=1)
    with pytest.raises(ftn.JobError):
        ftn.adapt(dial, photos / "train", (20, 80), steps=20, settings=QUICK | {"adaptation.learning_rate": 1e30})
    assert torch.equal(dial(x, alpha=1), before)
