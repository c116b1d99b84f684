"""`infer`, and the forms of its predictions."""

import json

import numpy as np
import pandas as pd
import pytest
from msgspec import to_builtins

from barocard_scoring.errors import ImageError
from barocard_scoring.images.types import PreprocessedImage
from barocard_scoring.predictions.distinct import find_distinct_records
from barocard_scoring.predictions.inference import infer
from barocard_scoring.predictions.predictions import NumberedIds
from barocard_scoring.tabular import predictions as table_predictions
from barocard_scoring.tabular.dataframe_parsing import parse_dataframe
from support.random_cards import generate_card, generate_table


def infer_table(seed, row_count, detail=False):
    card = generate_card(seed)
    return infer(
        card, parse_dataframe(card.features, generate_table(seed, row_count)), detail=detail
    )


@pytest.mark.parametrize("seed", range(8))
def test_json_equals_records(seed):
    predictions = infer_table(seed, 3000)
    record_ids = [[None, 'a"\n\r', 7][index % 3] for index in range(len(predictions))]
    predictions = predictions.with_fields(id=record_ids)

    expected = json.loads(json.dumps(to_builtins(predictions.to_records())))
    assert json.loads(predictions.to_json()) == expected


def test_rejected_record_has_errors_and_no_number():
    predictions = infer_table(0, 200)
    is_rejected = predictions.is_rejected

    assert 0 < is_rejected.sum() < 200
    assert list(predictions.field_errors) == np.flatnonzero(is_rejected).tolist()
    assert np.isnan(predictions.get_numbers("baseline")).tolist() == is_rejected.tolist()


def test_split_parts_reindex_image_errors(stored):
    model = stored.load("plr")
    image = PreprocessedImage(np.zeros((3, 128, 128), np.uint8), has_beating_ventricle=True)
    error = ImageError("is blank")
    values = np.full((len(model.features), 3), np.nan)

    first, second = infer(model, values, [image, image, error]).split([1, 2])

    assert (first.has_rejections, first.image_errors) == (False, {})
    assert (second.has_rejections, second.image_errors) == (True, {1: error})
    assert second.get_numbers("estimate")[0] == first.get_numbers("estimate")[0]


def test_distinct_records_key_collision_merges_no_unequal_records():
    values = np.random.default_rng(0).choice([0.0, 1.5, np.nan], 500, p=[0.9, 0.05, 0.05])

    examples, inverse = find_distinct_records(np.zeros((1, 500), np.intp), [values])

    np.testing.assert_array_equal(values[examples][inverse], values)
    assert len(examples) < 100


@pytest.mark.parametrize("seed", range(4))
def test_table_does_not_depend_on_chunk_size(seed, monkeypatch):
    card, table = generate_card(seed), generate_table(seed, 100)
    expected = card.predict(table)
    monkeypatch.setattr(table_predictions, "CHUNK_ROW_COUNT", 7)

    pd.testing.assert_frame_equal(card.predict(table), expected, check_exact=True)


def test_empty_table_has_every_column():
    card, table = generate_card(2), generate_table(2, 5)

    pd.testing.assert_series_equal(card.predict(table[:0]).dtypes, card.predict(table).dtypes)


@pytest.mark.parametrize("record_count", [1, 2, 64, 130])
def test_numbered_ids_are_written_like_strings(record_count):
    predictions = infer_table(0, record_count)
    expected = predictions.with_fields(
        prediction_id=[f'a"-{index}' for index in range(record_count)]
    )

    actual = predictions.with_fields(prediction_id=NumberedIds('a"-', record_count))

    assert actual.to_json() == expected.to_json()
    assert [record.prediction_id for record in actual.to_records()][-1] == f'a"-{record_count - 1}'
