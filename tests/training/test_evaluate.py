"""`evaluate`, against scikit-learn and SciPy."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics
from statsmodels import api as sm

from barocard import BarocardError, RiskScore, evaluate, load
from support.cards import (
    POSITIVE_RECORD,
    make_card,
    make_format_3_card,
    make_numeric_feature,
    make_step_term,
)
from support.evaluation import make_noisy_table, make_training_table, train_pressure_card


@pytest.fixture(scope="module")
def card():
    return train_pressure_card()


@pytest.fixture(scope="module")
def table():
    return make_noisy_table(1500, seed=1)


@pytest.fixture(scope="module")
def evaluation(card, table):
    return evaluate(card, table, by=["smoker"])


@pytest.fixture(scope="module")
def repeat_visit_evaluation(card, table):
    visits = pd.concat([table[:300].assign(patient=range(300))] * 9)
    return evaluate(card, visits, group="patient", by=["smoker", "age"])


def test_evaluate_regression_metrics_match_references(card, table, evaluation):
    predictions = card.predict(table)
    y = table.pressure
    errors = predictions.estimate - y
    expected = {
        "mae": metrics.mean_absolute_error(y, predictions.estimate),
        "rmse": metrics.root_mean_squared_error(y, predictions.estimate),
        "r": stats.pearsonr(y, predictions.estimate).statistic,
        "bias": errors.mean(),
        "estimate_slope": stats.linregress(predictions.estimate, y).slope,
        "estimate_intercept": stats.linregress(predictions.estimate, y).intercept,
        "agreement_low": errors.mean() - 1.96 * errors.std(),
        "coverage": y.between(predictions.low, predictions.high).mean(),
    }
    assert evaluation.figures["value"][list(expected)].to_dict() == pytest.approx(expected)


def test_evaluate_classification_metrics_match_scikit_learn(card, table, evaluation):
    predictions = card.predict(table)
    cases = table.pressure > 120
    flags = predictions.flag.astype(bool)
    expected = {
        "accuracy": metrics.accuracy_score(cases, flags),
        "f1": metrics.f1_score(cases, flags),
        "sensitivity": metrics.recall_score(cases, flags),
        "specificity": metrics.recall_score(~cases, ~flags),
        "ppv": metrics.precision_score(cases, flags),
        "auc": metrics.roc_auc_score(cases, predictions.estimate),
        "log_loss": metrics.log_loss(cases, predictions.probability),
        "brier": metrics.brier_score_loss(cases, predictions.probability),
    }
    assert evaluation.figures["value"][list(expected)].to_dict() == pytest.approx(expected)


@pytest.mark.parametrize("shift", [0, -12, 15])
def test_evaluate_risk_calibration_matches_statsmodels(card, table, shift):
    shifted = table.assign(pressure=table.pressure + shift)
    risks = card.predict(shifted).probability.to_numpy()
    log_odds = np.log(risks / (1 - risks))
    cases = (shifted.pressure > 120).to_numpy(float)
    binomial = sm.families.Binomial()
    intercept_fit = sm.GLM(cases, np.ones(len(cases)), binomial, offset=log_odds).fit()
    slope_fit = sm.GLM(cases, sm.add_constant(log_odds), binomial).fit()

    figures = evaluate(card, shifted).figures
    assert figures["value"]["calibration_intercept"] == pytest.approx(intercept_fit.params[0])
    assert figures["value"]["calibration_slope"] == pytest.approx(slope_fit.params[1])
    interval = figures.loc["calibration_slope", ["low", "high"]].tolist()
    assert interval == pytest.approx(slope_fit.conf_int()[1], abs=0.6 * slope_fit.bse[1])


def test_evaluate_separated_outcomes_leave_slope_undefined(card, table):
    separated = table.assign(pressure=card.predict(table).estimate)
    assert np.isnan(evaluate(card, separated).figures["value"]["calibration_slope"])


def test_evaluate_errors_stand_beside_best_constants(card, table):
    y = table.pressure**4 / 1e6  # skewed, so that the median and the mean differ
    null_values = evaluate(card, table.assign(pressure=y)).figures["trivial"]
    assert null_values["mae"] == pytest.approx((y - y.median()).abs().mean())
    assert null_values["rmse"] == pytest.approx(y.std(ddof=0))


def test_evaluate_bias_interval_matches_t_interval(card, table, evaluation):
    errors = card.predict(table).estimate - table.pressure
    expected = stats.t.interval(0.95, len(errors) - 1, errors.mean(), stats.sem(errors))
    interval = evaluation.figures.loc["bias", ["low", "high"]].tolist()
    assert interval == pytest.approx(expected, abs=0.07)


def test_evaluate_repeat_visits_keep_interval_width(card, table, repeat_visit_evaluation):
    expected = evaluate(card, table[:300]).figures.loc["mae"]
    pd.testing.assert_series_equal(repeat_visit_evaluation.figures.loc["mae"], expected)


def test_evaluate_subgroup_matches_filtered_table(card, table, repeat_visit_evaluation):
    expected = evaluate(card, table[:300].query("smoker")).figures["value"]["mae"]
    smokers = repeat_visit_evaluation.subgroups["smoker = True"]
    assert smokers["value"]["mae"] == pytest.approx(expected)


def test_evaluate_numeric_subgroup_column_gives_tertiles(repeat_visit_evaluation):
    subgroups = repeat_visit_evaluation.to_dict()["subgroups"]
    row_counts = [subgroup["rows"] for label, subgroup in subgroups.items() if "age" in label]
    assert row_counts == pytest.approx([900] * 3, abs=90)


def test_evaluate_constant_flag_equals_null_model_accuracy(mpap):
    table = pd.DataFrame([POSITIVE_RECORD] * 1000).assign(mpap=[40] * 818 + [18] * 182)
    result = evaluate(mpap, table)
    text = str(result)
    assert result.figures.loc["accuracy", "value"] == pytest.approx(0.818)
    assert result.figures.loc["accuracy", "trivial"] == pytest.approx(0.818)
    assert text.count("81.8%") >= 3
    assert "0.0%" in text[text.index("Specificity") :][:70]


def test_evaluate_unusable_rows_are_counted(mpap):
    invalid = POSITIVE_RECORD | {"rvef": 0.6}
    incomplete = POSITIVE_RECORD | {"rvef": None}
    table = pd.DataFrame([*[POSITIVE_RECORD] * 5, invalid, incomplete, POSITIVE_RECORD])
    result = evaluate(mpap, table.assign(mpap=[50, 60, 20, 40, 30, 40, 40, None]))
    assert result.rows == {"used": 5, "refused": 1, "without_target": 1, "without_estimate": 1}


def test_evaluate_non_numeric_target_names_row(mpap):
    table = pd.DataFrame([POSITIVE_RECORD] * 3).assign(mpap=["30", "<5", "40"])
    with pytest.raises(BarocardError, match="mpap holds numbers, but text in row 1"):
        evaluate(mpap, table)


def test_evaluation_json_keys_are_stable(evaluation):
    fields = evaluation.to_dict()
    assert fields.keys() >= {"model", "synthetic", "rows", "groups", "figures", "subgroups"}
    assert list(fields["figures"]["mae"]) == ["value", "low", "high", "trivial"]
    assert fields["subgroups"]["smoker = True"].keys() >= {"rows", "figures"}
    assert fields["figures"].keys() >= {
        *("mae", "rmse", "r", "bias", "agreement_low", "agreement_high", "coverage", "width"),
        *("prevalence", "accuracy", "f1", "sensitivity", "specificity", "ppv", "npv", "auc"),
        *("brier", "calibration_slope", "observed_over_expected"),
    }


def test_evaluate_rejected_rows_are_counted_by_reason(mpap):
    rows = [POSITIVE_RECORD] * 3 + [POSITIVE_RECORD | {"rvef": 0.61}] * 2
    rows.append(POSITIVE_RECORD | {"vmi": "large"})
    result = evaluate(mpap, pd.DataFrame(rows).assign(mpap=range(30, 36)))
    counts = {reason.split(":")[0]: count for reason, count in result.rejection_reasons.items()}
    assert counts == {"rvef is outside its valid limits": 2, "vmi is not a finite number": 1}
    assert "rvef is outside its valid limits" in str(result)
    assert "0.61" not in str(result)


def test_evaluate_subgroup_counts_events(table, evaluation):
    smokers = table.query("smoker")
    expected = {"rows": len(smokers), "events": (smokers.pressure > 120).sum()}
    assert evaluation.subgroup_counts["smoker = True"] == expected


def test_evaluate_shifted_subgroup_has_shifted_intercept(card, table):
    wards = table.assign(ward=["a", "b"] * 750)
    wards.loc[wards.ward == "b", "pressure"] += 6
    subgroups = evaluate(card, wards, by="ward").subgroups
    assert subgroups["ward = a"]["value"]["calibration_intercept"] == pytest.approx(0, abs=0.4)
    assert subgroups["ward = b"]["low"]["calibration_intercept"] > 0.8


@pytest.mark.parametrize(
    "transform",
    [
        lambda table: table,
        lambda table: table.sample(frac=1, random_state=0).astype(str),
        lambda table: pd.concat([table, table[:50].assign(pressure=np.nan)]).assign(extra=1),
    ],
    ids=["unchanged", "shuffled text", "unlabeled rows added"],
)
def test_evaluate_training_table_is_labeled_apparent(card, transform):
    result = evaluate(card, transform(make_training_table()))
    assert result.to_dict()["kind"] == "apparent"
    assert str(result).startswith("Apparent performance on training data")


def test_evaluate_other_table_of_training_size_is_labeled_validation(card):
    assert evaluate(card, make_noisy_table(800, seed=2)).heading == "Validation"


def compute_delong_standard_error(cases, scores, other_scores):
    """Return the standard error of a difference of AUCs (DeLong et al., 1988), over all pairs."""

    def compare_pairs(values):
        return np.sign(values[cases, None] - values[~cases]) / 2

    differences = compare_pairs(scores) - compare_pairs(other_scores)
    return np.hypot(stats.sem(differences.mean(axis=1)), stats.sem(differences.mean(axis=0)))


@pytest.fixture(scope="module")
def smaller_card():
    return train_pressure_card(rule_count=2)


@pytest.fixture(scope="module")
def paired_figures(card, smaller_card, table):
    return evaluate(card, table, against=smaller_card).against.figures


def test_evaluate_against_mae_matches_paired_t_test(card, smaller_card, table, paired_figures):
    errors = [abs(model.predict(table).estimate - table.pressure) for model in (card, smaller_card)]
    expected = stats.ttest_rel(*errors).confidence_interval()
    interval = paired_figures.loc["mae", ["low", "high"]].tolist()
    assert interval == pytest.approx(expected, abs=0.1 * (expected.high - expected.low))


def test_evaluate_against_auc_matches_delong(card, smaller_card, table, paired_figures):
    cases = (table.pressure > 120).to_numpy()
    scores = [model.predict(table).estimate.to_numpy() for model in (card, smaller_card)]
    difference = metrics.roc_auc_score(cases, scores[0]) - metrics.roc_auc_score(cases, scores[1])
    expected_z = abs(difference) / compute_delong_standard_error(cases, *scores)
    assert paired_figures["difference"]["auc"] == pytest.approx(difference)
    assert stats.norm.isf(paired_figures["p"]["auc"] / 2) == pytest.approx(expected_z, rel=0.1)


def test_evaluate_against_itself_finds_no_difference(card, table):
    figures = evaluate(card, table, against=card).against.figures
    assert set(figures["difference"]) == {0}
    assert set(figures["p"]) == {1}


def make_age_card(**fields):
    fields = {"target": {"name": "pressure"}} | fields
    return make_card(
        [make_numeric_feature("age")], [make_step_term("age", [60], [0, 15])], 106, **fields
    )


def test_evaluate_against_other_condition_omits_flag_metrics(card, table):
    other = make_age_card(flag={"name": "low", "comparator": "<", "threshold": 110})
    figures = evaluate(card, table, against=other).against.figures
    expected_auc = metrics.roc_auc_score(table.pressure > 120, table.age >= 60)
    assert list(figures.index) == ["mae", "rmse", "bias", "auc"]
    assert figures["other"]["auc"] == pytest.approx(expected_auc)


def test_evaluate_against_uses_rows_that_both_estimate(smaller_card, table):
    incomplete = table.assign(effusion=table.effusion.mask(table.index < 100, "unlisted"))
    assert evaluate(make_age_card(), incomplete, against=smaller_card).against.row_count == 1400


def test_evaluate_against_other_unit_is_rejected(table):
    in_mmhg, in_kpa = (
        make_age_card(target={"name": "pressure", "unit": unit}) for unit in ("mmHg", "kPa")
    )
    with pytest.raises(BarocardError, match="same unit, got mmHg and kPa"):
        evaluate(in_mmhg, table, against=in_kpa)


@pytest.mark.parametrize(("group", "expected"), [(None, 100), (False, None)])
def test_evaluate_repeated_patients_are_detected_unless_declined(card, table, group, expected):
    visits = table[:300].assign(patient_id=np.arange(300) // 3)
    assert evaluate(card, visits, group=group).groups == expected


@pytest.mark.parametrize("code", [999, -99])
def test_evaluate_sentinel_in_target_raises(card, table, code):
    coded_table = table.assign(pressure=table.pressure.mask(table.index < 5, code))
    with pytest.raises(BarocardError, match=f"pressure holds {code}, far from"):
        evaluate(card, coded_table)


@pytest.mark.parametrize("unit", ["", " kg"])
def test_evaluate_sentinel_in_subgroup_column_is_unknown(card, table, unit):
    weights = [f"{999 if index < 20 else 50 + index % 60}{unit}" for index in range(200)]
    result = evaluate(card, table[:200].assign(weight=weights), by=["weight"])
    assert result.subgroup_counts["weight unknown"]["rows"] == 20


def test_evaluate_training_table_with_one_blank_cell_is_apparent(card):
    table = make_training_table().astype({"age": float})
    table.loc[0, "age"] = table.loc[1, "pressure"] = np.nan
    assert evaluate(card, table).kind == "apparent"


@pytest.fixture(scope="module")
def blanked_evaluation(tables):
    """A held-out table without `thal`, which the card scores but has no unknown row for."""
    table = pd.read_csv(tables / "cleveland.csv").dropna()
    train, test = table[:150], table[150:].assign(thal=np.nan)
    card = RiskScore(require=["thal"]).fit(train.drop(columns="disease"), train.disease).card_
    return evaluate(card, test), card.predict(test).flag.astype(float), test.disease


def test_evaluate_undecided_rows_stay_in_denominators(blanked_evaluation):
    result, flags, disease = blanked_evaluation
    expected = {
        "accuracy": (flags == disease).mean(),
        "sensitivity": (flags[disease == 1] == 1).mean(),
        "specificity": (flags[disease == 0] == 0).mean(),
        "undecided": flags.isna().mean(),
    }
    assert expected["undecided"] > 0.1
    assert result.figures["value"][list(expected)].to_dict() == pytest.approx(expected)


def test_evaluate_missing_feature_is_named_before_metrics(blanked_evaluation):
    result, *_ = blanked_evaluation
    assert result.missing_features == {"thal": (1, 0)}
    assert "thal is unknown in 100% of these rows" in str(result).partition("Metric")[0]


def test_evaluate_rows_without_estimate_stay_in_flag_metrics(mpap):
    flagged, undecided = POSITIVE_RECORD | {"vmi": None}, dict.fromkeys(POSITIVE_RECORD)
    table = pd.DataFrame([POSITIVE_RECORD, POSITIVE_RECORD, flagged, undecided]).assign(mpap=40)
    result = evaluate(mpap, table)
    assert result.rows["without_estimate"] == 2
    assert result.figures["value"]["sensitivity"] == 0.75


def make_score_card(points=1, target=None, flag=None, **fields):
    """A published score of `event`: `points` for each ten years from 30 to 80."""
    return make_format_3_card(
        ["age"],
        [{"feature": "age", "slope": points / 10, "start": 30, "end": 80, "step": 1}],
        link="logistic",
        target=target or {"name": "event", "classes": ["0", "1"]},
        flag={"name": "high", "comparator": ">", "threshold": 0.5, "cutoff": 3} | (flag or {}),
        **fields,
    )


@pytest.fixture(scope="module")
def event_table(table):
    return table.assign(event=(table.pressure > 120).astype(int))


BANDS = [{"name": "low", "max": 2}, {"name": "high", "max": 5}, {"name": "empty"}]
RISK_TABLE = {"table": [[0, 0.1], [3, 0.5]]}


def test_evaluate_score_without_probability_has_no_risk_metrics(event_table):
    result = evaluate(make_score_card(), event_table)
    scores = make_score_card().predict(event_table).estimate
    assert result.figures["value"]["auc"] == pytest.approx(
        metrics.roc_auc_score(event_table.event, scores)
    )
    assert "brier" not in result.figures.index
    assert list(result.decision_curve) == ["threshold", "flag", "treat_all", "treat_none"]


def test_evaluate_bands_have_predicted_and_observed_risk(event_table):
    card = make_score_card(risk=RISK_TABLE, bands=BANDS)
    events = event_table.event[card.predict(event_table).band == "high"]
    interval = stats.binomtest(events.sum(), len(events)).proportion_ci(method="wilson")
    figures = evaluate(card, event_table).band_figures
    expected = [len(events) / len(event_table), 0.5, events.mean(), *interval]
    assert figures.loc["high"].tolist() == pytest.approx(expected, abs=1e-3)
    assert figures["fraction"]["empty"] == 0


def test_evaluate_rule_in_flag_has_no_metric_of_negatives(event_table):
    expected = evaluate(make_score_card(), event_table).figures["value"]
    values = evaluate(make_score_card(flag={"otherwise": "undecided"}), event_table).figures[
        "value"
    ]
    names = ["sensitivity", "specificity", "ppv"]
    assert values[names].tolist() == expected[names].tolist()
    assert set(expected.index) - set(values.index) == {"accuracy", "f1", "npv"}


@pytest.mark.parametrize("target", [None, {"name": "event"}])
@pytest.mark.parametrize("flag", [None, {"comparator": ">=", "threshold": 1}])
def test_evaluate_against_same_condition_in_other_words(event_table, target, flag):
    other = make_score_card(2, target, flag)
    figures = evaluate(make_score_card(), event_table, against=other).against.figures
    expected = metrics.recall_score(event_table.event, other.predict(event_table).flag.astype(int))
    assert figures["other"]["sensitivity"] == pytest.approx(expected)


def test_evaluate_against_net_benefit_interval_matches_t_interval(card, smaller_card, table):
    gains = np.where(table.pressure > 120, 1, -0.3 / 0.7)
    benefits = [gains * (model.predict(table).probability >= 0.3) for model in (card, smaller_card)]
    expected = stats.ttest_rel(*benefits).confidence_interval()
    curve = evaluate(card, table, against=smaller_card).against.net_benefit.set_index("threshold")
    assert curve["difference"][0.3] == pytest.approx(np.mean(benefits[0] - benefits[1]))
    interval = curve.loc[0.3, ["low", "high"]].tolist()
    assert interval == pytest.approx(expected, abs=0.1 * (expected.high - expected.low))


def test_evaluate_against_format_2_score_without_risk_uses_its_flag(cases_directory):
    table = pd.read_csv(cases_directory / "pbc_four_years.csv")
    child_pugh = load(cases_directory / "child_pugh")
    card = RiskScore(3).fit(table[["bili", "albumin"]], table.dead4).card_
    comparison = evaluate(card, table, against=child_pugh).against
    assert comparison.figures["other"]["auc"] == pytest.approx(0.869, abs=5e-4)
    assert "brier" not in comparison.figures.index
    expected = evaluate(child_pugh, table).decision_curve["flag"]
    np.testing.assert_allclose(comparison.net_benefit["other"], expected)


def test_evaluate_perfect_sensitivity_has_wilson_interval(mpap):
    table = pd.DataFrame([POSITIVE_RECORD] * 20).assign(mpap=[40] * 16 + [18] * 4)
    interval = evaluate(mpap, table).figures.loc["sensitivity", ["low", "high"]].tolist()
    assert interval == pytest.approx(stats.binomtest(16, 16).proportion_ci(method="wilson"))
