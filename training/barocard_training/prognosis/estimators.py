"""SurvivalScore and OrdinalScore as scikit-learn estimators."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from barocard_scoring.errors import TableError
from barocard_scoring.models.card import Card
from barocard_scoring.schema.parsing import FloatArray
from barocard_training.base_estimator import TableEstimator
from barocard_training.data.cohort import Cohort
from barocard_training.data.labeled_rows import get_target_kind
from barocard_training.data.preparation import prepare_cohort
from barocard_training.data.training_input import (
    SchemaLike,
    TrainingInput,
    append_column,
)
from barocard_training.outcomes import get_prognostic_outcome
from barocard_training.prognosis.config import OrdinalConfig, PrognosisConfig, SurvivalConfig
from barocard_training.prognosis.train import train_cards


class _PrognosticScore(TableEstimator):
    """An estimator whose card has a table of risks."""

    card_: Card

    def decision_function(self, X: Any) -> FloatArray:
        """Return the card's score, which rises with the risk.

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

    def predict_risks(self, X: Any) -> FloatArray:
        """Return the risk by each horizon, or of each class but the lowest or a higher one.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_horizons) or (n_samples, n_classes - 1)
        """
        totals = self.decision_function(X)
        return self.card_.predict_risks(totals).T

    def _fit_cards(self, training_input: TrainingInput, config: PrognosisConfig) -> Cohort:
        cohort = prepare_cohort(training_input, config.cohort_requirements)
        self.pool_ = train_cards(cohort, config)
        self.model_ = self.card_ = self.pool_[0]
        self.schema_ = cohort.schema
        return cohort

    def _compute_concordance(self, totals: FloatArray, measurements: pd.DataFrame) -> float:
        """`measurements` has the target, then any time, under the card's names."""
        kind = get_target_kind(self.card_.target)
        y = kind.encode(self.card_.target_feature, measurements.iloc[:, 0], measurements).y
        outcome = get_prognostic_outcome(self.card_)
        is_measured = outcome.find_measured(y)
        concordance = outcome.build_regression(y[is_measured]).build_concordance(
            totals[is_measured]
        )
        return float(concordance.compute(np.ones((is_measured.sum(), 1)))[0])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


class SurvivalScore(_PrognosticScore):
    """A pocket score for the time to an event, with the risk by each horizon for each score.

    Parameters
    ----------
    horizons : sequence of float
        The times for which the card gives a risk. The flag is for the first.
    positive, censored : str or int, optional
        The status of the event, and of a censored row. Any other status is a competing event.
        Neither is needed for 0 and 1, or for booleans.
    n_rules, max_points, slopes, cuts, l2, require, exclude, monotone, alternatives
        As for `RiskScore`, with the concordance in place of the AUC.
    sensitivity, cutoff, schema, random_state
        As for `RiskScore`.

    Attributes
    ----------
    card_ : Card
        The fitted card.
    pool_ : list of Card
        That card, then its alternatives.
    schema_ : Schema
        The declared schema, completed with the inferred types, levels and limits.

    Examples
    --------
    >>> import numpy as np, pandas as pd
    >>> rng = np.random.default_rng(0)
    >>> X = pd.DataFrame({"smoker": rng.random(2000) < 0.3})
    >>> years = rng.exponential(np.where(X["smoker"], 5, 20))
    >>> y = pd.DataFrame({"died": years < 8, "years": years.clip(max=8)})
    >>> model = SurvivalScore(horizons=[5]).fit(X, y)
    >>> model.predict_risks(pd.DataFrame({"smoker": [False, True]})).round(1).tolist()
    [[0.2], [0.6]]
    """

    def __init__(
        self,
        horizons: Sequence[float] = (),
        *,
        n_rules: int | str = 5,
        max_points: int = 5,
        slopes: bool = True,
        cuts: Mapping[str, Sequence[float]] | None = None,
        l2: float | str = "auto",
        require: Sequence[str] | None = None,
        exclude: Sequence[str] | None = None,
        monotone: Mapping[str, int] | None = None,
        alternatives: int = 0,
        positive: str | int | None = None,
        censored: str | int | None = None,
        sensitivity: float | None = None,
        cutoff: float | None = None,
        schema: SchemaLike = None,
        random_state: int | None = 0,
    ) -> None:
        self.horizons = horizons
        self.n_rules = n_rules
        self.max_points = max_points
        self.slopes = slopes
        self.cuts = cuts
        self.l2 = l2
        self.require = require
        self.exclude = exclude
        self.monotone = monotone
        self.alternatives = alternatives
        self.positive = positive
        self.censored = censored
        self.sensitivity = sensitivity
        self.cutoff = cutoff
        self.schema = schema
        self.random_state = random_state

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Select the rules, and fit their points and the table of risks.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The features, as they were known when follow-up started.
        y : structured array of shape (n_samples,), or DataFrame of shape (n_samples, 2)
            The status, then the time, as in scikit-survival.
        groups : array-like of shape (n_samples,) or False, optional
            A patient identifier, as for `RiskScore`.

        Returns
        -------
        self
        """
        (_, statuses), (_, times) = _to_outcome_table(y).items()
        training_input = self._validate_training_input(X, statuses, groups)
        table, time_name = append_column(training_input.table, times, "time")
        config = self._build_config(SurvivalConfig, time=time_name)
        is_structured = isinstance(y, np.ndarray) and statuses.dtype == bool
        if is_structured and config.positive is None and config.censored is None:
            config = config.model_copy(update={"positive": True})  # scikit-survival's convention
        self._fit_cards(replace(training_input, table=table, sorts_classes=False), config)
        return self

    def predict(self, X: Any) -> FloatArray:
        """Return `decision_function`, which scikit-survival's metrics take as a risk score."""
        return self.decision_function(X)

    def score(self, X: Any, y: Any) -> float:
        """Return Harrell's C, for arguments like those of `fit`."""
        totals, target = self.decision_function(X), self.card_.target
        assert target.follow_up
        names = [target.name, target.follow_up.time]
        return self._compute_concordance(totals, _to_outcome_table(y).set_axis(names, axis=1))


class OrdinalScore(_PrognosticScore):
    """A pocket score for ordered classes, with the probability of each class or higher.

    Parameters
    ----------
    n_rules, max_points, slopes, cuts, l2, require, exclude, monotone, alternatives
        As for `RiskScore`, with the concordance in place of the AUC.
    positive : str or int, optional
        The lowest class to flag. By default, the highest class.
    sensitivity, cutoff, schema, random_state
        As for `RiskScore`.

    Attributes
    ----------
    card_ : Card
        The fitted card.
    pool_ : list of Card
        That card, then its alternatives.
    classes_ : ndarray of shape (n_classes,)
        The classes, from the lowest to the highest.
    schema_ : Schema
        The declared schema, completed with the inferred types, levels and limits.

    Examples
    --------
    >>> import numpy as np, pandas as pd
    >>> rng = np.random.default_rng(0)
    >>> X = pd.DataFrame({"edema": rng.random(2000) < 0.3})
    >>> stage = 1 + np.digitize(4 * X["edema"] + rng.logistic(size=2000), [1, 3])
    >>> OrdinalScore().fit(X, stage).predict(pd.DataFrame({"edema": [False, True]})).tolist()
    [1, 3]
    """

    def __init__(
        self,
        n_rules: int | str = 5,
        *,
        max_points: int = 5,
        slopes: bool = True,
        cuts: Mapping[str, Sequence[float]] | None = None,
        l2: float | str = "auto",
        require: Sequence[str] | None = None,
        exclude: Sequence[str] | None = None,
        monotone: Mapping[str, int] | None = None,
        alternatives: int = 0,
        positive: str | int | None = None,
        sensitivity: float | None = None,
        cutoff: float | None = None,
        schema: SchemaLike = None,
        random_state: int | None = 0,
    ) -> None:
        self.n_rules = n_rules
        self.max_points = max_points
        self.slopes = slopes
        self.cuts = cuts
        self.l2 = l2
        self.require = require
        self.exclude = exclude
        self.monotone = monotone
        self.alternatives = alternatives
        self.positive = positive
        self.sensitivity = sensitivity
        self.cutoff = cutoff
        self.schema = schema
        self.random_state = random_state

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Select the rules, and fit their points and the table of risks.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The features. Columns may be numbers, booleans or text, and may have missing values.
        y : array-like of shape (n_samples,)
            Evenly spaced numbers, an ordered categorical, or the levels that `schema` lists.
        groups : array-like of shape (n_samples,) or False, optional
            A patient identifier, as for `RiskScore`.

        Returns
        -------
        self
        """
        training_input = self._validate_training_input(X, y, groups)
        cohort = self._fit_cards(training_input, self._build_config(OrdinalConfig))
        example_rows = cohort.rows[np.unique(cohort.y, return_index=True)[1]]
        self.classes_ = training_input.target_cells.iloc[example_rows].to_numpy()
        return self

    def predict_proba(self, X: Any) -> FloatArray:
        """Return the probability of each of `classes_`, of shape (n_samples, n_classes)."""
        return -np.diff(self.predict_risks(X), axis=1, prepend=1, append=0)

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the median class: the highest that is at least as likely as not to be reached."""
        class_indices = (self.predict_risks(X) >= 0.5).sum(axis=1)
        return np.asarray(self.classes_[class_indices])

    def score(self, X: Any, y: Any) -> float:
        """Return the concordance, for arguments like those of `fit`."""
        return self._compute_concordance(self.decision_function(X), pd.DataFrame(y))


def _to_outcome_table(y: Any) -> pd.DataFrame:
    """Return the status and the time of `y`. The status is the one with fewer distinct values."""
    table = pd.DataFrame(y)
    if table.shape[1] != 2:
        raise TableError(f"y must have two columns, the status and the time, got {table.shape[1]}")
    if not all(isinstance(name, str) for name in table.columns):
        table.columns = pd.Index([None, None])
    return table.iloc[:, table.nunique().argsort(kind="stable")]
