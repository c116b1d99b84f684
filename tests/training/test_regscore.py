import doctest

import numpy as np
import pandas as pd
import pytest
from numba import njit
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import parametrize_with_checks

from barocard import BarocardError, RegScore, load
from barocard_scoring.utils import number_text, progress
from barocard_training.data.folds import assign_folds
from barocard_training.numerics import rounding
from barocard_training.regscore import estimator
from barocard_training.search import compilation, ridge
from support.cards import make_synthetic_clinic, sum_decimals

pytestmark = pytest.mark.slow

X, Y = make_synthetic_clinic()
ROWS = np.arange(len(X))


@parametrize_with_checks([RegScore(), RegScore(bins="tertile"), RegScore(bins="mdlp")])
def test_regscore_passes_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("module", [estimator, number_text, rounding])
def test_docstring_examples_run(module):
    result = doctest.testmod(module)
    assert result.attempted
    assert not result.failed


def test_regscore_finds_planted_rules_in_numbers_booleans_and_text():
    X, y = make_synthetic_clinic(3000)
    card = RegScore(3).fit(X.assign(age=X.age // 5 * 5), y).card_
    expected = {"age ≥ 60": 15, "smoker = true": 8, "effusion = Large": 20}
    assert {rule.rule: rule.points for rule in card.rules} == pytest.approx(expected, abs=0.15)
    assert card.baseline == pytest.approx(100, abs=0.1)


@pytest.mark.parametrize("bins", ["learned", "mdlp", "tertile"])
@pytest.mark.parametrize("n_rules", [1, 2, 4, 9])
def test_card_with_missing_values_has_at_most_k_rules_and_adds_up(bins, n_rules):
    table = X.mask(np.random.default_rng(0).random(X.shape) < [0.2, 0.02, 0.1, 0.01])
    model = RegScore(n_rules, bins=bins).fit(table, Y)
    predictions = model.card_.predict(table)
    sums = [sum_decimals(*row) for row in predictions.filter(regex="baseline|points_").to_numpy()]
    assert 1 <= len(model.card_.rules) <= n_rules
    assert sums == predictions.estimate.tolist() == model.predict(table).tolist()


def test_mdlp_metrics_on_noise_are_not_better_than_the_mean():
    """Among 2,000 columns, MDLP cuts some by chance, and those cuts fit the rows that made them."""
    rng = np.random.default_rng(0)
    noise = pd.DataFrame(rng.normal(size=(100, 2000))).add_prefix("x")
    card = RegScore(10, bins="mdlp").fit(noise, rng.normal(size=100)).card_
    metrics = card.provenance.metrics
    assert metrics["rmse"] > 0.98 * metrics["rmse_of_mean"]


def test_cut_between_close_values_scores_as_printed():
    table = pd.DataFrame({"x": [1, 2, 2.4998, 2.50003, 3, 4] * 20})
    model = RegScore(1, l2=0).fit(table, 10 * (table.x > 2.4999))
    assert "x ≥ 2.5 " in str(model.card_)
    assert model.predict(pd.DataFrame({"x": [2.4999, 2.5]})).tolist() == [0, 10]


@pytest.mark.parametrize(("missing_count", "points"), [(30, 7), (29, 2.5)])
def test_unknown_row_needs_thirty_missing_values_and_is_not_a_rule(missing_count, points):
    x = np.r_[np.resize([1.0, 2, 3, 4], 200), np.full(missing_count, np.nan)]
    y = 100 + np.where(np.isnan(x), 7, 10 * (x >= 4))
    card = RegScore(1, l2=0).fit(pd.DataFrame({"x": x}), y).card_
    prediction = card.predict(pd.DataFrame({"x": [None]})).iloc[0]
    assert [(rule.rule, rule.points) for rule in card.rules] == [("x ≥ 4", 10)]
    assert prediction.points_x == points
    assert np.isnan(prediction.range_low) == (missing_count == 30)


def test_predict_ignores_limits_and_treats_an_unseen_level_as_unknown():
    model = RegScore().fit(X, Y)
    outlier = X[:1].assign(age=5000, effusion="Huge")
    assert model.predict(outlier) == model.predict(X[:1].assign(age=100, effusion=None))
    assert "age is outside" in model.card_.predict(outlier).error[0]


def test_predict_matches_dataframe_columns_by_name_and_array_columns_by_index():
    model = RegScore().fit(X, Y)
    expected = model.predict(X).tolist()
    assert model.predict(X[X.columns[::-1]].assign(extra=1)).tolist() == expected
    assert RegScore().fit(X.to_numpy(), Y).predict(X.to_numpy()).tolist() == expected


def test_predict_errors_quote_no_value():
    model = RegScore().fit(X, Y)
    for invalid in (X.assign(age="731.731 years"), np.array([731.731, 1, 2, 3])):
        with pytest.raises(BarocardError) as error:
            model.predict(invalid)
        assert "731" not in str(error.value)


def test_same_data_settings_and_seed_produce_the_same_file(tmp_path):
    for name in "ab":
        RegScore(8, flag=">120").fit(X, Y).save(tmp_path / name)
    assert (tmp_path / "a/model.json").read_bytes() == (tmp_path / "b/model.json").read_bytes()
    assert load(tmp_path / "a") == RegScore(8, flag=">120").fit(X, Y).card_


def test_saved_schema_trains_the_same_card(tmp_path):
    model = RegScore().fit(X, Y)
    model.save(tmp_path)
    assert (
        RegScore(schema=tmp_path / "schema.json").fit(X, Y).card_.fingerprint
        == model.card_.fingerprint
    )


def test_folds_keep_groups_whole_and_balance_the_target():
    groups = ROWS // 4
    folds = assign_folds(Y.to_numpy(), groups, 0)
    assert (pd.Series(folds).groupby(groups).nunique() == 1).all()
    assert np.bincount(folds).tolist() == [120] * 5
    assert np.ptp(Y.groupby(folds).mean()) < Y.std() / 10


def test_groups_prevent_memorising_patients():
    rng = np.random.default_rng(0)
    patient = np.repeat(np.arange(40), 30)
    table, y = rng.normal(size=(40, 6))[patient], rng.normal(size=40)[patient]
    ungrouped, grouped = (RegScore(20).fit(table, y, groups) for groups in (False, patient))
    assert ungrouped.card_.provenance.metrics["mae"] < 0.3 < grouped.card_.provenance.metrics["mae"]
    assert grouped.predict(table).std() < ungrouped.predict(table).std() / 2


@pytest.mark.parametrize(("scale", "shift"), [(1e-6, 0), (1e6, 0), (1, 1e6), (-1, 0)])
def test_rounding_barely_changes_the_error_at_any_scale(scale, shift):
    table, y = X[["smoker", "effusion"]], Y * scale + shift
    dummies = pd.get_dummies(table).to_numpy(float)
    min_rmse = np.std(y - dummies @ np.linalg.lstsq(dummies, y)[0])
    estimates = RegScore(3, l2=0).fit(table, y).predict(table)
    assert np.sqrt(np.mean((y - estimates) ** 2)) == pytest.approx(min_rmse, rel=1e-3)


def test_explicit_cutoff_is_stored_and_printed():
    card = RegScore(flag="ph > 120", cutoff=111).fit(X, Y).card_
    predictions = card.predict(X)
    assert "ph: pressure > 120 (flagged when the estimate is > 111)" in str(card)
    assert predictions.flag.tolist() == (predictions.estimate > 111).tolist()


@pytest.mark.parametrize(
    "settings",
    [
        {"n_rules": 0},
        {"l2": -1},
        {"bins": "quartile"},
        {"solver": "guess"},
        {"cutoff": 5},
        {"sensitivity": 90, "flag": ">120"},
        {"sensitivity": 0.9, "cutoff": 5, "flag": ">120"},
    ],
)
def test_invalid_setting_error_names_it(settings):
    with pytest.raises(BarocardError, match=next(iter(settings))):
        RegScore(**settings).fit(X, Y)


def test_grid_search_selects_the_better_size():
    assert GridSearchCV(RegScore(), {"n_rules": [1, 4]}).fit(X, Y).best_params_ == {"n_rules": 4}


def test_slow_training_shows_progress_on_stderr(capsys, monkeypatch):
    monkeypatch.setattr(progress, "PROGRESS_DELAY_SECONDS", 0)
    RegScore().fit(X, Y)
    output = capsys.readouterr()
    assert "cross-validating" in output.err
    assert not output.out


@pytest.mark.parametrize("label", ["Smoking", 1.0])
def test_checkbox_column_scores_when_it_is_filled_in(label):
    is_checked = ROWS % 3 == 0
    table = X.assign(risk=pd.Series([label] * len(X)).where(is_checked))
    points = RegScore().fit(table, Y + 20 * is_checked).card_.predict(table).points_risk
    assert points[is_checked].mean() == pytest.approx(20, abs=1)
    assert set(points[~is_checked]) == {0}


def test_default_estimate_of_a_skewed_target_is_unbiased():
    y = Y * np.random.default_rng(0).lognormal(size=len(Y))
    assert RegScore().fit(X, y).predict(X).mean() == pytest.approx(y.mean(), rel=0.01)


def test_huber_loss_resists_outliers():
    y = Y + 300 * (ROWS % 50 == 0)
    squared, huber = (RegScore(3, loss=loss).fit(X, y).predict(X) for loss in ("squared", "huber"))
    assert np.abs(huber - Y).mean() < np.abs(squared - Y).mean() / 2


def test_only_the_first_compilation_prints_a_notice(capsys, monkeypatch):
    monkeypatch.setattr(compilation.NOTICE, "has_printed", False)
    for _ in range(2):
        njit(ridge.hash_column)(1)
    assert capsys.readouterr().err.count("Compiling the solver") == 1
