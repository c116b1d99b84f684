"""RegScore as a scikit-learn estimator."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from sklearn.base import RegressorMixin

from barocard_scoring.schema.parsing import FloatArray
from barocard_training.base_estimator import TableEstimator
from barocard_training.data.preparation import prepare_cohort
from barocard_training.data.training_input import SchemaLike
from barocard_training.regscore.config import RegScoreConfig
from barocard_training.regscore.train import train_cards


class RegScore(RegressorMixin, TableEstimator):  # type: ignore[misc]
    """A scorecard for a numeric target: a baseline plus the points of a few rules.

    Parameters
    ----------
    n_rules : int or "auto", default=5
        The maximum number of rules. A rule is a condition or a slope. "auto" takes the
        smallest number whose cross-validated error is within 2% of the minimum.
    solver : {"beam", "exact"}, default="beam"
        Beam search with local search. "exact" then proves the card optimal, or bounds its gap.
    time_limit : float, default=60
        The timeout of that proof, in seconds.
    bins : {"learned", "mdlp", "tertile"}, default="learned"
        "learned" lets the search choose the cuts. The others are the paper's fixed bins.
    l2 : float or "auto", default="auto"
        The ridge penalty λ. "auto" chooses it by five-fold cross-validation.
    loss : {"squared", "huber"}, default="squared"
        The loss that the points minimize. "squared" estimates the mean. "huber" resists outliers,
        and estimates a value between the mean and the median.
    slopes : bool, default=True
        Whether a rule may be a slope: points per unit between two round numbers.
        False gives a card of steps. The paper's bins and the exact solver imply False.
    cuts : dict, optional
        For a number, the only cuts that the card may use, such as ``{"age": [45, 65]}``.
    require, exclude : sequence of str, optional
        Features that must, and that must not, be on the card.
    monotone : dict, optional
        For a feature, 1 if its points may only rise with it, or -1 if they may only fall.
    step : float, optional
        Make all points multiples of this, such as 0.5.
    alternatives : int, default=0
        The number of near-optimal cards with other features to find.
    flag : str, optional
        A condition on the target to flag, such as ``">=140"`` or ``"ph > 20"``.
    sensitivity : float, optional
        The sensitivity that the flag should have, instead of the default cutoff.
    cutoff : float, optional
        The estimate at which to flag, instead of a fitted cutoff.
    schema : path, dict or Schema, optional
        Declared types, labels, units, limits and codes for unknown.
    random_state : int, default=0
        The seed of the fold assignment.

    Attributes
    ----------
    card_ : Card
        The fitted card. It prints as a table, and `card_.rules` lists its rules.
    pool_ : list of Card
        That card, then its alternatives.
    gap_ : float or None
        From the exact solver: no card's objective is lower by more than this fraction.
    suggested_rules_ : int
        The size that "auto" would take, among those in `card_.provenance.curves`.
    schema_ : Schema
        The declared schema, completed with the inferred types, levels and limits.

    Examples
    --------
    >>> import pandas as pd
    >>> X = pd.DataFrame({"age": [30, 45, 60, 75] * 50, "smoker": ["no"] * 100 + ["yes"] * 100})
    >>> y = 120 + 15 * (X["age"] >= 60) + 5 * (X["smoker"] == "yes")
    >>> model = RegScore(n_rules=2, l2=0).fit(X, y)
    >>> [(rule.rule, rule.points) for rule in model.card_.rules]
    [('age ≥ 50', 15.0), ('smoker = yes', 5.0)]
    >>> model.predict(pd.DataFrame({"age": [70], "smoker": ["no"]}))
    array([135.])
    """

    def __init__(
        self,
        n_rules: int | str = 5,
        *,
        solver: str = "beam",
        time_limit: float = 60.0,
        bins: str = "learned",
        l2: float | str = "auto",
        loss: str = "squared",
        slopes: bool = True,
        cuts: Mapping[str, Sequence[float]] | None = None,
        require: Sequence[str] | None = None,
        exclude: Sequence[str] | None = None,
        monotone: Mapping[str, int] | None = None,
        step: float | None = None,
        alternatives: int = 0,
        flag: str | None = None,
        sensitivity: float | None = None,
        cutoff: float | None = None,
        schema: SchemaLike = None,
        random_state: int | None = 0,
    ) -> None:
        self.n_rules = n_rules
        self.solver = solver
        self.time_limit = time_limit
        self.bins = bins
        self.l2 = l2
        self.loss = loss
        self.slopes = slopes
        self.cuts = cuts
        self.require = require
        self.exclude = exclude
        self.monotone = monotone
        self.step = step
        self.alternatives = alternatives
        self.flag = flag
        self.sensitivity = sensitivity
        self.cutoff = cutoff
        self.schema = schema
        self.random_state = random_state

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Select the rules and fit their points.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The features. Columns may be numbers, booleans or text, and may have missing values.
        y : array-like of shape (n_samples,)
            The numeric target. Rows where it is missing are dropped.
        groups : array-like of shape (n_samples,) or False, optional
            A patient identifier. Rows of one group are never split across folds. By default, a
            column of `X` that identifies repeated patients is used. False turns that off.

        Returns
        -------
        self
        """
        config = self._build_config(RegScoreConfig)
        training_input = self._validate_training_input(X, y, groups)
        cohort = prepare_cohort(training_input, config.cohort_requirements)
        self.pool_ = train_cards(cohort, config)
        self.model_ = self.card_ = self.pool_[0]
        self.schema_ = cohort.schema
        self.gap_ = self.card_.provenance.metrics.get("gap")
        self.suggested_rules_ = self.card_.provenance.chosen["suggested_rules"]
        return self

    def predict(self, X: Any) -> FloatArray:
        """Return the card's estimates.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            Unlike in `card_.predict`, limits are not enforced, and an unseen level is unknown.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        values = self._parse_features(X)
        return self.card_.estimate(values)
