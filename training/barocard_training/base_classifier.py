"""Base classes of the scikit-learn classifiers, whose models have the logistic link."""

from abc import abstractmethod
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted, column_or_1d

from barocard_scoring.models.base import Model
from barocard_scoring.models.card import Card
from barocard_scoring.schema.parsing import FloatArray
from barocard_scoring.tabular.dataframe_parsing import parse_numeric_column
from barocard_training.base_estimator import TableEstimator
from barocard_training.data.cohort import Cohort
from barocard_training.data.training_input import TrainingInput
from barocard_training.numerics.logistic import sigmoid


class RiskClassifier(ClassifierMixin, TableEstimator):  # type: ignore[misc]
    """A binary classifier that predicts with the risk curve of `model_`."""

    def decision_function(self, X: Any) -> FloatArray:
        """Return the log-odds of `classes_[1]`.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            Unlike in `model_.predict`, limits are not enforced, and an unseen level is unknown.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        totals = self._compute_totals(X)
        risk = self.model_.risk_curve
        assert risk
        return self._log_odds_sign * (risk.intercept + risk.slope * totals)

    def predict_proba(self, X: Any) -> FloatArray:
        """Return the probability of each class.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, 2)
            The columns are in the order of `classes_`.
        """
        return sigmoid(np.outer(self.decision_function(X), [-1, 1]))

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the more probable class. The model's flag has its own cutoff.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        is_second_class = self.decision_function(X) > 0
        return self.classes_[is_second_class.astype(np.intp)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy of `predict`.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
            The target, as it was passed to `fit`. With a `flag`, numbers are converted to whether
            they meet its condition, and rows with a missing target are not counted.
        sample_weight : array-like of shape (n_samples,), optional

        Returns
        -------
        float
        """
        check_is_fitted(self, "model_")
        flag, target = self.model_.flag, column_or_1d(y)
        if self.model_.target.classes or not flag or target.dtype == bool:
            return float(super().score(X, y, sample_weight))

        values = parse_numeric_column(self.model_.target_feature, pd.Series(target))
        weights = np.isfinite(values) * (
            1.0 if sample_weight is None else np.asarray(sample_weight)
        )
        return float(super().score(X, flag.evaluate_condition(values), weights))

    @abstractmethod
    def _compute_totals(self, X: Any) -> FloatArray:
        """Return the model's score of each row."""

    def _set_model(self, model: Model, training_input: TrainingInput, cohort: Cohort) -> None:
        """Set the fitted attributes, with the classes labeled as they are in the target."""
        self.model_ = model
        self.schema_ = cohort.schema
        labels = np.array([False, True])
        if cohort.target.classes:
            example_rows = cohort.rows[[np.nanargmin(cohort.y), np.nanargmax(cohort.y)]]
            labels = training_input.target_cells.iloc[example_rows].to_numpy()
        negative_label, positive_label = labels
        self.classes_ = np.sort(labels)
        self._log_odds_sign = 1 if negative_label < positive_label else -1

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


class CardClassifier(RiskClassifier):
    """A classifier whose model is the card `card_`."""

    card_: Card

    def _compute_totals(self, X: Any) -> FloatArray:
        values = self._parse_features(X)
        return self.card_.estimate(values)

    def _set_card(self, card: Card, training_input: TrainingInput, cohort: Cohort) -> None:
        self.card_ = card
        self._set_model(card, training_input, cohort)
