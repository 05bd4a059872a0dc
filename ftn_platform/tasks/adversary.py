"""A discriminator that learns in the same backward pass as the network it judges."""

from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.functional import softplus


class Adversary(nn.Module):
    """Judges overlapping patches. It has no normalisation, so no image's verdict depends on its batch."""

    def __init__(self, width: int) -> None:
        super().__init__()
        layers: list[nn.Module] = [nn.Conv2d(3, width, 3, padding=1)]
        for inputs, outputs in ((width, width), (width, 2 * width), (2 * width, 4 * width)):
            layers += [nn.LeakyReLU(0.2), nn.Conv2d(inputs, outputs, 4, stride=2, padding=1)]
        self.layers = nn.Sequential(*layers, nn.LeakyReLU(0.2), nn.Conv2d(4 * width, 1, 3, padding=1))
        for layer in self.layers[:-1]:
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, a=0.2)

    def forward(self, output: Tensor, clean: Tensor) -> tuple[Tensor, Tensor]:
        """The network's loss and the discriminator's. Each has gradients for its own side alone."""
        fake, real = (2 * images.expand(-1, 3, -1, -1) - 1 for images in (output, clean))
        fixed = {name: parameter.detach() for name, parameter in self.layers.named_parameters()}
        fooling = softplus(-functional_call(self.layers, fixed, (fake,)).float()).mean()
        judging = softplus(self.layers(fake.detach()).float()).mean() + softplus(-self.layers(real).float()).mean()
        return fooling, judging
