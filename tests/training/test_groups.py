"""Detection of repeated patients."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.model_selection import GridSearchCV, GroupKFold

from barocard import (
    BarocardError,
    IntervalCodedScore,
    RegScore,
    Schema,
    TrainingWarning,
    read_table,
)
from barocard_training.data.groups import select_group_column
from barocard_training.data.preparation import CohortRequirements, prepare_cohort
from barocard_training.data.target import BinaryTarget, NumericTarget
from barocard_training.data.training_input import TrainingInput
from support.cards import make_synthetic_clinic
from support.cohorts import make_cohort

pytestmark = pytest.mark.slow

X, Y = make_synthetic_clinic()
ROWS = np.arange(len(X))
PATIENTS = ROWS // 4


def build_cohort(table, y=Y, groups=None):
    return make_cohort(table, y, groups, Schema())


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("patient_id", PATIENTS),
        ("PatientID", PATIENTS.astype(float)),
        ("subject#", ROWS % 8),
        ("Record ID", PATIENTS.astype(str)),
        ("MRN", [f"00{patient}" for patient in PATIENTS]),
        ("id", [f"a{patient:x}" for patient in PATIENTS]),
        ("mrn_hash", PATIENTS),
        ("Pseudonym", PATIENTS),
        ("Fallnummer", PATIENTS),
        ("encounter_id", pd.Categorical(PATIENTS)),
        ("pseudonym", [f"Person {patient}" for patient in PATIENTS]),
    ],
)
def test_make_cohort_repeated_identifier_becomes_group(name, cells):
    with pytest.warns(TrainingWarning, match=f"{name} identifies repeated patients"):
        cohort = build_cohort(X.assign(**{name: cells}))
    assert cohort.groups.tolist() == pd.factorize(pd.Series(cells))[0].tolist()
    assert [feature.name for feature in cohort.features] == list(X)


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("patient_id", ROWS),
        ("lipid", PATIENTS),
        ("patient_age", PATIENTS),
        ("lv_id", PATIENTS / 10),
        ("site_id", ROWS % 6),
        ("case", ROWS % 2),
        ("index", PATIENTS),
        ("barocard_request_id", PATIENTS),
        ("fraction", [f"{patient}%" for patient in PATIENTS]),
        ("visit", pd.Series(pd.to_datetime(PATIENTS, unit="D")).dt.strftime("%Y-%m-%d")),
        ("pressure_text", [f"{100 + patient}/80" for patient in PATIENTS]),
        ("arrival", [f"{patient // 60:02}:{patient % 60:02}" for patient in PATIENTS]),
        ("month", [f"{2000 + patient // 12}-{1 + patient % 12:02}" for patient in PATIENTS]),
        ("remarks", [f"was seen in room {patient} today" for patient in PATIENTS]),
    ],
)
def test_select_group_column_other_column_is_not_group(name, cells):
    assert select_group_column(X.assign(**{name: cells}), None) is None


def test_select_group_column_text_that_joins_similar_rows_is_group():
    table = make_visits().assign(record_id=ROWS, alias=[f"{patient:x}-q" for patient in PATIENTS])
    assert select_group_column(table, None) == "alias"


def make_visits():
    """Return four visits of each patient, whose age stays and whose noise changes."""
    return X.iloc[PATIENTS].reset_index(drop=True).assign(noise=X.noise)


def test_select_group_column_number_with_computed_column_is_not_group():
    grams = np.random.default_rng(0).integers(2500, 2900, len(X))
    assert select_group_column(X.assign(grams=grams, ounces=grams / 28.35), None) is None


@pytest.mark.parametrize("cells", [1000 + PATIENTS, [f"{patient:x}-q" for patient in PATIENTS]])
def test_make_cohort_identifier_of_any_name_is_group_and_no_feature(cells):
    cohort = build_cohort(make_visits().assign(dossier=cells)[:320], Y[:320])
    assert cohort.group == "dossier"
    assert [feature.name for feature in cohort.features] == list(X)


def test_select_group_column_diagnosis_code_is_not_group(cases_directory):
    assert (
        select_group_column(pd.read_csv(cases_directory / "group_by_diagnosis.csv"), None) is None
    )


def test_select_group_column_equivalent_identifiers_are_one_candidate():
    assert select_group_column(X.assign(mrn=PATIENTS, patient_id=PATIENTS + 7), None) == "mrn"


def test_make_cohort_declared_measurement_is_not_group():
    schema = Schema(columns=[{"name": "lv_id", "type": "number"}])
    assert make_cohort(X.assign(lv_id=PATIENTS), Y, None, schema).group is None


def test_make_cohort_metadata_column_is_not_feature():
    cohort = build_cohort(X.assign(barocard_estimate=Y + X.noise))
    assert [feature.name for feature in cohort.features] == list(X)


def test_fit_several_candidates_raises_with_their_names():
    with pytest.raises(BarocardError, match=r"patient_id, family_id.*`group`"):
        RegScore().fit(X.assign(patient_id=PATIENTS, family_id=PATIENTS // 2), Y)


def test_fit_groups_false_declines_detection():
    model = RegScore().fit(X.assign(patient_id=PATIENTS, family_id=PATIENTS // 2), Y, False)
    assert model.card_ == RegScore().fit(X, Y).card_


def test_split_ignored_identifier_is_still_group():
    table = X.assign(patient_id=PATIENTS, y=Y)
    training_input = TrainingInput(table, "y", ignore=["patient_id"])
    assert prepare_cohort(training_input).group == "patient_id"


def test_make_cohort_missing_identifier_is_separate_patient():
    cohort = build_cohort(X.assign(id=np.where(ROWS < 8, np.nan, PATIENTS)))
    assert len(set(cohort.groups)) == 8 + 148


def test_make_cohort_mostly_missing_group_raises():
    with pytest.raises(BarocardError, match="no group"):
        build_cohort(X, groups=pd.Series(np.where(ROWS % 4, np.nan, PATIENTS)))


def test_make_cohort_copied_rows_share_group():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 5)).round(1))
    groups = build_cohort(pd.concat([table, table])).groups
    assert groups.tolist() == [*range(300)] * 2


@pytest.mark.parametrize(("column_count", "copy_count"), [(3, 1), (8, 1), (12, 1), (3, 10)])
def test_make_cohort_few_binary_columns_are_not_grouped(column_count, copy_count):
    columns = np.random.default_rng(0).integers(2, size=(len(Y), column_count))
    assert build_cohort(pd.DataFrame(np.tile(columns, copy_count))).groups is None


def test_grid_search_routes_groups_to_estimator():
    with sklearn.config_context(enable_metadata_routing=True):
        estimator = RegScore().set_fit_request(groups=True)
        search = GridSearchCV(estimator, {"n_rules": [2]}, cv=GroupKFold(2))
        search.fit(X, Y, groups=pd.Series(PATIENTS, name="patient"))
    assert search.best_estimator_.card_.provenance.group == "patient"


def test_fit_coin_flips_of_repeated_patients_equals_explicit_group(cases_directory):
    table = pd.read_csv(cases_directory / "repeat_noise.csv")
    y = table.pop("died")
    card = IntervalCodedScore(1).fit(table, y).card_
    expected = IntervalCodedScore(1).fit(table.drop(columns="patient_id"), y, table.patient_id)
    assert card == expected.card_
    # In these 60 patients bmi alone has an AUC of 0.66 by chance, so test the confidence limit.
    assert card.provenance.metric_intervals["auc"][0] < 0.5


@pytest.mark.parametrize(
    ("train_name", "test_name", "target", "dropped", "min_coverage"),
    [
        ("repeat_dev", "repeat_new", "total_UPDRS", [], 0.8),  # only 14 new patients
        ("noise_twice", "noise_new_patients", "mpap", [], 0.85),
        ("noise_twice", "noise_new_patients", "mpap", ["patient_id"], 0.85),
    ],
)
def test_interval_repeated_patients_covers_new_patients(
    cases_directory, train_name, test_name, target, dropped, min_coverage
):
    table = pd.read_csv(cases_directory / f"{train_name}.csv").drop(columns=dropped)
    new_patients = pd.read_csv(cases_directory / f"{test_name}.csv")
    card = RegScore().fit(table.drop(columns=target), table[target]).card_
    predictions = card.predict(new_patients)
    assert new_patients[target].between(predictions.low, predictions.high).mean() > min_coverage


@pytest.mark.parametrize(
    ("name", "target", "expected_group"),
    [
        ("abalone", "rings", None),
        ("ames", "Sale_Price", None),
        ("catheter_mpap", "mpap", "patient"),
        ("catheter_mpap_uw", "mpap", None),
        ("cleveland", "disease", None),
        ("diabetes", "progression", None),
        ("mammographic", "severity", None),
        ("mushroom", "type", None),
        ("nhanes_sbp", "BPSysAve", None),
        ("parkinsons", "total_UPDRS", "subject#"),
        ("support2_aps", "aps", None),
        ("vertebral", "class", None),
        ("wine_white", "quality", None),
    ],
)
def test_make_cohort_real_table_passes_every_guard(tables, name, target, expected_group):
    table = read_table(tables / f"{name}.csv")
    training_input = TrainingInput(table, target)
    positive = {"mushroom": "poisonous", "vertebral": "Abnormal"}.get(name)
    kind = BinaryTarget(positive) if training_input.has_two_classes else NumericTarget()
    cohort = prepare_cohort(training_input, CohortRequirements(kind))
    assert cohort.group == expected_group
