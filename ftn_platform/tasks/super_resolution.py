"""Super-resolution from fidelity (L1) to perception (L1 + VGG + GAN)."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.functional import avg_pool2d, softplus

from ftn_platform.images import quantise
from ftn_platform.metrics import VGG, VGG16, Stage
from ftn_platform.networks import Traits
from ftn_platform.tasks import bicubic
from ftn_platform.tasks.blend import Blend, with_reference
from ftn_platform.tasks.restoration import PixelLoss
from ftn_platform.tasks.task import Criterion, CustomMetrics


class SuperResolution(Blend):
    metrics: ClassVar[tuple[str, ...]] = ("psnr", "psnr_y", "rmse")
    headline: ClassVar[str] = "psnr_y"
    training_options: ClassVar[tuple[str, ...]] = ("gan_weight", "discriminator_width", "discriminator_learning_rate")
    # The score leaves out the GAN term, so it would pull every level towards the smooth end.
    calibrated: ClassVar[bool] = False

    name: str = "super-resolution"
    scale: int = Field(4, ge=2, le=16)
    """The upscaling factor, which must equal the network's. A checkpoint sets it."""
    pixel_weight: NonNegativeFloat = 0.1
    """The weight of the L1 loss in the second objective."""
    vgg_weight: NonNegativeFloat = 0.1
    """The weight of the perceptual loss: the L1 distance between VGG16 features, relative to their magnitude."""
    vgg_stages: Stage = 5
    """How many of VGG16's stages the perceptual loss averages. Fewer are faster, and suit small patches."""
    gan_weight: NonNegativeFloat = 0.001
    """The weight of the non-saturating GAN loss."""
    discriminator_width: int = Field(64, ge=1, le=512)
    """Channels in the discriminator's first layers."""
    discriminator_learning_rate: PositiveFloat = 2e-4
    """The discriminator's peak learning rate. It follows the phase's warm-up and decay."""

    @property
    def enlargement(self) -> int:
        return self.scale

    @property
    def border(self) -> int:
        return self.scale

    def prepared(self, traits: Traits) -> Self:
        super().prepared(traits)
        VGG16.path()
        return self

    def base_inputs(self) -> dict[str, Any]:
        inputs = super().base_inputs()
        return inputs if self.levels[0] else {name: inputs[name] for name in ("name", "levels", "scale")}

    def degrade(self, clean: Tensor, level: float, generator: torch.Generator) -> Tensor:
        return quantise(bicubic.downscale(clean, self.scale))

    def criterion(self, levels: tuple[float, ...]) -> Criterion:
        return PerceptualLoss(self) if any(levels) else PixelLoss("l1")

    def custom_metrics(self, device: torch.device) -> CustomMetrics:
        vgg = VGG(self.vgg_stages, nn.AvgPool2d).to(device)

        def for_image(clean: Tensor, degraded: Tensor) -> Callable[[Tensor], dict[str, float]]:
            target = vgg(clean)

            def metrics(output: Tensor) -> dict[str, Tensor]:
                pixels, features = (output - clean).abs().mean(), _distance(vgg(output), target)
                second = self.pixel_weight * pixels + self.vgg_weight * features
                return {"vgg_loss": features, "_first": pixels, "_second": second}

            return with_reference(quantise(bicubic.upscale(degraded, self.scale)), metrics)

        return for_image


class PerceptualLoss(Criterion):
    def __init__(self, task: SuperResolution) -> None:
        super().__init__()
        self.weights = task.pixel_weight, task.vgg_weight, task.gan_weight
        self.learning_rate = task.discriminator_learning_rate
        self.vgg = VGG(task.vgg_stages, nn.AvgPool2d)
        self.adversary = Discriminator(task.discriminator_width)  # Checkpoints store its tensors under this name.

    def forward(self, output: Tensor, clean: Tensor, level: Tensor) -> dict[str, Tensor]:
        pixels = (output - clean).abs().mean()
        features = _distance(self.vgg(output), self.vgg(clean))
        generator_loss, discriminator_loss = self.adversary(output, clean)
        second = sum(
            weight * term for weight, term in zip(self.weights, (pixels, features, generator_loss), strict=True)
        )
        return {
            "loss": (1 - level) * pixels + level * second + discriminator_loss,
            "loss/pixels": pixels,
            "loss/vgg": features,
            "loss/gan": generator_loss,
            "loss/discriminator": discriminator_loss,
        }


def _distance(stages: Sequence[Tensor], targets: Sequence[Tensor]) -> Tensor:
    """The mean L1 distance between features, each stage divided by its target's magnitude so that all count equally.

    A late stage alone would reward a fine checkerboard, and so would VGG's own max pooling.
    """

    def size(features: Tensor) -> Tensor:
        return features.abs().mean(dim=(1, 2, 3), dtype=torch.float32)

    return torch.stack(
        [size(stage - target) / size(target) for stage, target in zip(stages, targets, strict=True)]
    ).mean()


class Discriminator(nn.Module):
    """A patch discriminator on high-pass filtered images. It is trained in the generator's backward pass.

    It has no normalisation, so an image's logits do not depend on its batch. It downsamples by average pooling,
    because strided convolutions give the generator checkerboard artefacts.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, outputs in ((3, width), (width, 2 * width), (2 * width, 4 * width)):
            layer = nn.Conv2d(inputs, outputs, 5 if inputs == 3 else 3, padding="same")
            nn.init.kaiming_normal_(layer.weight, a=0.2)
            layers += [layer, nn.LeakyReLU(0.2), nn.AvgPool2d(2)]
        self.layers = nn.Sequential(*layers, nn.Conv2d(4 * width, 1, 3, padding=1))

    def forward(self, output: Tensor, clean: Tensor) -> tuple[Tensor, Tensor]:
        """The generator loss and the discriminator loss. Each is detached from the other's parameters."""
        fake, real = _detail(output), _detail(clean)
        fixed = {name: parameter.detach() for name, parameter in self.layers.named_parameters()}
        generator_loss = softplus(-functional_call(self.layers, fixed, (fake,)).float()).mean()
        discriminator_loss = (
            softplus(self.layers(fake.detach()).float()).mean() + softplus(-self.layers(real).float()).mean()
        )
        return generator_loss, discriminator_loss


def _detail(images: Tensor) -> Tensor:
    """A high-pass filter, scaled to about unit magnitude. The other losses cover the low frequencies."""
    return 16 * (images - avg_pool2d(images, 5, stride=1, padding=2, count_include_pad=False)).expand(-1, 3, -1, -1)
