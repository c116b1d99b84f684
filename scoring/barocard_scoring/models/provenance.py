"""The record of how a model was trained."""

from pydantic import Field, JsonValue, StrictBool

from barocard_scoring.schema.columns import Column
from barocard_scoring.utils.frozen_model import FrozenModel, Number

MIN_SAME_FLAG_FRACTION = 0.8


class Provenance(FrozenModel):
    """How a model was trained. It has no patient row and no timestamp, so it is reproducible."""

    method: str | None = None
    source: str | None = None
    """The publication that an imported model comes from, or the card that it was refitted from."""
    settings: dict[str, JsonValue] = Field(default={})
    chosen: dict[str, JsonValue] = Field(default={})
    """The hyperparameters that training selected."""
    candidates: tuple[str, ...] = ()
    """The features that training chose from. Format 1 does not record them."""
    declarations: tuple[Column, ...] = ()
    """The schema's entries for the candidates that were not selected, which `validate` needs."""
    checks: tuple[str, ...] = ()
    """The schema's checks that selected the rows, and that read a field which the model lacks."""
    group: str | None = None
    """The column that identified each row's patient."""
    seed: int | None = None
    data_sha256: str | None = None
    """A hash of the encoded training data."""
    rows: int | None = None
    validation: str | None = None
    """Which rows the metrics were measured on."""
    metrics: dict[str, Number] = Field(default={})
    metric_intervals: dict[str, tuple[Number, Number]] = Field(default={})
    """The 95% confidence intervals of the metrics. Format 1 does not record them."""
    fingerprint: str | None = None
    """The model's fingerprint when the metrics were measured."""
    curves: dict[str, tuple[Number, ...]] = Field(default={})
    """Series from training, such as the error after each epoch."""
    synthetic: StrictBool = False

    @property
    def is_trained(self) -> bool:
        """Whether barocard fitted the model to a table. A card that was typed in is not trained."""
        return self.data_sha256 is not None

    @property
    def has_uninformative_flag(self) -> bool:
        """Whether the flag gave nearly all rows one answer, both with the condition and without.

        The flag of a rare condition is seldom raised, yet informative if it detects the cases.
        """
        if not self.metrics.keys() >= {"sensitivity", "specificity"}:
            return False
        rates = self.metrics["sensitivity"], 1 - self.metrics["specificity"]
        return max(min(rates), 1 - max(rates)) >= MIN_SAME_FLAG_FRACTION
