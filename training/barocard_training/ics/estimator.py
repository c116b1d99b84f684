"""ICS* as a scikit-learn estimator."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from barocard_training.base_classifier import CardClassifier
from barocard_training.data.preparation import prepare_cohort
from barocard_training.data.training_input import SchemaLike
from barocard_training.ics.config import IcsConfig
from barocard_training.ics.train import train_cards


class IntervalCodedScore(CardClassifier):
    """A risk score for two classes: integer points for the bins of features and their pairs.

    Parameters
    ----------
    max_order : int, default=2
        The maximum number of features in one effect. 1 is plain ICS.
    n_rules : int or "auto", default="auto"
        The maximum number of rules, where each cell of a grid with points is a rule. "auto" takes
        the smallest card whose cross-validated AUC is within 0.005 of the best.
    require, exclude : sequence of str, optional
        Features that must, and that must not, be on the card.
    monotone : dict, optional
        For a feature, 1 if its points may only rise with it, or -1 if they may only fall. Such a
        feature has no interactions.
    gamma : float or "auto", default="auto"
        The weight of the hinge loss against the steps between bins. Lower gives a smaller card.
    n_bins : int or "auto", default="auto"
        Quantile bins before merging. "auto" is 4 to 12, by the number of rows.
    positive : str, optional
        The class whose risk the card gives. By default it is `classes_[1]`.
    flag : str, optional
        For a numeric target, the condition to learn, such as ``">20"``.
    sensitivity, cutoff, schema, random_state
        As for `RiskScore`.

    Attributes
    ----------
    card_ : Card
        The fitted card, with its risk table.
    effects_ : list of tuple of str
        The features of each effect on the card.
    classes_ : ndarray
        The two classes, sorted. With a `flag`, False and True.

    Examples
    --------
    >>> import numpy as np, pandas as pd
    >>> X = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 3)), columns=["a", "b", "c"])
    >>> IntervalCodedScore().fit(X, X["a"] * X["b"] > 0).effects_
    [('a', 'b')]
    """

    def __init__(
        self,
        max_order: int = 2,
        *,
        n_rules: int | str = "auto",
        require: Sequence[str] | None = None,
        exclude: Sequence[str] | None = None,
        monotone: Mapping[str, int] | None = None,
        gamma: float | str = "auto",
        n_bins: int | str = "auto",
        positive: str | None = None,
        flag: str | None = None,
        sensitivity: float | None = None,
        cutoff: float | None = None,
        schema: SchemaLike = None,
        random_state: int | None = 0,
    ) -> None:
        self.max_order = max_order
        self.n_rules = n_rules
        self.require = require
        self.exclude = exclude
        self.monotone = monotone
        self.gamma = gamma
        self.n_bins = n_bins
        self.positive = positive
        self.flag = flag
        self.sensitivity = sensitivity
        self.cutoff = cutoff
        self.schema = schema
        self.random_state = random_state

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Select the effects and fit their points.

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
        config = self._build_config(IcsConfig)
        training_input = self._validate_training_input(X, y, groups)
        cohort = prepare_cohort(training_input, config.cohort_requirements)
        self._set_card(train_cards(cohort, config)[0], training_input, cohort)
        self.effects_ = [term.features for term in self.card_.terms]
        return self
