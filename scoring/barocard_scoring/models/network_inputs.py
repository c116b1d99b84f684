"""Encode validated feature values as the tabular inputs of a network."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from barocard_scoring.models.terms import Axis
from barocard_scoring.schema.columns import Feature
from barocard_scoring.schema.parsing import FloatArray
from barocard_scoring.utils.frozen_model import Number
from barocard_scoring.utils.number_text import format_number

MAX_CELL_MAGNITUDE = 1e6  # so that the network does not overflow in single precision


class NetworkInput(Axis):
    """One feature of an image model. Its bins are the rules that its weight can stand for."""

    unknown: Literal[False] = False
    reference: Number = 0.0
    """For a number: the value that is subtracted first, at which PLR's points are zero."""
    scale: Annotated[Number, Field(gt=0)] = 1.0

    def format_deviation(self, name: str) -> str:
        """Return the subtraction of `reference` from `name`, such as 'age − 60' or 'z + 1.5'."""
        sign = "−" if self.reference >= 0 else "+"
        return f"{name} {sign} {format_number(abs(self.reference))}"


def encode_inputs(
    features: Sequence[Feature], inputs: Sequence[NetworkInput], values: FloatArray
) -> dict[str, NDArray[Any]]:
    """Return `cells` and `bins`, each (records, features). A missing cell is NaN.

    Bins are assigned here in double precision, so that a rule is true of the exact input value.
    """
    cells = np.empty(values.T.shape, np.float32)
    bins = np.empty(values.T.shape, np.int64)
    for index, (feature, network_input) in enumerate(zip(features, inputs, strict=True)):
        standardized = (values[index] - network_input.reference) / network_input.scale
        cells[:, index] = standardized.clip(-MAX_CELL_MAGNITUDE, MAX_CELL_MAGNITUDE)
        edges, bin_indices = network_input.get_bin_lookup(feature)
        bins[:, index] = np.take(bin_indices, np.searchsorted(edges, values[index], "right"))
    return {"cells": cells, "bins": bins}
