"""Validation and type inference of raw tables. All tables are synthetic."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from barocard import (
    BarocardError,
    IntervalCodedScore,
    RegScore,
    Schema,
    TrainingWarning,
    read_table,
    refit,
)
from barocard_training.data.preparation import prepare_cohort
from barocard_training.data.training_input import TrainingInput
from support.cards import make_synthetic_clinic
from support.cohorts import make_cohort

pytestmark = pytest.mark.slow

X, Y = make_synthetic_clinic()
ROWS = np.arange(len(X))
RNG = np.random.default_rng(0)
DATES = pd.Series(pd.date_range("2021-03-01", periods=5).repeat(len(X) // 5))


def infer_column(cells, **declared):
    schema = Schema(columns=[{"name": "x", **declared}])
    cohort = make_cohort(pd.DataFrame({"x": np.resize(cells, len(Y))}), Y, None, schema)
    return cohort.features[0]


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("pressure", Y, "is the target"),
        ("constant", 7, "has one value only"),
        ("empty", np.nan, "is empty"),
        ("empty", "", "is empty"),
        ("remarks", [f"seen in room {row}, felt fine" for row in ROWS], "free text"),
        ("n", ROWS + 1, "numbers the rows"),
        ("PatientID", ROWS[::-1] * 7, "identifier"),
        ("n", ROWS + 5001, "identifier"),
        ("n", np.where(ROWS % 9, RNG.permutation(ROWS), np.nan), "identifier"),
        ("n", 100_000 * (ROWS % 3) + ROWS, "identifier"),
        ("n", 100_000 + np.sort(RNG.choice(900_000, len(X), replace=False)), "identifier"),
        ("n", RNG.integers(2_000_000_000, 9_999_999_999, 40).repeat(15), "identifier"),
        ("visit", DATES, "dates"),
        ("visit_date", 44_000 + ROWS // 7, "dates"),
        ("ScanDate", 20_210_301 + ROWS % 28, "dates"),
        *[
            ("visit", DATES.dt.strftime(date_format), "dates")
            for date_format in ("%d.%m.%y", "%d%b%Y", "%B %d, %Y")
        ],
    ],
)
def test_fit_unusable_column_is_dropped_with_warning(name, cells, reason):
    with pytest.warns(TrainingWarning, match=f"{name} .*{reason}.* left out"):
        model = RegScore().fit(X.assign(**{name: cells}), Y)
    assert model.card_ == RegScore().fit(X, Y).card_


def test_fit_row_counter_with_declared_type_is_kept():
    schema = {"columns": [{"name": "n", "type": "number"}]}
    model = RegScore(1, schema=schema).fit(X.assign(n=ROWS), ROWS >= 300)
    assert [feature.name for feature in model.card_.features] == ["n"]


@pytest.mark.parametrize(
    "cells",
    [
        pytest.param(RNG.normal(1.5e6, 1.5e5, 150).round(), id="brain volume"),
        pytest.param(RNG.lognormal(12, 1, 150).round(), id="cost"),
        pytest.param(np.sort(RNG.lognormal(12, 1, 150).round()), id="sorted cost"),
        pytest.param(RNG.normal(5e8, 1e8, 150).round(-3), id="cell count"),
        pytest.param(RNG.choice(np.arange(20, 90), 25, replace=False), id="few ages"),
        pytest.param(RNG.normal(4e7, 4e6, 150).round(), id="read count"),
        pytest.param(100_000 + RNG.choice(300_000, 150, replace=False), id="uniform cost"),
        pytest.param(np.sort(RNG.choice(9000, 150, replace=False)), id="sorted days"),
        pytest.param(RNG.permutation(150) / 2, id="fractions"),
        pytest.param([f"{day} days" for day in RNG.permutation(150)], id="unit"),
    ],
)
def test_make_cohort_distinct_measurement_is_kept(cells):
    assert pd.Series(cells).is_unique
    cohort = make_cohort(X[: len(cells)].assign(x=cells), Y[: len(cells)], None, Schema())
    assert cohort.features[-1].name == "x"


@pytest.mark.parametrize("declaration", [{"type": "number"}, {"limits": [0, 9999]}])
def test_make_cohort_declared_record_numbers_are_kept(declaration):
    schema = Schema(columns=[{"name": "n", **declaration}])
    assert make_cohort(X.assign(n=ROWS + 5001), Y, None, schema).features[-1].name == "n"


def test_fit_unnamed_target_does_not_share_name_with_feature():
    model = RegScore().fit(X.rename(columns={"age": "target"}), Y.to_numpy())
    assert [column.name for column in model.schema_.columns][:2] == ["target_", "target"]


def test_fit_copy_of_unnamed_target_is_dropped():
    with pytest.warns(TrainingWarning, match="target is the target"):
        model = RegScore().fit(X.assign(target=Y), Y.to_numpy())
    assert model.card_.provenance.candidates == tuple(X)


def test_fit_duplicate_column_gives_same_terms():
    assert (
        RegScore().fit(X.assign(age_copy=X.age), Y).card_.terms == RegScore().fit(X, Y).card_.terms
    )


def test_fit_more_rules_than_candidates_gives_valid_card():
    model = RegScore(500).fit(X[["smoker", "effusion"]], Y)
    assert 2 <= len(model.card_.rules) <= 3
    assert np.isfinite(model.predict(X)).all()


def test_fit_missing_target_drops_rows_with_count():
    with pytest.warns(TrainingWarning, match="100 rows have no pressure"):
        model = RegScore().fit(X, Y.mask(ROWS < 100))
    assert model.card_ == RegScore().fit(X[100:], Y[100:]).card_


@pytest.mark.parametrize(("label", "target"), [("", Y.sum()), ("Total", Y.sum()), ("Mean:", 113.0)])
def test_fit_summary_row_is_dropped(label, target):
    table = pd.concat([X, pd.DataFrame({"age": [label]})], ignore_index=True)
    with pytest.warns(TrainingWarning, match="look like totals"):
        model = RegScore().fit(table, pd.Series([*Y, target], name=Y.name))
    assert model.card_ == RegScore().fit(X, Y).card_


def test_make_cohort_level_named_average_keeps_all_rows():
    table = pd.DataFrame({"health": ["Good", "Average"] * (len(Y) // 2)})
    assert len(make_cohort(table, Y, None, Schema()).y) == len(Y)


def test_fit_constant_target_gives_baseline_only():
    with pytest.warns(TrainingWarning, match="baseline alone"):
        model = RegScore().fit(X, np.full(len(X), 7.3))
    assert set(model.predict(X)) == {7.3}


@pytest.mark.parametrize(
    ("table", "target", "cause"),
    [
        (X[:5], Y[:5], "at least 10 rows"),
        (X, Y * np.nan, "at least 10 rows with a target"),
        (X, Y[:50], "600 rows, but the target 50"),
        (X, X.effusion.rename("grade"), "grade is not a finite number"),
        (X.assign(age=X.age.mask(ROWS == 3, np.inf)), Y, "row 3, age is not a finite number"),
        (X.set_axis(["a", "a ", "b", "c"], axis=1), Y, "two columns are named 'a'"),
    ],
    ids=range(6),
)
def test_fit_invalid_table_raises_with_cause(table, target, cause):
    with pytest.raises(BarocardError, match=cause):
        RegScore().fit(table, target)


@pytest.mark.parametrize("column", ["noise", "age"])
def test_fit_text_among_numbers_names_rows_without_values(column):
    cells = X[column].astype(object).mask(ROWS == 4, "<0.1").mask(ROWS == 9, "12 mm")
    with pytest.raises(
        BarocardError, match=f"{column} holds numbers, but text in rows 4, 9"
    ) as error:
        RegScore().fit(X.assign(**{column: cells}), Y)
    assert "mm" not in str(error.value)


def test_inference_none_and_na_in_category_are_levels():
    with pytest.warns(TrainingWarning, match="'NA', which is kept as a level"):
        assert infer_column(["None", "NA", "Mild", ""]).levels == ("Mild", "NA", "None")


def test_inference_string_variants_are_one_level():
    with pytest.warns(TrainingWarning, match="differ only in letter case"):
        assert infer_column(["No", "No", " no", "Yes"]).levels == ("No", "Yes")


def test_inference_declared_variants_stay_distinct():
    assert infer_column(["AA", "Aa", "aa"], levels=["AA", "Aa", "aa"]).unseen_levels == ()


def test_inference_binary_column_reads_na_as_unknown():
    feature = infer_column(["0", "1", "NA"])
    assert feature.levels == ("0", "1")
    assert feature.unknown_codes == ("NA",)


def test_fit_declared_sentinel_equals_missing_value():
    schema = {"columns": [{"name": "age", "unknown_codes": [-999]}]}
    coded, blank = (X.assign(age=X.age.mask(ROWS < 40, code)) for code in (-999, np.nan))
    model = RegScore(schema=schema).fit(coded, Y)
    assert model.predict(coded).tolist() == RegScore().fit(blank, Y).predict(blank).tolist()


@pytest.mark.parametrize(
    ("cells", "limits"),
    [
        ([20.5, 80], (4.1, 400)),
        ([1, 4, 7], (0, 35)),
        ([0.001, 0.5, 1], (0, 5)),
        ([-3, -0.5, 2], (-15, 15)),
        ([-80, -20.5], (-400, -4.1)),
    ],
)
def test_inference_numeric_column_gets_wide_limits(cells, limits):
    assert infer_column(cells).limits == limits


def test_inference_value_outside_declared_limits_raises():
    with pytest.raises(BarocardError, match="x is outside its valid limits"):
        infer_column([0.6, 55], limits=[2, 100])


def test_inference_undeclared_level_raises():
    with pytest.raises(BarocardError, match="x is not a listed level"):
        infer_column(["a", "c"], levels=["a", "b"])


def test_fit_misspelled_schema_column_warns_with_suggestion():
    with pytest.warns(TrainingWarning, match="efusion is not among the columns.*'effusion'"):
        RegScore(schema={"columns": [{"name": "efusion"}]}).fit(X, Y)


def read_case(directory, name, **options):
    """Build the cohort of a file as the command line does."""
    table = read_table(directory / name, ["mpap"])
    return prepare_cohort(TrainingInput(table, "mpap", **options))


@pytest.mark.parametrize(
    ("cells", "unit"),
    [([f"{row % 50}%" for row in ROWS], "%"), (pd.to_timedelta(ROWS % 50, "D"), "days")],
)
def test_inference_cells_with_unit_are_numbers(cells, unit):
    feature = make_cohort(pd.DataFrame({"x": cells}), Y, None, Schema()).features[0]
    assert feature.unit == unit
    assert feature.seen == (0, 49)


def test_make_cohort_checkbox_export_is_feature(cases_directory):
    cohort = read_case(cases_directory, "checkbox_label.csv")
    assert "risk___1" in [feature.name for feature in cohort.features]


def test_make_cohort_checkbox_with_few_blanks_raises():
    with pytest.raises(BarocardError, match="risk holds one label or a blank"):
        make_cohort(X[:40].assign(risk=["Smoking", ""] * 20), Y[:40], None, Schema())


@pytest.mark.parametrize("ignore", [[], ["Complete?"]])
def test_make_cohort_unused_columns_may_share_name(cases_directory, ignore):
    cohort = read_case(cases_directory, "redcap_labels.csv", ignore=ignore)
    assert "Complete?" not in [feature.name for feature in cohort.features]


def test_make_cohort_column_filled_only_without_target_says_so(cases_directory):
    with pytest.warns(TrainingWarning, match="sex is empty only in the rows with a target"):
        read_case(cases_directory, "redcap_repeating.csv")


def test_fit_boolean_columns_equal_their_text():
    table = pd.DataFrame({"old": X.age > 60, "smokes": X.smoker == X.smoker[0]})
    assert RegScore().fit(table, Y).card_ == RegScore().fit(table.astype(str), Y).card_


def test_fit_polars_series_keep_their_names():
    table = pl.from_pandas(X.assign(pressure=Y, patient=ROWS // 2))
    card = RegScore().fit(table[list(X)], table["pressure"], table["patient"]).card_
    assert card == RegScore().fit(X, Y, pd.Series(ROWS // 2, name="patient")).card_


@pytest.mark.parametrize("estimator", [RegScore(), IntervalCodedScore(1, flag=">115")])
def test_refit_card_of_booleans_equals_card_of_yes_and_no(estimator):
    booleans = pd.DataFrame({"old": X.age > 60, "large": X.effusion == X.effusion.max()})
    totals = []
    for table in (booleans, booleans.map({False: "no", True: "yes"}.get)):
        card = refit(estimator.fit(table, Y).card_, table.assign(pressure=Y), update="points")
        totals.append(card.predict(table).estimate.tolist())
    assert totals[0] == totals[1]
