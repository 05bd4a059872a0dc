from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage.color import rgb2ycbcr
from skimage.metrics import structural_similarity

from ftn_platform.errors import UserError
from ftn_platform.metrics import METRICS, VGG


def value(name, output, reference):
    return METRICS[name].load(torch.device("cpu"))(output, reference).item()


@given(st.integers(11, 40), st.integers(11, 40), st.floats(0.01, 0.5))
def test_the_metrics_on_y_agree_with_scikit_image(height, width, noise):
    clean = torch.rand(1, 3, height, width)
    output = (clean + noise * torch.randn_like(clean)).clamp(0, 1)
    one, other = (rgb2ycbcr(image[0].permute(1, 2, 0).double().numpy())[..., 0] for image in (output, clean))
    expected = structural_similarity(one, other, data_range=255, gaussian_weights=True, use_sample_covariance=False)
    assert value("ssim_y", output, clean) == pytest.approx(expected, abs=1e-4)
    assert value("rmse", output, clean) == pytest.approx(((one - other) ** 2).mean() ** 0.5, rel=1e-4)


def test_colour_shift_sees_a_cast_but_not_brightness():
    clean = torch.full((1, 3, 20, 40), 0.5)
    blue = torch.tensor([0, 0, 0.1])[:, None, None]
    assert value("colour_shift", clean + 0.1, clean) == pytest.approx(0, abs=1e-4)
    assert value("colour_shift", clean + blue, clean) == pytest.approx((11.2**2 + 1.8214**2) ** 0.5, rel=1e-4)


def test_our_vgg_is_torchvisions(vgg):
    from safetensors.torch import load_file
    from torchvision.models.vgg import cfgs, make_layers
    from torchvision.transforms.functional import normalize

    theirs = make_layers(cfgs["D"])
    theirs.load_state_dict({key[9:]: value for key, value in load_file(vgg).items() if key.startswith("features.")})
    x = torch.rand(1, 3, 32, 32)
    expected = [theirs[:end](normalize(x, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])) for end in (3, 8, 15, 22, 29)]
    torch.testing.assert_close(list(VGG(5)(x)), expected, rtol=1e-4, atol=1e-3)


def test_a_file_that_is_not_vgg_is_refused(monkeypatch):
    Path("vgg16.safetensors").write_text("something else")
    monkeypatch.setenv("FTN_WEIGHTS", ".")
    with pytest.raises(UserError, match="does not hold VGG16"):
        VGG(1)


@pytest.mark.parametrize(
    ("arguments", "file"),
    [
        (("quickstart", "evaluation.metrics=[lpips]"), "vgg16.safetensors"),
        (("style-small",), "vgg16.safetensors"),
        pytest.param(("quickstart", "evaluation.metrics=[pi]"), "NRQM_model.mat", marks=pytest.mark.service),
    ],
)
def test_missing_weights_stop_a_run_before_any_work_and_say_where_to_put_them(
    python, tmp_path, workspace, arguments, file
):
    Path("niqe_modelparameters.mat").touch()
    environment = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path), "FTN_WEIGHTS": str(tmp_path)}
    answer = python("-m", "ftn_platform", "train", *arguments, **environment)
    assert answer.status == 2
    assert f"save it as {tmp_path / file}" in answer.err
    assert not workspace.exists()
