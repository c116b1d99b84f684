"""Training a score for the time to an event, and measuring it under censoring."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import cross_val_score

import barocard
from barocard import BarocardError, SurvivalScore, evaluate, plots
from support.cli import run_cli
from support.docs import extract_examples, run_shell
from support.prognosis import make_censored_cohort
from support.survival_peer import run_survival_peer

pytestmark = pytest.mark.slow

SETTINGS = {"time": "years", "horizons": [5, 2]}


def train_card(table, **settings):
    return barocard.train(table, "status", **SETTINGS | settings).model


@pytest.fixture(scope="module")
def cohort():
    return make_censored_cohort(1500)[0]


@pytest.fixture(scope="module")
def card(cohort):
    return train_card(cohort)


@pytest.mark.parametrize("competing", [False, True])
def test_risks_match_true_risks_of_new_patients(competing):
    card = train_card(make_censored_cohort(5000, 1, competing)[0], positive=1)
    table, expected = make_censored_cohort(2000, 2, competing)

    predictions = card.predict(table)

    assert abs(predictions["risk_5"] - expected).mean() < 0.035
    assert predictions["risk_5"].mean() == pytest.approx(expected.mean(), abs=0.02)
    assert predictions["probability"].equals(predictions["risk_5"])
    assert (predictions["risk_2"] < predictions["risk_5"]).all()


def test_points_are_whole_and_bounded(cohort):
    points = train_card(cohort, max_points=3).predict(cohort).filter(like="points_")

    assert set(np.unique(points)) <= set(range(-3, 4))


def test_card_counts_patients_at_risk_for_every_score(card, cohort):
    totals = card.predict(cohort)["estimate"]

    expected = [
        tuple(((totals == score) & (cohort["years"] >= horizon)).sum() for horizon in (5, 2))
        for score, *_ in card.risk.table
    ]
    assert list(card.risk.at_risk) == expected


def test_constraints_apply(cohort):
    card = train_card(cohort, n_rules=2, require=["height"], monotone={"age": -1})

    assert card.columns == ["smoker", "height"]


def test_figures_equal_scikit_survival(card):
    table, _ = make_censored_cohort(800, 3)
    predictions = card.predict(table)
    expected = run_survival_peer(
        "measure_risks",
        statuses=table["status"].to_numpy(),
        times=table["years"].to_numpy(),
        scores=predictions["estimate"].to_numpy(float),
        risks=predictions["probability"].to_numpy(float),
        is_flagged=predictions["flag"].to_numpy(bool),
        horizon=5,
    )

    result = evaluate(card, table)

    actual = result.figures["value"].to_dict()
    actual["balanced_accuracy"] = (actual["sensitivity"] + actual["specificity"]) / 2
    # The peer's predictive value estimates the censoring among the flagged rows alone.
    assert actual["ppv"] == pytest.approx(expected.pop("ppv"), abs=0.02)
    assert {name: actual[name] for name in expected} == pytest.approx(expected)
    risk = expected["prevalence"]
    assert actual["observed_over_expected"] == pytest.approx(risk / predictions["risk_5"].mean())
    curve = result.decision_curve
    odds = (curve["threshold"] / (1 - curve["threshold"])).to_numpy()
    assert curve["treat_all"].to_numpy() == pytest.approx(risk - (1 - risk) * odds)


def test_calibration_curve_allows_for_censoring(card):
    curve = evaluate(card, make_censored_cohort(4000, 4)[0]).risk_calibration

    assert abs(curve["observed"] - curve["predicted"]).mean() < 0.04


def test_printed_concordance_matches_new_patients(card):
    expected = evaluate(card, make_censored_cohort(4000, 5)[0]).figures["value"]["concordance"]

    low, high = card.provenance.metric_intervals["concordance"]
    assert low < expected < high
    assert f"concordance {card.provenance.metrics['concordance']:.3f}" in str(card)


def test_evaluation_omits_unobserved_second_horizon(cohort):
    card = train_card(cohort, horizons=[2, 8])
    table, _ = make_censored_cohort(400, 6)
    table = table.assign(
        status=table["status"] * (table["years"] < 4), years=table["years"].clip(0, 4)
    )

    result = evaluate(card, table)

    assert list(result.risk_calibrations) == [card.condition]
    assert "auc@8" in evaluate(card, cohort).figures.index
    assert "auc@8" not in result.figures.index


def test_evaluation_rejects_times_in_another_unit(card, cohort):
    with pytest.raises(BarocardError, match="past nearly all follow-up"):
        evaluate(card, cohort.assign(years=cohort["years"] / 365))


def test_subgroup_with_short_follow_up_has_no_figures_at_horizon(card, cohort):
    table = cohort.assign(era=np.where(cohort["years"] < 1, "recent", "early"))

    figures = next(
        item
        for name, item in evaluate(card, table, by=["era"]).subgroups.items()
        if "recent" in name
    )

    assert np.isnan(figures["value"]["observed_over_expected"])
    assert np.isfinite(figures["value"]["concordance"])


def test_evaluation_against_risk_score_compares_ranking(card, cohort):
    other = barocard.RiskScore(1).fit(cohort[["smoker"]], cohort["status"]).card_

    figures = evaluate(card, cohort, against=other).against.figures

    assert figures.loc["concordance", "low"] > 0
    assert "brier" not in figures.index


def test_validation_reproduces_card_and_report_plots_bands(card, cohort):
    validation = barocard.validate(card, cohort, resamples=10, n_jobs=1)
    html = barocard.report(card, cohort, validation=validation)

    assert validation.reproduces_model
    nested = validation.figures["value"]
    assert nested["concordance"] == pytest.approx(card.provenance.metrics["concordance"], abs=0.02)
    assert nested["observed_over_expected"] == pytest.approx(1, abs=0.05)
    assert "Plot: Kaplan-Meier risk by band" in html
    assert "Uno" in html


def test_incidence_plot_counts_every_patient(card, cohort):
    (ax,) = plots.incidence(evaluate(card, cohort)).axes

    first_counts = [text.get_text() for text in ax.texts if text.get_position()[0] == 0]
    assert sum(int(text) for text in first_counts if text.strip().isdigit()) == len(cohort)


def test_comparison_has_cox_regression_and_null_model(cohort):
    means = barocard.compare(cohort, "status", rules=[3], folds=3, **SETTINGS).means["concordance"]

    assert means["SurvivalScore, 3 rules"] == pytest.approx(means["Cox regression"], abs=0.02)
    assert means["no model"] == 0.5


def test_promotion_rejects_worse_survival_card(card, cohort, registry):
    registry.promote(registry.publish(card, "m"))
    worse = registry.publish(train_card(cohort, ignore=["age"]), "m")

    with pytest.raises(BarocardError, match="Brier score"):
        registry.promote(worse, table=cohort)


def test_retraining_keeps_follow_up(card):
    retrained = barocard.train(make_censored_cohort(500, 7)[0], like=card).model

    assert retrained.target == card.target


def test_estimator_takes_structured_array_or_table(card, cohort):
    X, y = cohort[["age", "smoker", "height"]], cohort[["status", "years"]]
    structured = np.array(list(y.itertuples(index=False)), [("cens", bool), ("time", float)])
    model = SurvivalScore(horizons=[5, 2])

    for target in (y, y[["years", "status"]], structured):
        assert clone(model).fit(X, target).card_.risk == card.risk
    assert model.fit(X, y).score(X, y) == pytest.approx(
        evaluate(card, cohort).figures["value"]["concordance"]
    )
    assert cross_val_score(model, X, structured, cv=2).min() > 0.6


@pytest.mark.parametrize(
    ("codes", "settings"),
    [
        (["alive", "dead"], {"positive": "dead"}),
        ([1, 2], {"censored": 1}),
        ([1, 0], {"censored": 1}),
        (["No", "Yes"], {}),
    ],
)
def test_status_codes_produce_same_card(card, cohort, codes, settings):
    table = cohort.assign(status=np.array(codes)[cohort["status"]])

    assert train_card(table, **settings).risk == card.risk


@pytest.mark.parametrize(
    ("columns", "settings", "message"),
    [
        ({"years": lambda table: table["years"] - 0.5}, {}, "years is negative"),
        ({}, {"horizons": [1825]}, "1825 is past nearly all follow-up"),
        ({}, {"horizons": [1e-5]}, "before nearly all events"),
        ({}, {"horizons": [-1]}, "horizons"),
        ({}, {"horizons": None}, "needs `horizons`"),
        ({}, {"time": None}, "needs `time`"),
        ({}, {"time": "status"}, "another column"),
        ({}, {"flag": ">1"}, "`flag` is for a numeric target"),
        ({"status": lambda table: table["status"] + 1}, {}, "`positive`"),
        ({"status": lambda table: table.index % 3}, {}, "`positive`"),
        (
            {"status": lambda table: table.index % 3 + 1},
            {"positive": 1},
            "means censored with `censored`",
        ),
        ({"status": 0}, {}, "no row of status has an event"),
    ],
)
def test_invalid_follow_up_stops(cohort, columns, settings, message):
    with pytest.raises(BarocardError, match=message):
        train_card(cohort.assign(**columns), **settings)


def test_status_named_for_censoring_needs_censored_code(card, cohort):
    table = cohort.assign(CNSR=1 - cohort["status"]).drop(columns="status")

    with pytest.raises(BarocardError, match="either code could be the event"):
        barocard.train(table, "CNSR", **SETTINGS)
    assert barocard.train(table, "CNSR", censored=1, **SETTINGS).model.risk == card.risk


def test_schema_declares_unit_and_unknown_code_of_time(cohort):
    table = cohort.assign(years=cohort["years"].mask(cohort.index < 10, -1))
    schema = {"columns": [{"name": "years", "unit": "years", "unknown_codes": [-1]}]}

    card = train_card(table, schema=schema)

    assert card.provenance.rows == len(cohort) - 10
    assert card.condition == "status = 1 within 5 years"


def test_five_year_card_is_calibrated_in_another_cohort(tables, tmp_path):
    rotterdam = pd.read_csv(tables / "rotterdam.csv")
    rotterdam["status"] = rotterdam["recur"] | rotterdam["death"]
    rotterdam["days"] = rotterdam["rtime"].where(rotterdam["recur"] == 1, rotterdam["dtime"])
    names = ["age", "meno", "nodes", "pgr", "er", "status", "days"]
    rotterdam.loc[rotterdam["nodes"] > 0, names].to_csv(tmp_path / "train.csv", index=False)

    run_cli(
        *("train", tmp_path / "train.csv", "--target", "status", "--time", "days"),
        *("--horizon", 1826, "--out", tmp_path / "card"),
    )
    result = run_cli(
        "evaluate", tmp_path / "card", tables / "gbsg.csv", "--time", "rfstime", "--json"
    )

    figures = json.loads(result.stdout)["figures"]
    assert figures["prevalence"]["value"] == pytest.approx(0.508, abs=0.001)
    assert figures["observed_over_expected"]["value"] == pytest.approx(1, abs=0.1)


def test_manual_examples_run(tables, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("rotterdam", "gbsg", "pbc"):
        shutil.copy(tables / f"{name}.csv", tmp_path)
    prepare_script, estimator_script = extract_examples("docs/prognosis.md", "python")
    survival_script, ordinal_script = extract_examples("docs/prognosis.md", "sh")

    exec(prepare_script, {})
    exec(estimator_script, {})

    assert "Uno's C" in run_shell(survival_script)
    assert "Kaplan-Meier risk by band" in (tmp_path / "relapse.html").read_text()
    assert "3 or higher" in run_shell(ordinal_script)
