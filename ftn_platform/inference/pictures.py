"""Applying a dial to pictures."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from ftn_platform.errors import UserError
from ftn_platform.images import Picture, fill_invisible, to_pixels, to_tensor, with_pixels
from ftn_platform.inference.dial import Dial
from ftn_platform.inference.tiling import TILE, run_padded, tiles
from ftn_platform.tasks import Style


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def to_best_device(dial: Dial) -> Dial:
    """`dial` on the best device, in its fastest memory layout."""
    return dial.to(best_device(), memory_format=dial.traits.layout)  # type: ignore[call-overload]


class Processor:
    """Applies a dial at one α or α-map. The output keeps the input's bit depth, channels and transparency."""

    def __init__(
        self, dial: Dial, alpha: float | Picture, tile: int = TILE, ends: tuple[float, float] = (0, 1)
    ) -> None:
        """An α-map is a picture that is stretched to each input's size. `ends` are the α of its black and its white."""
        self._dial, self._tile, self._ends = dial, tile, ends
        self._device = next(dial.parameters()).device
        self._maps = [_alpha_map(alpha)] if isinstance(alpha, Picture) else []
        self._is_off = not self._maps and alpha == dial.off_alpha
        self._network = dial if isinstance(alpha, Picture) else dial.at(alpha)

    @torch.inference_mode()
    def __call__(self, picture: Picture) -> Picture:
        if self._is_off:
            return picture
        visible, traits = fill_invisible(picture), self._dial.traits
        # Grey that is stored as RGB runs as one channel, so that it gains no tint. A style is meant to add colour.
        grey = visible.is_grey() and not isinstance(self._dial.task, Style)
        pixels = visible.pixels[..., :1] if grey else visible.pixels
        height, width, channels = pixels.shape
        black, white = self._ends
        maps = [interpolate(alpha, (height, width), mode="bilinear", antialias=True) for alpha in self._maps]
        maps = [alpha.mul_(white - black).add_(black).clamp_(*sorted(self._ends)) for alpha in maps]

        def run(rows: slice, columns: slice) -> Tensor:
            x = to_tensor(pixels[rows, columns]).to(self._device)
            # A colour network sees grey as three equal channels; a grey one sees each channel alone.
            x = x.transpose(0, 1) if channels > traits.colours else x.expand(-1, traits.colours, -1, -1)
            y = run_padded(self._network, traits, x, *(alpha[..., rows, columns] for alpha in maps))
            return y.transpose(0, 1) if channels > traits.colours else y if channels == 3 else y.mean(1, True)

        output = np.empty((height * traits.scale, width * traits.scale, picture.pixels.shape[2]), pixels.dtype)
        for rows, columns, piece in tiles(run, height, width, traits, self._tile):
            if not piece.isfinite().all():
                raise UserError("The model's output is not finite. Train it again with a lower learning rate.")
            output[rows, columns] = to_pixels(piece, pixels.dtype)
        return with_pixels(picture, output)


def _alpha_map(picture: Picture) -> Tensor:
    alpha = to_tensor(picture.pixels).mean(1, keepdim=True)
    # A mask painted on an empty layer has any colour where it is transparent.
    return alpha if picture.opacity is None else alpha * to_tensor(picture.opacity)
