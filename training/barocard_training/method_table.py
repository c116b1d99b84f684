"""The table of training methods. A new method is a package and one entry here.

An entry names its classes as "module:attribute", so that the command line can list the options
without importing pandas, numba or torch.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple


class Option(NamedTuple):
    """A command-line option that sets one field of a method's configuration."""

    name: str
    """The option, with underscores for hyphens. A boolean also has a form with `no`."""
    type: Any
    help: str
    metavar: str | None = None


class Method(NamedTuple):
    """One way to train a model."""

    description: str
    config: str
    """The subclass of `TrainingConfig`."""
    trainer: str
    """A function from a cohort and a configuration to the best card and its alternatives. With
    `has_images`, one from a table, a configuration and a checkpoint directory to a model."""
    estimator: str
    """The scikit-learn estimator, which the package `barocard` exports."""
    options: tuple[Option, ...]
    """The options besides `COMMON_OPTIONS`."""
    fixed_settings: Mapping[str, Any] = {}
    has_images: bool = False
    implied_by: tuple[str, ...] = ()
    """Settings that make this the default method. The first such method in the table wins."""


COMMON_OPTIONS = (
    Option("flag", str, "A condition to flag: '>20' or 'ph > 20'.", "RULE"),
    Option("sensitivity", float, "The fraction of cases to flag, such as 0.9."),
    Option("cutoff", float, "Flag at this estimate, not at a fitted one."),
    Option("seed", int, "The random seed (0)."),
)
_RULES = Option("rules", str, "maximum rule count (5; ics: auto), or auto.", "K")
_BINS = Option("bins", Literal["learned", "mdlp", "tertile"], "binning method (learned).")
_POSITIVE = Option("positive", str, "the positive class, or the status of the event.", "LEVEL")
_CARD_OPTIONS = (
    _RULES,
    Option("require", list[str], "a feature that the card must use. Repeatable.", "COL"),
    Option("rising", list[str], "a feature with non-decreasing points. Repeatable.", "COL"),
    Option("falling", list[str], "a feature with non-increasing points. Repeatable.", "COL"),
)
_SEARCH_OPTIONS = (
    *_CARD_OPTIONS,
    Option("slopes", bool, "whether rules may give points per unit (yes)."),
    Option("cuts", list[str], "a number's only cuts, as age=45,65. Repeatable.", "COL=CUTS"),
    Option("l2", str, "the ridge penalty (auto).", "NUMBER"),
    Option("alternatives", int, "also save N cards with other features.", "N"),
)
_POCKET_SCORE_OPTIONS = (
    *_SEARCH_OPTIONS,
    Option("max_points", int, "points lie within ±N (5).", "N"),
)
_IMAGE_OPTIONS = (
    Option("image", str, "the column of paths to images.", "COL"),
    _POSITIVE,
    Option("size", Literal["auto", "small", "compact", "authors"], "the network (auto)."),
    Option("form", Literal["faithful", "paper"], "paper is for comparison."),
    Option("epochs", int, "maximum epochs per training stage.", "N"),
    Option("pretrain", bool, "whether to pre-train (yes)."),
    Option("weights", str, "initial weights, 'imagenet' or a directory.", "SOURCE"),
    Option("field_of_view", float, "side of a cine's square crop (160 or 256).", "MM"),
    Option("review", Path, "first write an HTML page of the images to check.", "FILE"),
)


def _make_image_method(description: str, head: str, *options: Option) -> Method:
    return Method(
        description,
        config="barocard_training.tip.config:TipConfig",
        trainer="barocard_training.tip.entry_point:fit_images",
        estimator="barocard_training.tip.estimator:TIPRegressor",
        options=(*_IMAGE_OPTIONS, *options),
        fixed_settings={"head": head},
        has_images=True,
        implied_by=("image",),
    )


METHODS = {
    "regscore": Method(
        "RegScore: a sparse ridge regression on steps and slopes, with rounded points",
        config="barocard_training.regscore.config:RegScoreConfig",
        trainer="barocard_training.regscore.train:train_cards",
        estimator="barocard_training.regscore.estimator:RegScore",
        options=(
            *_SEARCH_OPTIONS,
            _BINS,
            Option("solver", Literal["beam", "exact"], "exact proves the card optimal."),
            Option("time_limit", float, "timeout of the exact solver (60).", "SECONDS"),
            Option("loss", Literal["squared", "huber"], "the loss function (squared)."),
            Option("step", float, "make points multiples of this, such as 0.5."),
        ),
    ),
    "riskscore": Method(
        "RiskScore: a sparse logistic regression on steps and slopes, with integer points",
        config="barocard_training.riskscore.config:RiskScoreConfig",
        trainer="barocard_training.riskscore.train:train_cards",
        estimator="barocard_training.riskscore.estimator:RiskScore",
        options=(*_POCKET_SCORE_OPTIONS, _POSITIVE),
    ),
    "ics": Method(
        "ICS*: an interval-coded score with selected effects and integer points",
        config="barocard_training.ics.config:IcsConfig",
        trainer="barocard_training.ics.train:train_cards",
        estimator="barocard_training.ics.estimator:IntervalCodedScore",
        options=(
            *_CARD_OPTIONS,
            _POSITIVE,
            Option("max_order", int, "maximum features per effect (2)."),
            Option("gamma", str, "hinge loss weight; lower gives a smaller card (auto).", "NUMBER"),
            Option("n_bins", str, "bins before merging (auto).", "N"),
        ),
    ),
    "survival": Method(
        "SurvivalScore: a sparse proportional-hazards regression, with integer points",
        config="barocard_training.prognosis.config:SurvivalConfig",
        trainer="barocard_training.prognosis.train:train_cards",
        estimator="barocard_training.prognosis.estimators:SurvivalScore",
        options=(
            *_POCKET_SCORE_OPTIONS,
            _POSITIVE,
            Option("time", str, "the column of follow-up times.", "COL"),
            Option("horizon", list[float], "give the risk by this time. Repeatable.", "T"),
            Option("censored", str, "the status of a censored row (0).", "CODE"),
        ),
        implied_by=("time", "horizons", "censored"),
    ),
    "ordinal": Method(
        "OrdinalScore: a sparse proportional-odds regression, with integer points",
        config="barocard_training.prognosis.config:OrdinalConfig",
        trainer="barocard_training.prognosis.train:train_cards",
        estimator="barocard_training.prognosis.estimators:OrdinalScore",
        options=(*_POCKET_SCORE_OPTIONS, _POSITIVE),
    ),
    "plr": _make_image_method(
        "A network on the image and the table, which gives each feature a personal weight", "plr"
    ),
    "prs": _make_image_method(
        "A network on the image and the table, which gives a few rules personal points",
        "prs",
        _RULES,
        _BINS,
    ),
    "tip": _make_image_method("A network on the image and the table", "plain"),
}
