"""A discriminator that learns in the same backward pass as the network it judges."""

from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.functional import avg_pool2d, softplus


class Discriminator(nn.Module):
    """Judges the fine detail of overlapping patches.

    With no normalisation, no image's verdict depends on its batch. It pools where others stride, because
    a strided layer teaches the network a checkerboard.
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
        """The network's loss and the discriminator's. Each has gradients for its own side alone."""
        fake, real = _detail(output), _detail(clean)
        fixed = {name: parameter.detach() for name, parameter in self.layers.named_parameters()}
        generator_loss = softplus(-functional_call(self.layers, fixed, (fake,)).float()).mean()
        discriminator_loss = (
            softplus(self.layers(fake.detach()).float()).mean() + softplus(-self.layers(real).float()).mean()
        )
        return generator_loss, discriminator_loss


def _detail(images: Tensor) -> Tensor:
    """What a blur removes, brought to about unit size. The other losses see to the rest."""
    return 16 * (images - avg_pool2d(images, 5, stride=1, padding=2, count_include_pad=False)).expand(-1, 3, -1, -1)
