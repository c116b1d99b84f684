"""RiskScore as a scikit-learn estimator."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from barocard_training.base_classifier import CardClassifier
from barocard_training.data.preparation import prepare_cohort
from barocard_training.data.training_input import SchemaLike
from barocard_training.riskscore.config import RiskScoreConfig
from barocard_training.riskscore.train import train_cards


class RiskScore(CardClassifier):
    """A risk score for two classes: a few rules with small integer points, and a risk table.

    Parameters
    ----------
    n_rules : int or "auto", default=5
        The maximum number of rules. A rule is a condition or a slope. "auto" takes the
        smallest number, up to 20, whose cross-validated AUC is within 0.005 of the best.
    max_points : int, default=5
        Every row of the card has between `-max_points` and `max_points` points.
    l2 : float or "auto", default="auto"
        The ridge penalty λ, in rows as for `RegScore`. "auto" chooses it by cross-validation.
    slopes : bool, default=True
        Whether a rule may be a slope: a staircase of whole points. False gives a card of steps.
    cuts : dict, optional
        For a number, the only cuts that the card may use, such as ``{"age": [45, 65]}``.
    require, exclude : sequence of str, optional
        Features that must, and that must not, be on the card.
    monotone : dict, optional
        For a feature, 1 if its points may only rise with it, or -1 if they may only fall.
    alternatives : int, default=0
        The number of near-optimal cards with other features to find.
    positive : str, optional
        The class whose risk the card gives. By default it is `classes_[1]`.
    flag : str, optional
        For a numeric target, the condition to learn, such as ``">20"``.
    sensitivity : float, optional
        The sensitivity that the card's flag should have, instead of the default cutoff.
    cutoff : float, optional
        The score at which to flag, instead of a fitted cutoff.
    schema : path, dict or Schema, optional
        Declared types, labels, units, limits and codes for unknown.
    random_state : int, default=0
        The seed of the fold assignment.

    Attributes
    ----------
    card_ : Card
        The fitted card. It prints with its risk table, and `card_.rules` lists its rules.
    pool_ : list of Card
        That card, then its alternatives.
    classes_ : ndarray of shape (2,)
        The two classes, sorted. With a `flag`, False and True.
    schema_ : Schema
        The declared schema, completed with the inferred types, levels and limits.

    Examples
    --------
    >>> import numpy as np, pandas as pd
    >>> rng = np.random.default_rng(0)
    >>> X = pd.DataFrame({"age": rng.choice([30, 45, 60, 75], 4000)})
    >>> X["smoker"] = rng.random(4000) < 0.3
    >>> y = rng.logistic(size=4000) < 2 * (X["age"] >= 60) + X["smoker"] - 2
    >>> [(rule.rule, rule.points) for rule in RiskScore(n_rules=2).fit(X, y).card_.rules]
    [('age ≥ 50', 2.0), ('smoker = true', 1.0)]
    """

    def __init__(
        self,
        n_rules: int | str = 5,
        *,
        max_points: int = 5,
        l2: float | str = "auto",
        slopes: bool = True,
        cuts: Mapping[str, Sequence[float]] | None = None,
        require: Sequence[str] | None = None,
        exclude: Sequence[str] | None = None,
        monotone: Mapping[str, int] | None = None,
        alternatives: int = 0,
        positive: str | None = None,
        flag: str | None = None,
        sensitivity: float | None = None,
        cutoff: float | None = None,
        schema: SchemaLike = None,
        random_state: int | None = 0,
    ) -> None:
        self.n_rules = n_rules
        self.max_points = max_points
        self.l2 = l2
        self.slopes = slopes
        self.cuts = cuts
        self.require = require
        self.exclude = exclude
        self.monotone = monotone
        self.alternatives = alternatives
        self.positive = positive
        self.flag = flag
        self.sensitivity = sensitivity
        self.cutoff = cutoff
        self.schema = schema
        self.random_state = random_state

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Select the rules, and fit their points and the risk curve.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The features. Columns may be numbers, booleans or text, and may have missing values.
        y : array-like of shape (n_samples,)
            Two classes, or a numeric target if `flag` is set. Rows where it is missing are dropped.
        groups : array-like of shape (n_samples,) or False, optional
            A patient identifier. Rows of one group are never split across folds. By default, a
            column of `X` that identifies repeated patients is used. False turns that off.

        Returns
        -------
        self
        """
        config = self._build_config(RiskScoreConfig)
        training_input = self._validate_training_input(X, y, groups)
        cohort = prepare_cohort(training_input, config.cohort_requirements)
        self.pool_ = train_cards(cohort, config)
        self._set_card(self.pool_[0], training_input, cohort)
        return self
