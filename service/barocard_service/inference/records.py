"""The columnar batch that every request format decodes into, and its validation."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import chain, islice
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from barocard_scoring.errors import ImageError
from barocard_scoring.images.types import AmbiguousSeriesError, PreprocessedImage
from barocard_scoring.predictions.predictions import Predictions
from barocard_scoring.schema.columns import Feature
from barocard_scoring.schema.parsing import FloatArray, parse_columns
from barocard_scoring.schema.validation import FeatureValidator, ValidationIssue
from barocard_scoring.utils.name_matching import suggest_close_match
from barocard_service.errors import InvalidRecordsError

ID_FIELD = "id"
MAX_LISTED_ERRORS = 20_000
MAX_SUGGESTIONS = 50  # finding a close match is slow
MAX_SUGGESTION_CANDIDATES = 500
MAX_REPEATED_CAUSE_LENGTH = 300


@dataclass(slots=True)
class RecordBatch:
    """The records of a request, by column."""

    columns: Sequence[Sequence[Any]]
    """Each feature's JSON cells, with `...` for an absent field."""
    record_count: int
    read_field_names: Callable[[], Sequence[Collection[str]]] | None = None
    """Returns the names that each record was sent with, to suggest a spelling in an error."""
    images: Sequence[PreprocessedImage | ImageError] = ()
    """For an image model: each record's image, or the reason that it was rejected."""
    extra_columns: dict[str, Sequence[Any]] = field(default_factory=dict)
    """Cells that the model does not read, such as each record's `id`, by field name."""

    @classmethod
    def concatenate(cls, batches: Sequence[Self]) -> Self:
        """Join the columns and images of `batches`."""
        if len(batches) == 1:
            return batches[0]
        columns = concatenate_columns(batch.columns for batch in batches)
        images = [image for batch in batches for image in batch.images]
        return cls(columns, sum(batch.record_count for batch in batches), images=images)


def concatenate_columns(tables: Iterable[Sequence[Sequence[Any]]]) -> list[list[Any]]:
    """Join the records of `tables`, which all have the same columns."""
    return list(map(list, map(chain.from_iterable, zip(*tables, strict=True))))


def validate_records(
    batch: RecordBatch, features: Sequence[Feature], validator: FeatureValidator
) -> tuple[FloatArray, NDArray[np.intp]]:
    """Return the encoded values and their issue codes, both of shape (features, records).

    Raise `InvalidRecordsError` if any record is invalid.
    """
    values = parse_columns(features, batch.columns, batch.record_count)
    issue_codes = validator.validate(values)
    is_error = validator.is_error[issue_codes]
    if not is_error.any():
        return values, issue_codes

    issues = validator.group_issues_by_record(issue_codes * is_error)
    feature_names = {feature.name for feature in features}
    raise _make_field_error(issues, batch, feature_names, not validator.rejects_unknown)


def make_rejection_error(
    predictions: Predictions, batch: RecordBatch, feature_names: Collection[str]
) -> InvalidRecordsError:
    """Return the error that lists every invalid field or, without any, the first rejected image."""
    if issues := predictions.field_errors:
        return _make_field_error(issues, batch, feature_names, accepts_null=True)
    return make_image_error(*next(iter(predictions.image_errors.items())))


def make_validation_error(
    errors: Sequence[Mapping[str, object]], record_count: int, cause: str = ""
) -> InvalidRecordsError:
    """Return the error for `errors`, which are spread over `record_count` rejected records."""
    subject = "1 record was" if record_count == 1 else f"{record_count:,} records were"
    first_error = f"In record {errors[0]['index']}, {errors[0]['cause']}"
    detail = f"{subject} rejected, so none was scored. {first_error}"
    return InvalidRecordsError(detail, errors, cause)


def make_image_error(index: int, error: ImageError) -> InvalidRecordsError:
    """Return the error that rejects the image of the record at `index`."""
    entry: dict[str, object] = {"index": index, "field": "image", "cause": str(error)}
    if isinstance(error, AmbiguousSeriesError):
        entry["series"] = error.series_numbers
    return make_validation_error([entry], 1, cause="invalid_image")


def _make_field_error(
    issues_by_record: Mapping[int, list[ValidationIssue]],
    batch: RecordBatch,
    feature_names: Collection[str],
    accepts_null: bool,
) -> InvalidRecordsError:
    errors = _describe_issues(issues_by_record, batch, set(feature_names), accepts_null)
    return make_validation_error(list(islice(errors, MAX_LISTED_ERRORS)), len(issues_by_record))


def _describe_issues(
    issues_by_record: Mapping[int, list[ValidationIssue]],
    batch: RecordBatch,
    feature_names: Collection[str],
    accepts_null: bool,
) -> Iterator[dict[str, object]]:
    read_field_names = cache(batch.read_field_names) if batch.read_field_names else None
    suggestions: dict[tuple[str, tuple[str, ...]], str] = {}

    def suggest_spelling(field: str, index: int) -> str:
        if read_field_names is None:
            return ""
        sent_names = tuple(islice(read_field_names()[index], MAX_SUGGESTION_CANDIDATES))
        if (field, sent_names) not in suggestions and len(suggestions) < MAX_SUGGESTIONS:
            unused_names = (name for name in sent_names if name not in feature_names)
            suggestions[field, sent_names] = suggest_close_match(field, unused_names)
        return suggestions.get((field, sent_names), "")

    listed_messages: set[str] = set()
    for index, issues in issues_by_record.items():
        for issue in issues:
            cause = issue.message
            if len(cause) > MAX_REPEATED_CAUSE_LENGTH and cause in listed_messages:
                cause = cause[:200] + "…"  # a long list of levels is spelled out once
            listed_messages.add(issue.message)
            if issue.is_absent:
                cause += ", or null, which means unknown" if accepts_null else ""
                cause += suggest_spelling(issue.field, index)
            yield {"index": index, "field": issue.field, "cause": cause}
