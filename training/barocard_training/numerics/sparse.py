"""Sparse design matrices."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array


def make_indicator_matrix(column_indices: NDArray[np.intp], column_count: int) -> csr_array:
    """Build a matrix whose row i is 1 at `column_indices[i]`, and 0 elsewhere."""
    row_count, ones_per_row = column_indices.shape
    row_offsets = np.arange(row_count + 1) * ones_per_row
    entries = np.ones(column_indices.size), column_indices.ravel(), row_offsets
    return csr_array(entries, (row_count, column_count))
