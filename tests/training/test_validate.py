"""`validate`, on synthetic data with planted effects."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_rel
from statsmodels.stats.meta_analysis import combine_effects

from barocard import (
    BarocardError,
    IntervalCodedScore,
    RegScore,
    evaluate,
    load,
    plots,
    refit,
    validate,
)
from barocard_training.statistics.significance import pool_random_effects
from support.cards import make_card, make_categorical_feature, make_level_term
from support.cli import run_cli

pytestmark = pytest.mark.slow


def make_planted_table(row_count=400, seed=0):
    """`strong` decides the target. `twin_a` and `twin_b` are noisy copies of one weak cause."""
    rng = np.random.default_rng(seed)
    strong, weak = rng.random((2, row_count)) < 0.5
    table = pd.DataFrame({"strong": strong})
    for name in ("twin_a", "twin_b", "twin_c", "twin_d"):
        table[name] = weak ^ (rng.random(row_count) < 0.1)
    table["noise"] = rng.normal(size=row_count).round(2)
    table["y"] = (50 + 10 * strong + 3 * weak + rng.normal(0, 4, row_count)).round(1)
    return table


def train_card(table, rule_count=2, groups=None, **settings):
    return RegScore(rule_count, **settings).fit(table.drop(columns="y"), table.y, groups).card_


@pytest.fixture(scope="module")
def table():
    return make_planted_table()


@pytest.fixture(scope="module")
def card(table):
    return train_card(table, flag=">57")


@pytest.fixture(scope="module")
def validation(card, table):
    return validate(card, table, resamples=40, n_jobs=1)


@pytest.fixture(scope="module")
def site_table(table):
    sites = table.assign(site=list("ABCDE") * 80)
    return sites.assign(y=sites.y + 5 * (sites.site == "C"))


@pytest.fixture(scope="module")
def site_validation(card, site_table):
    return validate(card, site_table, site="site", resamples=10, n_jobs=1)


def test_validate_interchangeable_feature_is_unstable(card, validation):
    twins = [feature.name for feature in card.features if feature.name != "strong"]
    assert len(twins) == 1
    assert validation.stability.unstable_features == twins
    assert validation.stability.features["frequency"]["strong"] == 1


def test_validate_nested_mae_predicts_error_on_new_patients(card, validation):
    true_mae = evaluate(card, make_planted_table(5000, seed=1)).figures["value"]["mae"]
    assert validation.figures["low"]["mae"] < true_mae < validation.figures["high"]["mae"]


def test_validate_repeats_count_rows_once(table, validation):
    assert validation.repeat_count == 2
    assert validation.nested.rows["used"] == len(table)
    assert validation.nested.event_count == (table.y > 57).sum()


def test_validate_training_table_reproduces_card(validation):
    assert validation.reproduces_model


def test_validate_other_table_says_card_differs(site_validation):
    assert "does not give the model's points" in " ".join(str(site_validation).split()[:40])


def test_validate_stable_card_changes_by_standard_error(table):
    """With one binary feature, a bootstrap estimate is a mean of 200 rows."""
    single = table[["strong", "y"]]
    stability = validate(train_card(single, 1), single, resamples=80, n_jobs=1).stability
    standard_error = single.groupby("strong").y.std().mean() / 200**0.5
    expected = standard_error * (2 / np.pi) ** 0.5
    assert stability.summary["mean_absolute_change"] == pytest.approx(expected, rel=0.3)


def test_validate_flag_near_cutoff_changes_more_often(table):
    card = train_card(table, flag=">57", cutoff=60.3)
    predictions = validate(card, table, resamples=40, n_jobs=1).stability.predictions
    assert predictions["flag_change"][~table.strong].max() == 0
    assert predictions["flag_change"][table.strong].mean() > 0.1


def test_validate_detects_shifted_site(site_validation):
    assert site_validation.shifted_sites == ["site = C"]
    assert site_validation.sites.subgroups["site = C"]["value"]["bias"] == pytest.approx(
        -5, abs=1.2
    )
    assert site_validation.heterogeneity["i_squared"]["bias"] > 0.8


def test_validate_equal_sites_are_not_shifted(card, table):
    sites = table.assign(site=list("ABCDE") * 80)
    assert validate(card, sites, site="site", resamples=10, n_jobs=1).shifted_sites == []


def test_sites_plot_draws_bias_by_site(site_validation):
    expected = [figures["value"]["bias"] for figures in site_validation.sites.subgroups.values()]
    assert plots.sites(site_validation).axes[0].lines[0].get_xdata().tolist() == expected


def test_pool_random_effects_matches_statsmodels():
    values = np.array([0.1, -0.4, 0.9, 0.3, 0.2])
    standard_errors = np.array([0.2, 0.1, 0.3, 0.15, 0.4])
    reference = combine_effects(values, standard_errors**2, method_re="dl")
    low, high = reference.conf_int(use_t=False)[1]
    expected = {
        "value": reference.mean_effect_re,
        "low": low,
        "high": high,
        "tau": reference.tau2**0.5,
        "i_squared": reference.i2,
    }
    assert pool_random_effects(values, standard_errors) == pytest.approx(expected)


def make_noise_table(row_count, seed):
    values = np.random.default_rng(seed).normal(size=(row_count, 16)).round(2)
    return pd.DataFrame(values, columns=[*(f"x{index}" for index in range(15)), "y"])


def test_validate_pure_noise_has_chance_auc():
    noise = make_noise_table(400, seed=0)
    card = train_card(noise, 6, flag=">0", l2=0.1)
    result = validate(card, noise, resamples=40, n_jobs=1)
    assert evaluate(card, noise).figures["value"]["auc"] > 0.62
    assert result.figures["value"]["auc"] == pytest.approx(0.5, abs=0.07)
    assert result.sample_size.is_r_squared_assumed


def test_validate_repeated_patients_cannot_be_memorized():
    visits = make_noise_table(40, seed=0).loc[np.arange(40).repeat(8)].rename_axis("patient")
    visits = visits.reset_index()
    visits["x0"] += np.random.default_rng(1).normal(0, 0.1, len(visits))
    card = train_card(visits.drop(columns="patient"), 10, visits.patient, l2=0.1)
    result = validate(card, visits, resamples=20, n_jobs=1)
    assert result.nested.groups == 40
    assert result.figures["value"]["mae"] > 0.95 * result.figures["trivial"]["mae"]


def test_validate_column_outside_training_is_no_candidate(card, table):
    result = validate(card, table.assign(leak=table.y.round()), resamples=10, n_jobs=1)
    assert set(result.stability.features.index) == set(table.columns) - {"y"}


def test_validate_rejected_rows_are_counted_and_left_out(card, table):
    invalid = table.astype({"strong": str})
    invalid.loc[:2, "strong"] = "perhaps"
    result = validate(card, invalid, resamples=10, n_jobs=1)
    assert result.nested.rows["refused"] == 3
    assert result.stability.predictions.index[0] == 3


def test_validate_risk_score_finds_shifted_site(site_table):
    classes = site_table.assign(y=np.where(site_table.y > 57, "ill", "well"))
    estimator = IntervalCodedScore(max_order=1, gamma=1, n_bins=3, positive="ill")
    card = estimator.fit(classes[["strong", "twin_a"]], classes.y).card_
    result = validate(card, classes, site="site", resamples=10, n_jobs=1)
    assert result.shifted_sites == ["site = C"]
    assert result.figures["value"]["auc"] > 0.8
    assert "overall_risk" in result.sample_size.criteria


def test_validate_site_with_all_rows_but_one_counts_as_failure(card, table):
    sites = table.assign(site=["", *["main"] * (len(table) - 1)])
    result = validate(card, sites, site="site", resamples=10, n_jobs=1)
    assert result.failure_reasons == {"under 10 rows, or one patient only, remain to train on": 1}


def test_validate_sites_that_share_every_patient_raises(card, table):
    visits = table.assign(site=table.index % 2, patient=table.index // 2)
    with pytest.raises(BarocardError, match="failed on 2 of 2 resamples: under 10 rows"):
        validate(card, visits, site="site", resamples=10, n_jobs=1)


def test_validate_failed_resamples_are_counted(table):
    one_event = table[:60].assign(y=[80, *table.y[1:60]])
    result = validate(train_card(one_event, flag=">75"), one_event, resamples=20, n_jobs=1)
    assert sum(result.failure_reasons.values()) >= 1
    assert "Training failed on" in str(result)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"resamples": 5}, r"resamples must be in \[10, 10000\], got 5"),
        ({"n_jobs": 0}, "n_jobs must be >= 1, got 0"),
        ({"site": "hospital"}, "hospital must have at least 2 sites, got 1"),
        ({"site": "centre"}, "centre"),
    ],
)
def test_validate_invalid_argument_names_parameter(card, table, arguments, message):
    with pytest.raises(BarocardError, match=message):
        validate(card, table.assign(hospital="A"), **arguments)


def test_validate_image_model_is_rejected(stored, table):
    with pytest.raises(BarocardError, match="for an image model, use evaluate"):
        validate(stored.load("plr"), table)


def test_validate_command_in_two_processes_matches_python(
    card, site_table, site_validation, tmp_path
):
    card.save(tmp_path / "card")
    site_table.to_csv(tmp_path / "table.csv", index=False)
    arguments = "validate card table.csv --site site --resamples 10 --jobs 2 --json"
    fields = json.loads(run_cli(*arguments.split(), cwd=tmp_path).stdout)
    assert fields == site_validation.to_dict() | {"model": "card"}


@pytest.fixture(scope="module")
def coded_validation(table):
    """The candidate `noise` has a declared unknown code, and is not on the card."""
    coded_table = table.assign(noise=table.noise.mask(table.index < 40, 7))
    schema = {"columns": [{"name": "noise", "unknown_codes": [7]}]}
    card = train_card(coded_table, 1, schema=schema)
    return validate(card, coded_table, by=["noise"], resamples=10, n_jobs=1)


def test_validate_unselected_candidate_keeps_its_declaration(coded_validation):
    expected_hash = coded_validation.model.provenance.data_sha256
    assert coded_validation.nested.model.provenance.data_sha256 == expected_hash


def test_validate_declared_unknown_code_is_separate_subgroup(coded_validation):
    assert coded_validation.nested.subgroup_counts["noise unknown"]["rows"] == 40


def test_validate_training_groups_missing_from_table_raises(table):
    card = train_card(table, groups=np.arange(len(table)) // 4)
    with pytest.raises(BarocardError, match="training grouped these rows"):
        validate(card, table, resamples=10)


def test_validate_published_card_points_to_evaluate_and_against(cases_directory):
    table = pd.read_csv(cases_directory / "pbc_four_years.csv")
    with pytest.raises(BarocardError, match=r"not trained by barocard.* evaluate.*`against`"):
        validate(load(cases_directory / "child_pugh"), table)


def test_validate_refitted_card_is_rejected(card, site_table):
    with pytest.raises(BarocardError, match="was refitted"):
        validate(refit(card, site_table), site_table)


def test_validate_edited_card_is_rejected(card, table):
    with pytest.raises(BarocardError, match="was edited"):
        validate(card.model_copy(update={"baseline": 0}), table)


@pytest.fixture(scope="module")
def fixed_card():
    """A published card that knows only `twin_b`."""
    return make_card(
        [make_categorical_feature("twin_b", "False", "True")],
        [make_level_term("twin_b", {"False": 0, "True": 3})],
        55,
        flag={"name": "high", "comparator": ">", "threshold": 57},
    )


@pytest.fixture(scope="module")
def paired_validation(card, table, fixed_card):
    return validate(card, table, against=fixed_card, resamples=40, n_jobs=1)


def test_validate_against_pairs_nested_predictions_with_fixed_ones(
    table, fixed_card, validation, paired_validation
):
    figures = paired_validation.against.figures
    assert paired_validation.against.row_count == len(table)
    assert figures["value"]["mae"] == pytest.approx(validation.figures["value"]["mae"])
    assert figures["other"]["mae"] == pytest.approx(
        (fixed_card.predict(table).estimate - table.y).abs().mean()
    )


def test_validate_against_interval_counts_patients_once(table, fixed_card, paired_validation):
    sample = paired_validation.nested.sample
    errors = pd.Series(abs(sample.scores.estimate - sample.y)).groupby(sample.row_indices).mean()
    other_errors = (fixed_card.predict(table).estimate - table.y).abs()
    expected = ttest_rel(errors, other_errors).confidence_interval()
    interval = paired_validation.against.figures.loc["mae", ["low", "high"]].tolist()
    assert interval == pytest.approx(expected, abs=0.1 * (expected.high - expected.low))


def test_validate_against_better_card_has_higher_net_benefit(paired_validation):
    assert paired_validation.against.net_benefit.set_index("threshold")["low"][0.5] > 0
    assert "Net benefit against the other model" in str(paired_validation)


def test_validate_sharp_cut_moves_less_than_cut_of_a_trend():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.uniform(0, 100, (300, 2)).round(), columns=["sharp", "trend"])
    table["y"] = (10 * (table.sharp >= 60) + 0.1 * table.trend + rng.normal(0, 3, 300)).round(1)
    card = train_card(table, bins="learned", slopes=False)
    cuts = validate(card, table, resamples=40, n_jobs=1).stability.cuts.set_index("feature")
    widths = (cuts["high"] - cuts["low"]).groupby("feature").max()
    assert cuts["median"]["sharp"] == pytest.approx(60, abs=2)
    assert widths["sharp"] <= 4 < widths["trend"]


def test_validate_applies_bands_to_nested_estimates(card, table):
    banded = card.model_copy(update={"bands": [{"name": "low", "max": 56}, {"name": "high"}]})
    figures = validate(banded, table, resamples=10, n_jobs=1).nested.band_figures
    assert figures["observed"]["high"] == pytest.approx((table.y[table.strong] > 57).mean())
