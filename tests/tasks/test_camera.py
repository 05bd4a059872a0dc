import io
from importlib.resources import files

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from ftn_platform.images import quantise, to_tensor
from ftn_platform.metrics.distortion import psnr
from ftn_platform.tasks import Camera, jpeg

PHOTO = np.array(Image.open(files("skimage") / "data" / "astronaut.png"))[100:196, 150:246]


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


@given(st.integers(1, 20), st.integers(1, 20), st.sampled_from([1, 3]), st.integers(1, 3), st.floats(0, 255))
def test_any_size_gets_an_eight_bit_input_that_follows_from_the_generator_alone(height, width, channels, scale, level):
    task, clean = Camera(scale=scale), torch.rand(2, channels, height * scale, width * scale)
    first, second = (task.degrade(task.augment(clean, seeded()), level, seeded()) for _ in range(2))
    assert first.shape == (2, channels, height, width)
    assert torch.equal(first, second)
    assert torch.equal(first, quantise(first))


def test_the_level_is_the_strength_of_correlated_noise_that_differs_from_image_to_image():
    clean = torch.full((64, 3, 48, 48), 128 / 255)
    assert torch.equal(Camera().degrade(clean, 0, seeded()), clean)
    noise = 255 * jpeg.to_ycbcr(Camera().degrade(clean, 10, seeded()) - clean)
    luma, chroma, _ = noise.square().mean(dim=(2, 3)).sqrt().T
    assert luma.mean() == pytest.approx(10, rel=0.1)
    assert 0.5 < chroma.min() < chroma.max() / 3
    neighbours = (noise[..., 1:] * noise[..., :-1]).mean(dim=(0, 2, 3)) / noise.square().mean(dim=(0, 2, 3))
    assert 0.3 < neighbours[0] < neighbours[1]


@pytest.mark.parametrize("quality", [20, 60, 90])
@pytest.mark.parametrize("pixels", [PHOTO, PHOTO[:45, :70, :1]], ids=["colour", "grey"])
def test_simulated_jpeg_is_much_nearer_to_the_codecs_output_than_to_the_original(pixels, quality):
    real = to_tensor(np.array(Image.open(io.BytesIO(jpeg.encode(pixels, quality)))).reshape(pixels.shape))
    settings = (torch.tensor([float(quality)]), torch.tensor([True]), torch.tensor([0, 0]))
    assert psnr(jpeg.simulate(to_tensor(pixels), *settings), real) > psnr(to_tensor(pixels), real) + 6
