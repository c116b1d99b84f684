"""The bundled card `mpap-cmr`, and the script that rebuilds it."""

import re
import runpy
import shlex

import numpy as np
import pandas as pd
import pytest

from barocard import BarocardError, Registry, evaluate, load
from support.cards import predict_record
from support.cli import ROOT, run_cli
from support.docs import extract_examples

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def card():
    return load("bundled:mpap-cmr")


@pytest.fixture(scope="module")
def table(tables):
    return pd.read_csv(tables / "catheter_mpap.csv")


@pytest.fixture(scope="module")
def script():
    return runpy.run_path(ROOT / "scripts/build_mpap_cmr.py")


HEALTHY_ADULT = {"age": 35, "height": 170, "weight": 70, "heart_rate": 65}
HEALTHY_ADULT |= {"lvedv": 140, "rvedv": 140, "rvesv": 55}


def test_build_script_reproduces_bundled_card(card, table, script):
    observed = pd.DataFrame({"observed": {band.name: band.risk for band in card.bands}})
    rebuilt = script["add_band_risks"](script["fit_card"](table), observed)
    names = ["fingerprint", "interval", "bands", "checks", "population", "notice"]
    assert [getattr(rebuilt, name) for name in names] == [getattr(card, name) for name in names]


def test_mpap_cmr_is_the_card_that_was_run_on_the_second_hospital(card):
    assert card.fingerprint == "2caa355afe31842d"


def test_mpap_cmr_points_follow_declared_directions(card, table, script):
    predictions = card.predict(table).dropna(subset="estimate")
    for name in {term.name for term in card.terms}:
        values = predictions.get(f"derived_{name}", table.get(name))[predictions.index]
        points = predictions[f"points_{name}"][values.sort_values().index]
        assert min(script["DIRECTIONS"][name] * np.diff(points)) >= 0, name


def test_mpap_cmr_flags_high_risk_band_and_is_never_negative(card, table):
    predictions = card.predict(table).dropna(subset="estimate")
    is_high_risk = predictions.band == "high risk"
    assert 0.2 < is_high_risk.mean() < 0.6
    assert predictions.flag[is_high_risk].tolist() == [True] * is_high_risk.sum()
    assert predictions.flag[~is_high_risk].isna().all()


def test_mpap_cmr_band_risks_agree_with_its_table(card, table):
    result = evaluate(card, table)
    figures = result.band_figures
    assert (result.kind, result.groups) == ("apparent", 369)
    assert figures["predicted"].between(figures["low"], figures["high"]).all()


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"rvesv": 210}, "rvesv contradicts rvedv"),
        ({"rvef": 25}, "rvef contradicts rvedv and rvesv"),
        ({"height": 1.7}, "height is outside its valid limits"),
    ],
)
def test_mpap_cmr_impossible_record_is_rejected(card, values, message):
    prediction = predict_record(card, **HEALTHY_ADULT | values)
    assert message in prediction.error
    assert np.isnan(prediction.estimate)


def test_mpap_cmr_healthy_adult_is_undecided_beside_population_of_chance(card):
    prediction = predict_record(card, **HEALTHY_ADULT, rvef=61)
    assert pd.isna(prediction.flag)
    assert prediction.band == "indeterminate"
    assert prediction.low < 20 < prediction.estimate < 25
    assert "applies to heart-failure patients" in prediction.notes
    assert "apply to heart-failure patients" in str(card)


def test_mpap_cmr_lowest_estimate_is_called_its_limit(card):
    small_ventricle = {"heart_rate": 55, "rvedv": 70, "rvesv": 20}
    assert "lowest estimate" in predict_record(card, **HEALTHY_ADULT | small_ventricle).notes


def test_mpap_cmr_inputs_have_loinc_codes_with_valid_check_digits(card):
    for feature in card.input_features:
        assert feature.codes, feature.name
        for coding in feature.codes:
            digits = [int(digit) for digit in coding.code.replace("-", "")[::-1]]
            doubled = [sum(divmod(2 * digit, 10)) for digit in digits[1::2]]
            assert sum(digits[::2] + doubled) % 10 == 0, coding


@pytest.mark.parametrize("phrase", ["Research use", "one center's", "derived", "cannot rule out"])
def test_mpap_cmr_notice_states_limitation(card, phrase):
    assert phrase in card.notice


def test_changelog_steps_replace_released_card(registry, card, cases_directory):
    registry.promote(registry.publish(cases_directory / "five_input_card", "mpap-cmr"))
    version = registry.publish("bundled:mpap-cmr", "mpap-cmr")
    with pytest.raises(BarocardError, match="requires a new field, lvedv"):
        registry.promote(version)
    registry.promote(version, force=True, reason="clients send the new inputs")
    assert registry.load("mpap-cmr") == card


def test_docs_example_prints_its_comment(capsys):
    [example] = extract_examples("docs/mpap.md", "python")
    exec(example, {})
    assert example.strip().endswith(f"# {capsys.readouterr().out.strip()}")


def test_default_registry_has_mpap_cmr(card):
    assert Registry().load("mpap-cmr") == card


def test_docs_worked_example_writes_report(tables, tmp_path):
    text = (ROOT / "docs/mpap.md").read_text("utf-8")
    [commands] = re.findall(r"```sh\n(.*?)```", text, re.DOTALL)
    (tmp_path / "catheter_mpap.csv").symlink_to(tables / "catheter_mpap.csv")
    for command in commands.replace("\\\n", "").splitlines():
        shortening = ["--resamples", 10, "--jobs", 1] if "--validate" in command else []
        run_cli(*shlex.split(command)[1:], *shortening, cwd=tmp_path)
    for name in ("mpap-cmr.html", "report.html"):
        summary = (tmp_path / name).read_text("utf-8").partition("<article")[0]
        assert "Results to cite: nested cross-validation" in summary
    assert "Against bundled:mpap-cmr" in summary
