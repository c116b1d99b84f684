"""Each export, run on its real engine, against `predict`."""

import os

import numpy as np
import pandas as pd
import pytest

from support.cards import (
    make_format_3_card,
    make_step_term,
)
from support.engines import RUNNERS, assert_same_predictions
from support.export_cases import build_cases

pytestmark = pytest.mark.slow

RANDOM_CARD_COUNT = int(os.environ.get("BAROCARD_TEST_EXPORT_CARDS", "8"))
CASES = build_cases(RANDOM_CARD_COUNT)


@pytest.fixture(scope="module", params=RUNNERS)
def results(request, tmp_path_factory):
    """An engine starts once, and runs every case."""
    frames = RUNNERS[request.param](list(CASES.values()), tmp_path_factory.mktemp(request.param))
    return dict(zip(CASES, frames, strict=True))


@pytest.mark.parametrize("name", CASES)
def test_export_matches_predict(results, name):
    card, table = CASES[name]
    assert_same_predictions(results[name], card.predict(table))


@pytest.mark.parametrize("engine", ["duckdb", "postgres"])
def test_sql_reads_32_bit_float_as_its_decimal(engine, tmp_path):
    card = make_format_3_card(["a"], [make_step_term("a", [0.7], [0, 1])])
    table = pd.DataFrame({"a": np.array([0.7, 0.69], np.float32)})
    (result,) = RUNNERS[engine]([(card, table)], tmp_path)
    assert_same_predictions(result, card.predict(table))
