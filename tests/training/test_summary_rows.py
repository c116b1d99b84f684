"""Detection of totals and means by their values, whatever their labels."""

import numpy as np
import pandas as pd
import pytest

from barocard import TrainingWarning
from barocard_scoring.schema.columns import Column
from barocard_training.data.summary_rows import find_patient_rows


def make_patients(row_count, seed=0):
    values = np.random.default_rng(seed).normal([60, 80, 30], [12, 12, 5], (row_count, 3))
    return pd.DataFrame(values.round(1), columns=["age", "weight", "y"])


def select_patients(table):
    return table.iloc[find_patient_rows(table, Column(name="y"), table.y)]


@pytest.mark.parametrize("row_count", [40, 3000])
@pytest.mark.parametrize(
    "statistics",
    [["mean"], ["mean", "std"], ["mean", "std", "sum"], ["sum", "min", "max"], ["median", "sum"]],
)
def test_find_patient_rows_footer_is_left_out(row_count, statistics):
    patients = make_patients(row_count)
    with pytest.warns(TrainingWarning, match="look like totals or means"):
        selected = select_patients(pd.concat([patients, patients.agg(statistics).round(2)]))
    assert selected.index.tolist() == list(range(row_count))


@pytest.mark.parametrize("has_grand_total", [False, True])
def test_find_patient_rows_subtotals_are_left_out(has_grand_total):
    patients = make_patients(90)
    blocks = [patients[:20], patients[20:70], patients[70:]]
    parts = [part for block in blocks for part in (block, block.agg(["sum"]))]
    table = pd.concat([*parts, patients.agg(["sum"])] if has_grand_total else parts)
    with pytest.warns(TrainingWarning, match="look like totals or means"):
        assert select_patients(table).index.tolist() == list(range(90))


@pytest.mark.parametrize("seed", range(10))
def test_find_patient_rows_skewed_or_counted_target_keeps_all_rows(seed):
    rng = np.random.default_rng(seed)
    patients = make_patients(100, seed)
    for y in (patients.y, rng.lognormal(0, 3, 100), rng.choice([0, 1, 1, 1, 1, 4], 100)):
        assert len(select_patients(patients.assign(y=y))) == 100
