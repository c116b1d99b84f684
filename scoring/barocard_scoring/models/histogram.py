"""The distributions that a model stores of its training data."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray

from barocard_scoring.schema.columns import (
    Name,
)
from barocard_scoring.schema.parsing import UNKNOWN, FloatArray
from barocard_scoring.utils.frozen_model import FrozenModel, Number


class FeatureHistogram(FrozenModel):
    """The distribution of one column in training, which is the reference for drift."""

    name: Name
    cuts: tuple[Number, ...] = ()
    """The bin edges of a numeric column. A category has one bin for each level."""
    shares: tuple[Number, ...]
    """The fraction of rows in each bin, then the fraction that was unknown."""

    @classmethod
    def empty(cls, name: str, cuts: Sequence[float], levels: Sequence[str]) -> Self:
        """Return a histogram of zeros over `levels`, or over the bins between `cuts`."""
        known_bin_count = len(levels) or len(cuts) + 1
        return cls(name=name, cuts=tuple(cuts), shares=(0.0,) * (known_bin_count + 1))

    def count_bins(self, values: FloatArray) -> NDArray[np.intp]:
        """Count the encoded `values` in each bin. The last bin counts unknowns."""
        bin_count = len(self.shares)
        edges = self.cuts or range(1, bin_count - 1)
        # Sorting is vectorized, unlike a search for each value. NaN sorts last.
        ends = np.array([0, *np.sort(values).searchsorted([*edges, UNKNOWN]).tolist(), len(values)])
        counts: NDArray[np.intp] = ends[1:] - ends[:-1]
        return counts
