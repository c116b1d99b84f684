"""The standard learners that cards are compared with, with fixed settings."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from barocard_scoring.models.scores import Scores
from barocard_scoring.schema.parsing import FloatArray
from barocard_training.data.cohort import Cohort
from barocard_training.statistics.events import Events
from barocard_training.statistics.metrics import compute_brier_losses
from barocard_training.statistics.risk_regression import RiskRegression

NULL_MODEL = "no model"
MAX_ROWS_PER_TREE = 20_000
MIN_EARLY_STOPPING_ROWS = 100
RIDGE_PENALTIES = (1.0, 10.0, 100.0, 1000.0)


def make_baselines(cohort: Cohort, classify: bool, seed: int) -> dict[str, Any]:
    """Return unfitted scikit-learn pipelines, by name.

    Each takes the cohort's encoded feature matrix, of shape (rows, features). The linear model
    imputes missing values, and the trees handle them natively.
    """
    row_count = len(cohort.y)
    seed %= 2**32  # the limit of scikit-learn, which is below that of a card

    def add_encoder(learner: Any, numeric_transformer: Any = "passthrough") -> Any:
        return make_pipeline(_make_encoder(cohort, numeric_transformer), learner)

    linear_name = "logistic regression" if classify else "linear regression"
    linear = LogisticRegression(max_iter=1000) if classify else RidgeCV(np.logspace(-3, 4, 15))
    tree = (DecisionTreeClassifier if classify else DecisionTreeRegressor)(
        min_samples_leaf=round(row_count**0.5), random_state=seed
    )
    forest = (RandomForestClassifier if classify else RandomForestRegressor)(
        min_samples_leaf=3,
        max_features=1 / 3,
        max_samples=min(1.0, MAX_ROWS_PER_TREE / row_count),
        n_jobs=-1,
        random_state=seed,
    )
    booster = (HistGradientBoostingClassifier if classify else HistGradientBoostingRegressor)(
        max_iter=500,
        learning_rate=0.05,
        early_stopping=row_count >= MIN_EARLY_STOPPING_ROWS,
        random_state=seed,
    )
    return {
        linear_name: add_encoder(linear, _make_standardizer()),
        "decision tree": add_encoder(tree),
        "random forest": add_encoder(forest),
        "gradient boosting": add_encoder(booster),
    }


def standardize_features(train: Cohort, test: Cohort) -> tuple[FloatArray, FloatArray]:
    """Return the input of a linear model for both cohorts, as `train` encodes and scales it."""
    encoder = _make_encoder(train, _make_standardizer()).fit(to_matrix(train))
    return encoder.transform(to_matrix(train)), encoder.transform(to_matrix(test))


def select_penalty(
    regression: RiskRegression,
    conditions: Sequence[Events],
    matrix: FloatArray,
    folds: NDArray[np.intp],
) -> float:
    """Return the ridge penalty with the lowest cross-validated Brier score over `conditions`.

    The concordance would not do: it ignores how far a penalty shrinks the risks.
    """

    def cross_validate(l2: float) -> float:
        risks = np.empty((len(folds), len(conditions)))
        for fold in np.unique(folds):
            rows = np.flatnonzero(folds != fold)
            training = regression.select(rows)
            predictor = matrix @ training.fit_weights(matrix[rows], l2)
            risks[folds == fold] = training.predict_risks(predictor[rows], predictor[folds == fold])
        return float(np.nansum(list(map(compute_brier_losses, risks.T, conditions, strict=True))))

    return min(RIDGE_PENALTIES, key=cross_validate)


def _make_encoder(cohort: Cohort, numeric_transformer: Any) -> Any:
    is_category = np.array([feature.type == "category" for feature in cohort.features])
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    return make_column_transformer((one_hot, is_category), (numeric_transformer, ~is_category))


def _make_standardizer() -> Any:
    imputer = SimpleImputer(add_indicator=True, keep_empty_features=True)
    return make_pipeline(imputer, StandardScaler())


def to_matrix(cohort: Cohort) -> FloatArray:
    """Return the input of a learner, of shape (rows, features)."""
    return cohort.get_feature_values(cohort.features).T


def build_scores(estimates: FloatArray, flags: ArrayLike, risks: ArrayLike) -> Scores:
    """Return a learner's predictions, which have no interval and no range."""
    missing = np.full(len(estimates), np.nan)
    return Scores(
        estimate=estimates,
        low=missing,
        high=missing,
        range_low=missing,
        range_high=missing,
        flag=np.full(len(estimates), flags, float),
        probability=np.full(len(estimates), risks, float),
    )
