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

    last = report["levels"][-1]
    assert last["psnr"] > last["curve"][0]["psnr"] + 2
    assert 0 == model.alpha_for(5) < model.alpha_for(30) < model.alpha_for(60) == 1
    x = torch.rand(1, colours, 12, 12)
    assert torch.equal(model(x, alpha=0), network(x))


def test_a_failed_adaptation_leaves_the_model_as_it_was(photos, dial):
    x = torch.rand(1, 3, 12, 12)
    before = dial(x, alpha=1)
    with pytest.raises(ftn.JobError):
        ftn.adapt(dial, photos / "train", (20, 80), steps=20, settings=QUICK | {"adaptation.learning_rate": 1e30})
    assert torch.equal(dial(x, alpha=1), before)


class Awkward(nn.Module):
    """Needs even sides and a plain memory layout, and may overwrite its input."""

    def __init__(self, in_place):
        super().__init__()
        self.in_place, self.layer = in_place, nn.Conv2d(3, 3, 3, padding=1)

    def forward(self, x):
        x = x.sub_(0.5) if self.in_place else x - 0.5
        coarse = self.layer(x).view(-1, 1, *x.shape[2:])[..., ::2, ::2].repeat_interleave(2, 2).repeat_interleave(2, 3)
        return x + 0.5 + 0.1 * coarse.view(x.shape)


def test_adapt_copes_with_a_networks_needs_and_habits(photos):
    reports = []
    for in_place in (False, True):
        torch.manual_seed(0)
        model = ftn.attach(Awkward(in_place), ftn.FTN())
        with torch.no_grad():
            reports.append(
                ftn.adapt(model, photos / "train", (20, 80), validation=photos / "test", steps=3, settings=QUICK)
            )
    assert (model.traits.padding, model.traits.layout) == (2, torch.contiguous_format)
    assert reports[0] == reports[1]


def test_a_second_adaptation_keeps_the_task(photos, dial):
    ftn.adapt(dial, photos / "train", (40, 10), steps=2, settings=QUICK | {"task.name": "dejpeg"})
    ftn.adapt(dial, photos / "train", (40, 5), steps=2, settings=QUICK)
    assert (dial.task.name, dial.task.levels) == ("dejpeg", (40, 5))


def test_mistakes_are_named(photos, dial):
    with pytest.raises(ftn.UserError, match=r"base\.steps has no effect"):
        ftn.adapt(dial, photos / "train", (20, 80), settings={"base.steps": 9})
    with pytest.raises(ftn.UserError, match="adapt takes a dial"):
        ftn.adapt(dial.network, photos / "train", (20, 80))
    with pytest.raises(ftn.UserError, match=r"this one gives \(2, 5, 62, 62\)"):
        ftn.adapt(ftn.attach(nn.Conv2d(3, 5, 3), ftn.FTN()), photos / "train", (20, 80))
    with pytest.raises(ftn.UserError, match="attach takes"):
        ftn.attach(dial.network, ftn.FTN)
