import itertools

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


def smoother():
    network = nn.Conv2d(3, 3, 3, padding=1, padding_mode="replicate")
    nn.init.dirac_(network.weight)
    nn.init.zeros_(network.bias)
    return ftn.attach(network, ftn.DNI())


def noisy(levels):
    """A batch of flat images, one at each level."""
    clean, level = torch.rand(len(levels), 3, 1, 1).expand(-1, -1, 16, 16) / 2 + 0.25, torch.tensor(levels)
    return clean + torch.randn(clean.shape) * level.view(-1, 1, 1, 1) / 255, clean, level


def test_adapt_learns_from_a_loader_with_a_loss_of_ones_own():
    model, seen = smoother(), set()

    def loss(output, clean, level):
        seen.add(level.item())
        return (output - clean).abs()

    train, validation = ([noisy([5.0, 30.0, 60.0]) for _ in range(3)] for _ in range(2))
    settings = {"adaptation.learning_rate": 1e-2, "training.validations": 1}
    report = ftn.adapt(model, train, (5, 60), validation=validation, steps=60, loss=loss, settings=settings)
    assert (seen, model.task.name, model.calibration.levels) == ({5, 30, 60}, "paired", (5, 30, 60))
    assert report["levels"][-1]["psnr"] > report["levels"][-1]["input_psnr"] + 2


def test_each_image_of_a_batch_trains_at_its_own_level():
    model, (degraded, clean, levels) = smoother(), noisy([5.0, 20.0, 60.0, 60.0])
    reference = smoother()
    outputs = torch.cat([reference(x[None], alpha=(level - 5) / 55) for x, level in zip(degraded, levels, strict=True)])
    nn.functional.mse_loss(outputs, clean).backward()
    settings = {"training.precision": "fp32", "training.validations": 0}
    ftn.adapt(model, [(degraded, clean, levels)], (5, 60), steps=1, loss=nn.MSELoss(), settings=settings)
    for moved, own in zip(model.adapter.parameters(), reference.adapter.parameters(), strict=True):
        assert torch.equal(moved.sign(), -own.grad.sign())  # Adam's first step.


def test_a_stream_of_any_levels_is_calibrated_at_a_few():
    stream = (noisy((5 + 55 * torch.rand(2)).tolist()) for _ in itertools.count())
    settings = {"evaluation.levels": 3, "evaluation.validation_images": 2, "training.validations": 0}
    ftn.adapt(model := smoother(), stream, (5, 60), steps=2, settings=settings)
    assert model.calibration.levels == (5, 32.5, 60)


def test_calibrate_gives_levels_and_an_estimator_and_moves_no_weight(photos, disturb):
    model = disturb(smoother())
    before = {key: value.clone() for key, value in model.state_dict().items()}
    report = ftn.calibrate(model, photos / "validation", (10, 50), settings={"evaluation.levels": 3})
    assert [(row["level"], row["alpha"]) for row in report["levels"]] == [(n, model.alpha_for(n)) for n in (10, 30, 50)]
    assert model.estimator is not None
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_a_faulty_loader_or_loss_is_refused_with_the_cure():
    degraded, clean, levels = batch = noisy([5.0, 60.0])
    cases = {
        "must give .degraded, clean, level": {"train": [(degraded, clean)]},
        "Wrap a Dataset": {"train": [(degraded[0], clean[0], 5)]},
        "this network needs": {"train": [(degraded, clean[..., :8], levels)]},
        "gave level 90": {"train": [(degraded, clean, 90)]},
        "none at 60": {"train": [(degraded, clean, 5)]},
        "run out of batches": {"train": iter([batch])},
        "with its gradient": {"train": [batch], "loss": lambda output, clean: 1.0},
        "no effect": {"train": [batch], "settings": {"data.batch": 2}},
        "its own degradation": {"train": "sample:train", "validation": [batch]},
    }
    for cause, arguments in cases.items():
        with pytest.raises(ftn.UserError, match=cause):
            ftn.adapt(smoother(), levels=(5, 60), steps=50, **arguments)
    with pytest.raises(ftn.UserError, match="Give the levels"):
        ftn.calibrate(smoother(), [batch])
