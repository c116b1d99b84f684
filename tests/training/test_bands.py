"""A flag that separates almost no one is reported, and the card gains bands of risk."""

import numpy as np
import pandas as pd
import pytest

from barocard import RegScore, RiskScore, refit, report, validate

pytestmark = pytest.mark.slow

WARNING = "The flag separates almost no one"
NAMES = ["lower risk", "intermediate risk", "higher risk"]


def make_table(row_count, seed=0, effect=5, noise=10):
    generator = np.random.default_rng(seed)
    marker = generator.normal(0, 1, row_count)
    pressure = 40 + effect * marker + generator.normal(0, noise, row_count)
    return pd.DataFrame({"marker": (50 + 10 * marker).round(), "pressure": pressure.round(1)})


def fit_card(table, estimator_class=RegScore, **settings):
    return estimator_class(1, **settings).fit(table[["marker"]], table.pressure).card_


def format_card(card):
    return " ".join(str(card).split())


@pytest.mark.parametrize(
    ("settings", "expected_names"),
    [
        ({"flag": ">30"}, NAMES),
        ({"flag": ">30", "slopes": False}, NAMES[::2]),
        ({"flag": "<50"}, NAMES[::-1]),
        ({"flag": ">45", "cutoff": 60}, NAMES),
    ],
    ids=["all flagged", "one step", "low values flagged", "none flagged"],
)
def test_uninformative_flag_gets_bands_that_hold_on_new_rows(settings, expected_names):
    card = fit_card(make_table(1500), **settings)
    assert WARNING in format_card(card)
    assert [band.name for band in card.bands] == expected_names

    table = make_table(20_000, seed=1)
    cases = pd.Series(card.flag.evaluate_condition(table.pressure.to_numpy()))
    observed = cases.groupby(card.predict(table).band).mean()
    assert observed["higher risk"] > observed["lower risk"] + 0.15
    risks = {band.name: band.risk for band in card.bands}
    assert risks == pytest.approx(observed.to_dict(), abs=0.07)


def test_risk_score_with_bands_keeps_its_risk_curve():
    card = fit_card(make_table(1500), RiskScore, flag=">30")
    assert WARNING in format_card(card)
    assert card.bands[-1].name == "higher risk"
    assert card.risk_curve.slope > 0


@pytest.mark.parametrize("flag", [">40", ">49"], ids=["common", "rare"])
def test_informative_flag_gets_no_bands(flag):
    card = fit_card(make_table(600, noise=1), flag=flag)
    assert WARNING not in format_card(card)
    assert not card.bands


@pytest.mark.filterwarnings("ignore")
def test_card_of_noise_gets_no_bands():
    card = fit_card(make_table(600, effect=0), flag=">25", cutoff=25)
    assert f"{WARNING}: it is raised for 100%" in format_card(card)
    assert not card.bands


def test_refit_to_uninformative_flag_gets_bands():
    card = refit(fit_card(make_table(600), flag=">40"), make_table(1500, seed=2), flag=">30")
    assert WARNING in format_card(card)
    assert [band.name for band in card.bands] == NAMES


def test_refit_to_reversed_flag_reverses_bands():
    card = refit(fit_card(make_table(1500), flag=">30"), make_table(1500, seed=2), flag="<50")
    assert [band.name for band in card.bands] == NAMES[::-1]


def test_validate_measures_added_bands():
    table = make_table(600)
    figures = validate(fit_card(table, flag=">30"), table).nested.band_figures
    assert figures.observed["higher risk"] > figures.observed["lower risk"]


def test_report_repeats_caution_about_flag():
    page = report(fit_card(make_table(600), flag=">30"))
    assert "the flag separated almost no one" in page
