"""Stopping the colour of transparent pixels from bleeding into visible ones."""

from dataclasses import replace

import numpy as np
import PIL.Image

from ftn_platform.images.picture import Picture


def invisible(picture: Picture) -> np.ndarray | None:
    """(H, W, 1) booleans for the pixels that cannot be seen, or None unless there are both kinds.

    They have at most 2% of the picture's highest opacity. Editors leave any colour there, as rounding hides it.
    """
    if picture.opacity is None:
        return None
    mask = picture.opacity <= picture.opacity.max() // 50
    return mask if mask.any() and not mask.all() else None


def fill_invisible(picture: Picture) -> Picture:
    """`picture` with each invisible pixel in the colour of the nearest visible one."""
    if (mask := invisible(picture)) is None:
        return picture
    from scipy.ndimage import distance_transform_edt  # Slow to import, and opaque pictures do without.

    rows, columns = distance_transform_edt(mask[..., 0], return_distances=False, return_indices=True)
    return replace(picture, pixels=picture.pixels[rows, columns])


def with_pixels(picture: Picture, pixels: np.ndarray) -> Picture:
    """`picture` with `pixels` that were made from `fill_invisible`'s, and may be a whole number of times larger.

    What stays invisible gets its old colour back in `pixels`, because some programs keep a mask or other data in
    place of opacity.
    """
    if picture.opacity is None:
        return replace(picture, pixels=pixels)
    height, width, _ = pixels.shape
    scale, opacity = height // len(picture.pixels), picture.opacity
    if scale > 1:
        enlarged = PIL.Image.fromarray(opacity[..., 0]).resize((width, height), PIL.Image.Resampling.BILINEAR)
        opacity = np.array(enlarged)[..., None]
    if (mask := invisible(picture)) is not None:
        for row, column in np.ndindex(scale, scale):
            part = np.s_[row::scale, column::scale]
            np.copyto(pixels[part], picture.pixels, where=mask & (opacity[part] <= picture.opacity))
    return replace(picture, pixels=pixels, opacity=opacity)
