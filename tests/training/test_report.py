"""The HTML report and its plots."""

import re

import pandas as pd
import pytest
from sklearn.metrics import auc, roc_auc_score

from barocard import BarocardError, RegScore, evaluate, plots, refit, report, validate
from support.cards import POSITIVE_RECORD
from support.evaluation import make_noisy_table, make_training_table, train_pressure_card
from support.random_cards import generate_card, generate_table

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def evaluation():
    table = make_noisy_table(1500, seed=1).assign(ward=["$a_{", "<b>"] * 750)
    return evaluate(train_pressure_card(), table, by=["ward"])


@pytest.mark.parametrize(
    ("name", "plot_count"), [("regscore", 9), ("ics", 5), ("plr", 9), ("plain", 8)]
)
def test_report_any_model_kind_is_self_contained(stored, example, monkeypatch, name, plot_count):
    table = pd.read_csv(example / "cohort.csv")
    monkeypatch.chdir(example)
    page = report(stored.load(name), table)
    assert page.count("<img") == plot_count
    assert "synthetic" in page
    assert "http" not in page.replace("http-equiv", "")


@pytest.mark.parametrize("name", ["regscore", "ics", "plr", "plain"])
def test_report_without_table_says_so(stored, name):
    assert "No validation table" in report(stored.load(name))


def test_report_constant_flag_shows_null_model_accuracy(mpap):
    table = pd.DataFrame([POSITIVE_RECORD] * 1000).assign(mpap=[40] * 818 + [18] * 182)
    page = report(mpap, table)
    assert page.count("81.8%") >= 3
    assert "0.0%" in page[page.index("Specificity") :][:70]


def test_report_default_subgroups_skip_column_that_cannot_be_split(mpap):
    ages = [*map(str, range(20, 90)), ">89", ">89"]
    table = pd.DataFrame([POSITIVE_RECORD] * 72).assign(mpap=[40, 18] * 36, age=ages, sex="f")
    assert "sex = f" in report(mpap, table)


def test_plots_public_names_are_stable():
    assert set(plots.__all__) >= {
        *("agreement", "bland_altman", "calibration", "roc", "subgroups"),
        *("error_by_rules", "mean_weights", "training_curves"),
    }


def test_roc_plot_area_equals_auc(evaluation):
    curve = plots.roc(evaluation).axes[0].lines[0]
    assert auc(*curve.get_data()) == pytest.approx(evaluation.figures["value"]["auc"])


def test_bland_altman_plot_mean_equals_bias(evaluation):
    points = plots.bland_altman(evaluation).axes[0].collections[0].get_offsets()
    assert points[:, 1].mean() == pytest.approx(evaluation.figures["value"]["bias"])


def test_subgroups_plot_math_markup_stays_text(evaluation):
    figure = plots.subgroups(evaluation)
    figure.draw_without_rendering()
    assert "ward = $a_{ (750)" in [label.get_text() for label in figure.axes[0].get_yticklabels()]


def test_mean_weights_plot_rejects_card():
    with pytest.raises(BarocardError, match="mean_weights"):
        plots.mean_weights(train_pressure_card())


def test_calibration_plot_rare_outcome_is_scaled_to_its_risks():
    table = make_noisy_table(1500, seed=1).query("age < 60 and effusion != 'Large'")
    result = evaluate(train_pressure_card(), table)
    assert plots.calibration(result).axes[0].get_xlim()[1] < 1.1 * result.scores.probability.max()


def test_decision_curve_plot_draws_every_strategy(evaluation):
    labels = [line.get_label() for line in plots.decision_curve(evaluation).axes[0].lines]
    assert labels == ["by predicted risk", "by the flag", "treat all", "treat none"]


def get_headings(page):
    return re.findall(r"<h2>(.*?)</h2>", page)[1:]


@pytest.fixture(scope="module")
def full_report():
    card = train_pressure_card()
    table = make_training_table().assign(site=["<i>north", "south"] * 400)
    validation = validate(card, table, site="site", by=["smoker"], resamples=10, n_jobs=1)
    return report(card, table, against=train_pressure_card(rule_count=2), validation=validation)


def test_report_training_table_is_headed_apparent():
    headings = get_headings(report(train_pressure_card(), make_training_table()))
    assert headings[0] == "Apparent performance on training data"
    assert "Validation" not in headings


def test_report_with_validation_has_every_section(full_report):
    assert get_headings(full_report) == [
        *("Nested cross-validation", "Net benefit", "Subgroups"),
        *("Apparent performance on training data", "Stability", "Each site left out in turn"),
        *("Sample size", "Nomogram", "Cohort", "Provenance", "TRIPOD+AI"),
    ]
    assert "Against the other model" in full_report


def test_report_site_name_stays_text(full_report):
    assert "&lt;i&gt;north" in full_report
    assert "<i>" not in full_report


def get_tripod_items(page):
    """Return the items that the report supports, and those that it leaves to the authors."""
    parts = page.partition("What this report supports")[2].split("<caption>What only the authors")
    return [re.findall(r'<th scope="row">(\w+)</th>', part) for part in parts]


def test_report_lists_all_52_tripod_items_once(full_report):
    supported, remaining = get_tripod_items(full_report)
    assert len(supported) + len(remaining) == len({*supported, *remaining}) == 52
    assert set(supported) >= {"10", "12d", "23a", "23b"}


def test_report_without_validation_leaves_its_tripod_items_to_authors():
    _, remaining = get_tripod_items(report(train_pressure_card(), make_training_table()))
    assert set(remaining) >= {"10", "12d", "23a", "23b"}


def test_report_refitted_card_reports_model_updating():
    card = refit(train_pressure_card(), make_noisy_table(200, seed=3))
    supported, remaining = get_tripod_items(report(card))
    assert set(supported) >= {"12f", "24"}
    assert "12c" in remaining


def test_report_against_without_table_is_rejected(mpap):
    with pytest.raises(BarocardError, match="`against` needs a table"):
        report(mpap, against=mpap)


def get_cells(page, label):
    """Return the cells of each table row that starts with `label`."""
    rows = re.findall(rf'<th scope="row">\s*{re.escape(label)}</th>(.*?)</tr>', page, re.DOTALL)
    return [re.findall(r"<td>(.*?)</td>", row) for row in rows]


def test_report_opens_with_the_only_specificity_that_it_gives(full_report):
    summary, _, rest = full_report.partition("<article")
    [cited] = get_cells(summary, "Specificity")
    assert "Results to cite: nested cross-validation" in summary
    assert [cells for cells in get_cells(rest, "Specificity") if len(cells) == 3] == [cited]
    assert not re.search(r"specificity \d", rest)


def test_report_without_table_cites_metrics_of_training():
    card = train_pressure_card()
    [(value, *_)] = get_cells(report(card), "Sensitivity")
    assert value == f"{card.provenance.metrics['sensitivity']:.1%}"


def test_report_describes_candidates_that_are_not_on_the_card():
    table = make_noisy_table(200, seed=1)
    table.loc[:49, "noise"] = None
    page = report(train_pressure_card(3), table)
    quartiles = table.noise[table.pressure > 120].quantile([0.5, 0.25, 0.75])
    [(_, with_condition, _, missing)] = get_cells(page, "noise")
    assert with_condition == "{:.3g} ({:.3g} to {:.3g})".format(*quartiles)
    assert missing == "50 (25%)"
    large_count = (table.effusion == "Large").sum()
    assert get_cells(page, "Large")[0][0] == f"{large_count} ({large_count / 200:.0%})"


def test_report_names_candidate_that_the_table_lacks():
    page = report(train_pressure_card(3), make_noisy_table(200, seed=1).drop(columns="noise"))
    assert get_cells(page, "noise")[0][-1] == "not in this table"


def test_report_provenance_has_no_program_syntax():
    X = make_training_table()
    schema = {"columns": [{"name": "noise", "unit": "mg"}]}
    estimator = RegScore(2, monotone={"age": 1}, schema=schema).fit(X, X.pop("pressure"))
    provenance = re.search(r"<h2>Provenance.*?</table>", report(estimator.card_), re.DOTALL)[0]
    assert "monotone: age (rising)" in provenance
    assert not re.search(r"[{}\[\]]|&#34;", provenance)


@pytest.mark.parametrize("seed", [seed for seed in range(16) if seed % 4 < 2])
def test_report_card_of_any_form_has_its_auc(seed):
    """The cards have slopes, formulas, risk tables, bands, or no probability."""
    card, table = generate_card(seed), generate_table(seed, 120).assign(y=[0, 1] * 60)
    estimates = card.predict(table).estimate.dropna()
    sign = -1 if "<" in card.decision.comparator else 1
    expected = roc_auc_score(
        card.flag.evaluate_condition(table.y[estimates.index]), sign * estimates
    )
    assert get_cells(report(card, table, by=["kind"]), "AUC")[0][0] == f"{expected:.3f}"
