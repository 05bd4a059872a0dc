"""VGG16's features, for perceptual, content and style losses."""

import itertools
from collections.abc import Sequence
from typing import Literal

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from ftn_platform.errors import UserError
from ftn_platform.metrics.weights import VGG16

Stage = Literal[1, 2, 3, 4, 5]
"""A stage ends at conv1_2, conv2_2, conv3_3, conv4_3 or conv5_3."""

_CONVOLUTIONS = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28))


def read_layers(stages: int) -> dict[str, Tensor]:
    """The weights of the first `stages` stages, under torchvision's keys such as `0.weight`."""
    keys = [f"{index}.{kind}" for index in itertools.chain(*_CONVOLUTIONS[:stages]) for kind in ("weight", "bias")]
    try:
        with safe_open(path := VGG16.path(), "pt") as file:
            return {key: file.get_tensor(f"features.{key}") for key in keys}
    except SafetensorError:
        raise UserError(f"{path} does not hold VGG16's weights. Remove it, or fetch it again.") from None


class VGG(nn.Module):
    """A frozen VGG16 that returns the output of each of its first `stages` stages, before the stage's last ReLU."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, stages: int, pool: type[nn.MaxPool2d | nn.AvgPool2d] = nn.MaxPool2d) -> None:
        super().__init__()
        weights = read_layers(stages)
        self.stages = nn.ModuleList()
        for number, indices in enumerate(_CONVOLUTIONS[:stages]):
            layers: list[nn.Module] = [nn.ReLU(), pool(2, ceil_mode=True)] if number else []
            for index in indices:
                outputs, inputs = weights[f"{index}.weight"].shape[:2]
                layer = nn.Conv2d(inputs, outputs, 3, padding=1, device="meta")
                layer.load_state_dict({kind: weights[f"{index}.{kind}"] for kind in ("weight", "bias")}, assign=True)
                layers += [nn.ReLU(inplace=True), layer] if index != indices[0] else [layer]
            self.stages.append(nn.Sequential(*layers))
        self.register_buffer("mean", torch.tensor([0.485, 0.456, 0.406])[:, None, None])
        self.register_buffer("deviation", torch.tensor([0.229, 0.224, 0.225])[:, None, None])
        self.requires_grad_(False)

    def forward(self, images: Tensor, stages: int | None = None) -> Sequence[Tensor]:
        features = [(images - self.mean) / self.deviation]
        for stage in list(self.stages)[:stages]:
            features.append(stage(features[-1]))
        return features[1:]
