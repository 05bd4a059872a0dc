"""Style transfer from one style, or strength of a style, to another."""

import hashlib
from collections.abc import Callable, Sequence
from importlib.resources import files
from typing import Any, Self

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn
from torch.nn import functional
from upath import UPath

from ftn_platform import storage
from ftn_platform.errors import UserError
from ftn_platform.images import decode, to_tensor
from ftn_platform.metrics import VGG, VGG16
from ftn_platform.networks import Traits
from ftn_platform.tasks.blend import Blend, with_reference
from ftn_platform.tasks.task import Criterion, CustomMetrics

_CONTENT_STAGE = 2


class Style(Blend):
    """After Johnson et al., on VGG16: content at relu2_2, and Gram matrices at relu1_2 to relu4_3."""

    name: str = "style"
    styles: tuple[str, str]
    """The two style images; one image twice for a dial between two strengths of it."""
    strengths: tuple[NonNegativeFloat, NonNegativeFloat] = (80, 80)
    """The weight of each style's loss against the content loss. A style's loss is about 1 for an unstyled photo."""
    style_size: int = Field(256, ge=16, le=2048)
    """A style's shorter side is resized to this, which sets the size of its strokes."""
    vgg_stages: int = Field(4, ge=_CONTENT_STAGE, le=5)
    """How many of VGG16's stages give Gram matrices. Fewer are faster, and copy only fine structure."""

    def prepared(self, traits: Traits) -> Self:
        super().prepared(traits)
        if traits.colours != 3:
            raise UserError("Style transfer needs a colour network. Set network.colours=3.")
        if self.styles[0] == self.styles[1] and self.strengths[0] == self.strengths[1]:
            raise UserError("Both ends are the same. Give two task.styles, or two task.strengths.")
        for style in self.styles:
            decode(_read(style), style)
        VGG16.path()
        # Workers have another working directory.
        found = tuple(style if style.startswith("sample:") else str(storage.locate(style)) for style in self.styles)
        return self.model_copy(update={"styles": found})

    def stored(self, folder: UPath) -> Self:
        copies = {
            style: str(storage.keep_copy(folder, storage.locate(style).name, _read(style)))
            for style in set(self.styles)
            if not style.startswith("sample:")
        }
        return self.model_copy(update={"styles": tuple(copies.get(style, style) for style in self.styles)})

    def inputs(self) -> dict[str, Any]:
        return super().inputs() | {"styles": [hashlib.sha256(_read(style)).hexdigest()[:16] for style in self.styles]}

    def base_inputs(self) -> dict[str, Any]:
        inputs = super().base_inputs()
        return inputs if self.levels[0] else inputs | {name: inputs[name][0] for name in ("styles", "strengths")}

    def degrade(self, clean: Tensor, level: float, generator: torch.Generator) -> Tensor:
        return clean

    def criterion(self, levels: tuple[float, ...]) -> Criterion:
        return StyleLoss(self)

    def custom_metrics(self, device: torch.device) -> CustomMetrics:
        loss = StyleLoss(self).to(device)

        def for_image(clean: Tensor, degraded: Tensor) -> Callable[[Tensor], dict[str, float]]:
            target = loss.content(clean)

            def metrics(output: Tensor) -> dict[str, Tensor]:
                content, first, second = loss.terms(output, target)
                terms = {"content_loss": content, "first_style_loss": first, "second_style_loss": second}
                return terms | {"_first": content + first, "_second": content + second}

            return with_reference(clean, metrics)

        return for_image


class GramError(nn.Module):
    """For each style, the squared distance to its Gram matrix, divided by that matrix's squared norm."""

    targets: Tensor
    sizes: Tensor

    def __init__(self, styles: Sequence[Tensor], floor: float = 0) -> None:
        super().__init__()
        self.floor = floor
        self.register_buffer("targets", torch.cat([_gram(style) for style in styles]))
        self.register_buffer("sizes", self.targets.square().sum(dim=1))

    def forward(self, features: Tensor) -> Tensor:
        # Half precision would overflow. Expanding the square avoids a difference matrix per image and style.
        with torch.autocast(features.device.type, enabled=False):
            grams = _gram(features.float())
            errors = (grams * grams).sum(dim=1, keepdim=True) - 2 * grams @ self.targets.T + self.sizes
            return errors.mean(dim=0) / (self.sizes + self.floor)


class PaletteError(nn.Module):
    """For each style, the distance to its colours' mean and covariance, which VGG's features barely see."""

    means: Tensor
    spreads: Tensor

    def __init__(self, styles: Sequence[Tensor]) -> None:
        super().__init__()
        self.register_buffer("means", torch.cat([style.mean(dim=(2, 3)) for style in styles]))
        # The floors keep a style of one flat colour from dividing by zero.
        self.register_buffer("spreads", torch.stack([style.var(dim=(2, 3)).sum() + 1e-2 for style in styles]))
        self.covariance = GramError([style - style.mean(dim=(2, 3), keepdim=True) for style in styles], floor=1e-3)

    def forward(self, images: Tensor) -> Tensor:
        means = images.mean(dim=(2, 3))
        shift = (means[:, None] - self.means).square().sum(dim=2).mean(dim=0) / self.spreads
        return shift + self.covariance(images - means[..., None, None])


class StyleLoss(Criterion):
    def __init__(self, task: Style) -> None:
        super().__init__()
        self.strengths = task.strengths
        self.vgg = VGG(task.vgg_stages)
        styles = [_load(style, task.style_size) for style in task.styles]
        self.palette = PaletteError(styles)
        self.textures = nn.ModuleList(map(GramError, zip(*map(self._features, styles), strict=True)))

    def content(self, images: Tensor) -> Tensor:
        return self._features(images, _CONTENT_STAGE)[-1].float()

    def terms(self, output: Tensor, target: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The content loss, and each style's loss times its strength."""
        features = self._features(output)
        textures = (error(stage) for error, stage in zip(self.textures, features, strict=True))
        styles = torch.stack([self.palette(output), *textures]).mean(dim=0)
        content = (features[_CONTENT_STAGE - 1].float() - target).square().mean()
        return content, self.strengths[0] * styles[0], self.strengths[1] * styles[1]

    def _features(self, images: Tensor, stages: int | None = None) -> list[Tensor]:
        return [stage.relu() for stage in self.vgg(images, stages)]

    def forward(self, output: Tensor, clean: Tensor, level: Tensor) -> dict[str, Tensor]:
        content, first, second = self.terms(output, self.content(clean))
        style = torch.lerp(first, second, level)
        return {"loss": content + style, "loss/content": content, "loss/style": style}


def _gram(features: Tensor) -> Tensor:
    """The mean product of each pair of channels, as (B, C·C)."""
    rows = features.flatten(2)
    return ((rows / rows.shape[2]) @ rows.mT).flatten(1)


def _read(style: str) -> bytes:
    sample = style.removeprefix("sample:")
    path = storage.locate(style) if sample == style else UPath(str(files("skimage") / "data" / sample))
    if not path.is_file():
        raise UserError(f"The style image {style} does not exist. Set task.styles=[FIRST,SECOND].")
    return path.read_bytes()


def _load(style: str, size: int) -> Tensor:
    image = to_tensor(decode(_read(style), style).eight_bit(3))
    factor = size / min(image.shape[2:])
    return functional.interpolate(
        image, [round(side * factor) for side in image.shape[2:]], mode="bilinear", antialias=True
    )
