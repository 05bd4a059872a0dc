import json
from pathlib import Path

import pytest
import torch
from torch import nn

import ftn_platform as ftn
from ftn_platform import storage
from ftn_platform.inference import Calibration
from ftn_platform.tasks import DeJPEG, Denoise

X = torch.rand(2, 3, 8, 8)


@pytest.mark.parametrize("alpha", [-1.1, 1.5, float("nan"), torch.full((2, 1, 8, 8), 255.0)])
def test_alpha_outside_the_dials_range_is_refused(dial, alpha):
    with pytest.raises(ftn.UserError, match="α must be from -1 to 1"):
        dial(X, alpha=alpha)


@pytest.mark.parametrize("shape", [(8, 8), (2, 3, 8, 8), (2, 1, 4, 4), (3, 1, 8, 8)])
def test_a_map_of_another_shape_is_refused(dial, shape):
    with pytest.raises(ftn.UserError, match=r"has shape \(2, 1, 8, 8\)"):
        dial(X, alpha=torch.zeros(shape))


def test_levels_interpolate_in_either_direction_and_only_inside_their_range(dial):
    assert [dial.alpha_for(level) for level in (20, 35, 65, 80)] == [0, 0.3, 0.8, 1]
    assert Calibration(levels=(40, 20, 10), alphas=(0, 0.5, 1)).alpha_for(15) == 0.75
    with pytest.raises(ftn.UserError, match="from 0 to 80"):
        dial.alpha_for(81)


@pytest.mark.parametrize(
    ("task", "off_level", "off_alpha"),
    [(Denoise(), 0, -1), (Denoise(levels=(50, 25)), 0, 2), (DeJPEG(), 100, -1), (DeJPEG(levels=(10, 40)), 100, 2)],
)
def test_off_lies_beyond_the_lighter_end_and_gives_the_input_back(dial, task, off_level, off_alpha):
    dial.task, dial.calibration = task, Calibration(levels=task.levels, alphas=(0, 1))
    assert dial.alpha_for(off_level) == off_alpha
    assert list(dial.level_table.alphas) == sorted([0, 1, off_alpha])
    assert torch.equal(dial(X, alpha=off_alpha), X)
    end = max(off_alpha - 1, 0)
    halfway = (dial(X, alpha=end) + X) / 2
    for output in (dial(X, alpha=(end + off_alpha) / 2), dial.fold((end + off_alpha) / 2)(X)):
        torch.testing.assert_close(output, halfway)


def test_a_map_can_switch_a_region_off(dial):
    alpha = torch.ones(1, 1, 8, 8)
    alpha[..., :4] = -1
    output = dial(X, alpha=alpha)
    assert torch.equal(output[..., :4], X[..., :4])
    assert not torch.equal(output[..., 4:], X[..., 4:])


@pytest.mark.parametrize("task", [None, Denoise(scale=2)])
def test_only_a_dial_that_restores_at_the_inputs_size_has_an_off(dial, task):
    dial.task = task
    with pytest.raises(ftn.UserError, match="α must be from 0 to 1"):
        dial(X, alpha=-0.5)


def test_weights_that_are_not_finite_do_not_fold(dial):
    next(dial.adapter.parameters()).data.fill_(float("nan"))
    with pytest.raises(ftn.UserError, match="not finite"):
        dial.fold(0.5)


def test_the_task_and_calibration_are_saved_as_json_beside_safetensors(dial):
    dial.save("dial")
    loaded = ftn.load(Path("dial"))
    assert (loaded.task, loaded.calibration) == (dial.task, dial.calibration)
    assert sorted(path.suffix for path in Path("dial").iterdir()) == [".json", ".safetensors"]


def test_saving_again_replaces_the_model_and_a_crash_keeps_the_old_one(dial, disturb, monkeypatch):
    dial.save("dial")
    Path("dial/notes.txt").write_text("mine")
    old = dial(X, alpha=1)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(storage, "write_document", lambda *_: 1 / 0)
        disturb(dial).save("dial")
    assert torch.equal(ftn.load("dial")(X, alpha=1), old)
    dial.save("dial")
    assert torch.equal(ftn.load("dial")(X, alpha=1), dial(X, alpha=1))
    assert sorted(path.suffix for path in Path("dial").iterdir()) == [".json", ".safetensors", ".txt"]


def test_another_programs_model_json_is_not_overwritten(dial):
    Path("model.json").write_text('{"theirs": 1}')
    with pytest.raises(ftn.UserError, match="ftn did not write it"):
        dial.save(".")


def test_one_changed_byte_in_the_weights_is_noticed(dial):
    dial.save("dial")
    path = next(Path("dial").glob("*.safetensors"))
    content = bytearray(path.read_bytes())
    content[-5] ^= 1
    path.write_bytes(content)
    with pytest.raises(ftn.UserError, match="damaged"):
        ftn.load("dial")


def test_a_later_format_asks_for_an_upgrade(dial):
    dial.save("dial")
    path = Path("dial/model.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    with pytest.raises(ftn.UserError, match="Upgrade"):
        ftn.load("dial")


def test_a_foreign_base_needs_a_network_of_its_structure():
    ftn.attach(nn.Conv2d(3, 3, 3), ftn.FTN()).save("dial")
    with pytest.raises(ftn.UserError, match="network=net"):
        ftn.load("dial")
    with pytest.raises(ftn.UserError, match="another network"):
        ftn.load("dial", network=nn.Conv2d(3, 3, 5))


def test_an_edited_built_in_network_is_not_rebuilt_as_the_original(dial):
    dial.network.tail[2] = nn.Tanh()
    dial.save("dial")
    torch.testing.assert_close(ftn.load("dial")(X, alpha=1), dial(X, alpha=1))


@pytest.mark.parametrize("bypassed", [False, True])
def test_a_map_reaches_weights_that_are_used_without_calling_their_layer(disturb, bypassed):
    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.called, self.other = nn.Conv2d(3, 3, 1), nn.Conv2d(3, 3, 1)

        def forward(self, x):
            return self.called(nn.functional.conv2d(x, self.other.weight) if bypassed else x)

    model, alpha = disturb(ftn.attach(Network(), ftn.FTN())), torch.full((2, 1, 8, 8), 0.5)
    alpha[..., 4:] = 1
    expected = torch.cat([model(X, alpha=0.5)[..., :4], model(X, alpha=1)[..., 4:]], dim=3)
    torch.testing.assert_close(model(X, alpha=alpha), expected)


def test_a_dial_or_a_network_that_needs_more_than_images_is_refused_as_a_base(dial):
    with pytest.raises(ftn.UserError, match=r"a dial already.*model\.fold"):
        ftn.attach(dial, ftn.FTN())
    with pytest.raises(ftn.UserError, match=r"images alone.*input2"):
        ftn.attach(nn.Bilinear(3, 3, 3), ftn.DNI())


class Noisy(nn.Conv2d):
    def forward(self, x):
        return super().forward(x) + torch.randn_like(x)


def test_attaching_loading_and_exporting_leave_the_random_generators_alone(dial, checkpoint, monkeypatch):
    file, noisy, reseeded = checkpoint("Compact"), Noisy(3, 3, 1), []
    monkeypatch.setattr(torch.cuda, "manual_seed_all", reseeded.append)
    before = torch.get_rng_state()
    assert ftn.attach(noisy, ftn.DynamicNet(layers=[""])).traits.scale == 1
    for model in (dial, ftn.attach(ftn.build_network("pretrained", checkpoint=file), ftn.FTN())):
        model.save("dial")
        ftn.export(ftn.load("dial"), "plain.pth", alpha=0.5)
        Path("plain.pth").unlink()
    assert not reseeded
    assert torch.equal(torch.get_rng_state(), before)
