"""Copies of an image that each lack one region, for a map of what a network takes from it."""

import numpy as np
from numpy.typing import NDArray

GRID_SIZE = 8
BLUR_CELLS = 1.0  # the standard deviation of the blur that replaces a region


def occlude_regions(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return a copy of `pixels` (3, size, size) for each cell of the grid, in row-major order.

    Each fades into a blur around its cell, which removes shape but keeps the local brightness. A
    patch of one color would add edges that the network has never seen.
    """
    size = pixels.shape[-1]
    positions = (np.arange(size, dtype=np.float32) + 0.5) * GRID_SIZE / size  # in cells
    kernel = np.exp(-0.5 * ((positions[:, None] - positions) / BLUR_CELLS) ** 2)
    kernel /= kernel.sum(axis=1, keepdims=True)
    blurred = kernel @ pixels @ kernel.T

    # The weight is 1 within a cell, and falls to 0 over half a cell around it.
    distances = np.abs(positions - (np.arange(GRID_SIZE, dtype=np.float32)[:, None] + 0.5))
    profiles = np.clip(2 - 2 * distances, 0, 1)
    weights = np.einsum("ir,jc->ijrc", profiles, profiles).reshape(-1, 1, size, size)
    return np.asarray((pixels + weights * (blurred - pixels)).round(), np.uint8)
