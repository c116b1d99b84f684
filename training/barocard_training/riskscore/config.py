"""The settings of a RiskScore card. Field names are stored in the card's provenance."""

from barocard_training.classification import ClassifierConfig
from barocard_training.config import PocketScoreConfig


class RiskScoreConfig(PocketScoreConfig, ClassifierConfig):
    """The settings of `RiskScore`."""
