"""The tasks whose level blends two objectives."""

import shutil
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from ftn_platform.errors import UserError
from ftn_platform.networks import Traits
from ftn_platform.tasks import Style, SuperResolution, bicubic

STYLE = Style(styles=("sample:ihc.png", "sample:gravel.png"), style_size=32, vgg_stages=2)
SHARPEN = SuperResolution(vgg_stages=2, discriminator_width=4)


def matlab_matrix(length, scale):
    """imresize's weights from its definition: Keys' cubic, widened when shrinking, on a mirrored image."""
    width = max(1 / scale, 1)
    matrix = torch.zeros(round(length * scale), length)
    for row in range(len(matrix)):
        centre = (row + 0.5) / scale - 0.5
        for tap in range(int(centre) - 10, int(centre) + 11):
            x = abs(tap - centre) / width
            weight = 1.5 * x**3 - 2.5 * x**2 + 1 if x <= 1 else -0.5 * x**3 + 2.5 * x**2 - 4 * x + 2 if x <= 2 else 0
            matrix[row, min(tap % (2 * length), 2 * length - 1 - tap % (2 * length))] += weight
    return matrix / matrix.sum(1, keepdim=True)


@given(st.sampled_from([2, 4]), st.integers(1, 6), st.integers(1, 6))
def test_bicubic_is_matlabs_up_to_the_edges(factor, height, width):
    x = torch.rand(1, 2, factor * height, factor * width)
    for result, scale in ((bicubic.downscale(x, factor), 1 / factor), (bicubic.upscale(x, factor), factor)):
        assert_close(result, matlab_matrix(x.shape[2], scale) @ x @ matlab_matrix(x.shape[3], scale).T)


@pytest.mark.parametrize("task", [STYLE, SHARPEN], ids=lambda task: task.name)
def test_a_level_between_the_ends_blends_their_losses(vgg, task):
    criterion, (output, clean) = task.criterion((0, 1)), torch.rand(2, 2, 3, 32, 32)
    at_zero, between, at_one = (criterion(output, clean, torch.tensor(level))["loss"] for level in (0.0, 0.25, 1.0))
    assert_close(between, 0.75 * at_zero + 0.25 * at_one)
    assert not torch.isclose(at_zero, at_one)


def test_the_network_and_the_discriminator_each_get_only_their_own_gradient(vgg):
    criterion, clean = SHARPEN.criterion((0, 1)), torch.rand(2, 3, 32, 32)
    output = torch.rand_like(clean, requires_grad=True)
    losses, discriminator = criterion(output, clean, torch.tensor(1.0)), list(criterion.adversary.parameters())

    def gradients(loss, inputs):
        return torch.autograd.grad(loss, inputs, retain_graph=True)

    assert_close(gradients(losses["loss"], discriminator), gradients(losses["loss/discriminator"], discriminator))
    terms = zip(criterion.weights, ("loss/pixels", "loss/vgg", "loss/gan"), strict=True)
    assert_close(gradients(losses["loss"], output), gradients(sum(w * losses[name] for w, name in terms), output))


def test_the_fidelity_end_trains_without_vgg_or_a_discriminator():
    assert list(SHARPEN.criterion((0,)).parameters()) == []
    assert (
        SHARPEN.base_inputs() == SuperResolution(gan_weight=1).base_inputs() != SuperResolution(scale=2).base_inputs()
    )


def test_a_style_image_has_no_loss_for_its_own_style(vgg, photos):
    from ftn_platform.images import decode, to_tensor

    path = photos / "train" / "0.png"
    image = to_tensor(decode(path.read_bytes(), "").pixels)
    custom_metrics = Style(styles=(str(path), "sample:gravel.png"), style_size=48).custom_metrics(torch.device("cpu"))
    metrics = custom_metrics(image, image)(image)
    assert metrics["first_style_loss"] < 1e-4 * metrics["second_style_loss"]
    assert metrics["content_loss"] == 0


def test_a_style_is_known_by_its_content_and_the_base_by_the_first_alone(photos):
    for name, source in (("a", 0), ("copy", 0), ("b", 1), ("c", 2)):
        shutil.copy(photos / "train" / f"{source}.png", f"{name}.png")
    one, renamed, other = (Style(styles=(f"{a}.png", f"{b}.png")) for a, b in (("a", "b"), ("copy", "b"), ("a", "c")))
    assert one.inputs() == renamed.inputs() != other.inputs()
    assert one.base_inputs() == other.base_inputs()


def test_style_paths_are_fixed_before_workers_change_directory(vgg, photos):
    shutil.copy(photos / "train" / "0.png", "a.png")
    task = Style(styles=("a.png", "a.png"), strengths=(1e4, 1e6)).prepared(Traits())
    assert task.styles == (str(Path("a.png").resolve()),) * 2
    with pytest.raises(UserError, match="Both ends are the same"):
        Style(styles=("a.png", "a.png")).prepared(Traits())
