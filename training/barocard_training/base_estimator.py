"""Base class of the scikit-learn estimators: input validation and configuration."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from barocard_scoring.errors import TableError
from barocard_scoring.models.base import Model
from barocard_scoring.schema.columns import Schema
from barocard_scoring.schema.parsing import INVALID, UNKNOWN, FloatArray
from barocard_scoring.tabular.dataframe_parsing import parse_dataframe
from barocard_training.config import TrainingConfig
from barocard_training.data.training_input import SchemaLike, TrainingInput


class TableEstimator(BaseEstimator):  # type: ignore[misc]
    """An estimator that accepts raw tables, with text columns and missing values."""

    schema: SchemaLike
    random_state: int | None
    model_: Model
    schema_: Schema

    def save(self, directory: str | Path, *, overwrite: bool = False) -> None:
        """Write the fitted model and its schema to a model directory.

        Parameters
        ----------
        directory : str or Path
            The output directory. It is created if it does not exist.
        overwrite : bool, default=False
            Whether to replace a model that is already in `directory`.
        """
        check_is_fitted(self, "model_")
        self.model_.save(directory, schema=self.schema_, overwrite=overwrite)

    def _build_config[C: TrainingConfig](self, config_class: type[C], **fields: Any) -> C:
        """Validate the estimator's parameters, and `fields`, as an instance of `config_class`."""
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        settings = {
            name: value
            for name, value in self.get_params(deep=False).items()
            if value is not None and name in config_class.model_fields
        }
        return config_class.from_dict(settings | fields | {"seed": seed}, type(self).__name__)

    def _validate_training_input(self, X: Any, y: Any, groups: Any) -> TrainingInput:
        """Convert the arguments of `fit` to pandas objects, and record the feature names.

        `groups=None` detects repeated patients, and `groups=False` declines that.
        """
        X = X if _is_dataframe(X) else _check_array(X)
        validate_data(self, X, y, skip_check_array=True)
        y = _to_named_series(y)
        y = y if isinstance(y, pd.Series) else column_or_1d(y, warn=True)
        table = self._to_dataframe(X)
        return TrainingInput.from_arrays(table, y, _to_named_series(groups), self.schema)

    def _parse_features(self, X: Any) -> FloatArray:
        """Encode `X` for the fitted model, with shape (features, rows).

        Limits are not enforced, and an unseen level is encoded as unknown.
        """
        check_is_fitted(self, "model_")
        if not self._has_named_columns(X):
            X = _check_array(X)
            validate_data(self, X, reset=False, skip_check_array=True)

        values = parse_dataframe(self.model_.features, self._to_dataframe(X))
        for feature, column in zip(self.model_.features, values, strict=True):
            is_invalid = column == INVALID
            if feature.type == "number" and is_invalid.any():
                row_index = is_invalid.argmax()
                raise TableError(f"in row {row_index}, {feature.name} is not a finite number")
            column[is_invalid] = UNKNOWN
        self.model_.validator.validate(values)  # it computes the derived features
        return values

    def _to_dataframe(self, X: Any) -> pd.DataFrame:
        """Convert `X` to a pandas DataFrame. Unnamed columns are matched by index."""
        if self._has_named_columns(X):
            return X if isinstance(X, pd.DataFrame) else pa.table(X).to_pandas()
        table = pd.DataFrame(X)
        default_names = [f"x{index}" for index in range(table.shape[1])]
        names = getattr(self, "feature_names_in_", default_names)
        return table.set_axis(list(names), axis="columns")

    def _has_named_columns(self, X: Any) -> bool:
        return _is_dataframe(X) and hasattr(self, "feature_names_in_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        return tags


def _is_dataframe(X: Any) -> bool:
    return hasattr(X, "columns")


def _to_named_series(column: Any) -> Any:
    """Convert a named series or one-column frame of any library to pandas. Keep an array."""
    if _is_dataframe(column) and len(column.columns) == 1:
        column = column[column.columns[0]]
    if isinstance(column, pd.Series) or not isinstance(getattr(column, "name", None), str):
        return column
    return pd.Series(column.to_numpy(), name=column.name or None, copy=True)


def _check_array(X: Any) -> Any:
    """Validate the shape of `X`. scikit-learn's error for a wrong shape would quote its values."""
    is_sparse = hasattr(X, "toarray")  # left to check_array, which rejects it
    if not is_sparse:
        X = np.asarray(X, dtype=object if isinstance(X, list | tuple) else None)
        if X.ndim != 2:
            raise TableError("X must have rows and columns. Reshape your data to two dimensions")
        if X.dtype.kind == "c":
            raise TableError("Complex data not supported")
    return check_array(X, dtype=None, ensure_all_finite=False)
