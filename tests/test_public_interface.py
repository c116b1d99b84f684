"""The released names of the command line and the Python API, which users' programs depend on.

Each is a literal here, so that renaming one in the source fails a test. Additions are allowed.
"""

import inspect
import json
from annotationlib import Format
from importlib import import_module

import pytest
import typer
from typer.testing import CliRunner

import barocard
from barocard.cli import app
from support.cards import make_synthetic_clinic

TABLE_OPTIONS = "--encoding --decimal"
GROUP_OPTIONS = "--group --no-group"
COMMAND_OPTIONS = {
    "train": "--out --target --method --like --all-fields --flag --sensitivity --cutoff "
    "--ignore --schema --rules --bins --solver --time-limit --l2 --loss --require --rising "
    "--falling --step --alternatives --positive --max-points --max-order --gamma --n-bins --image "
    "--size --form --epochs --pretrain --no-pretrain --weights --field-of-view --review --seed "
    "--no-slopes --cuts --time --horizon --censored "
    f"--overwrite --registry --json {GROUP_OPTIONS} {TABLE_OPTIONS}",
    "refit": "--out --target --update --flag --sensitivity --cutoff --step --schema --seed "
    f"--overwrite --registry --json {GROUP_OPTIONS} {TABLE_OPTIONS}",
    "predict": f"--out --registry {TABLE_OPTIONS}",
    "show": "--format --registry --json",
    "evaluate": f"--target --by --against --seed --registry --json {GROUP_OPTIONS} {TABLE_OPTIONS}",
    "validate": "--site --against --target --by --ignore --schema --resamples --jobs --seed "
    f"--registry --json {GROUP_OPTIONS} {TABLE_OPTIONS}",
    "compare": "--target --method --rules --flag --ignore --schema --folds --seed --json "
    f"{GROUP_OPTIONS} {TABLE_OPTIONS}",
    "report": "--out --table --validate --site --against --target --by --ignore --schema "
    f"--resamples --jobs --registry {GROUP_OPTIONS} {TABLE_OPTIONS}",
    "publish": "--reason --registry --json",
    "promote": f"--alias --table --group --force --reason --registry --json {TABLE_OPTIONS}",
    "rollback": "--alias --reason --registry --json",
    "unalias": "--reason --registry --json",
    "retire": "--reason --registry --json",
    "recover": "--reason --registry --json",
    "list": "--registry --json",
    "history": "--registry --json",
    "diff": f"--table --registry --json {TABLE_OPTIONS}",
    "serve": "--host --port --workers --registry",
    "export": "--format --out --dialect --table --registry",
    "example": "--patients --seed --overwrite",
    "log keygen": "",
    "log export": "--identity --out --from --to --log --id --checksum --allow-gaps",
    "log erase": "--id --identity --yes --log",
    "log replay": "--identity --log --registry --json",
    "log delete": "--older-than --yes --log",
}

JSON_KEYS = {
    "publish card other": "model version",
    "promote m@1 --alias candidate": "model version alias",
    "rollback m": "model version alias",
    "unalias m production": "model version alias",
    "retire m@1 --reason obsolete": "model version",
    "recover m --reason restored": "model aliases",
    "list m": "model version published files checksum aliases retired",
    "history m": "format action version time by reason files alias overrode",
    "diff m@1 m@2 --table clinic.csv": "old new points changes breaks patients "
    "patients.rows patients.flip patients.moves patients.mean_change",
    "show card": "format kind target flag interval provenance features baseline terms",
    "compare clinic.csv --target pressure --rules 2 --folds 2": "measure means folds tests notes",
    "evaluate card clinic.csv": "model synthetic groups subgroups rows.used rows.refused "
    "figures figures.mae.value figures.mae.low figures.mae.high figures.mae.trivial kind",
    "validate card clinic.csv --resamples 20 --jobs 1": "figures.mae.value "
    "stability.features sample_size",
}

FLAG_PARAMETERS = "flag sensitivity cutoff schema random_state"
PARAMETERS = {
    "RegScore": "n_rules solver time_limit bins l2 loss require exclude monotone step "
    f"alternatives {FLAG_PARAMETERS}",
    "RiskScore": "n_rules max_points l2 require exclude monotone alternatives positive "
    f"{FLAG_PARAMETERS}",
    "IntervalCodedScore": "max_order n_rules require exclude monotone gamma n_bins positive "
    f"{FLAG_PARAMETERS}",
    "RegScore.fit": "X y groups",
    "RiskScore.fit": "X y groups",
    "IntervalCodedScore.fit": "X y groups",
    "TIPClassifier.fit": "X y groups",
    "TIPRegressor.fit": "X y groups",
    "TIPRegressor": "head image form size n_rules bins pretrain epochs weights field_of_view "
    f"checkpoints review {FLAG_PARAMETERS}",
    "compare": "X y groups method rules flag schema folds seed",
    "differ": "old new table",
    "evaluate": "model table target group by against seed",
    "validate": "model table target group site by ignore schema resamples n_jobs seed",
    "load": "model registry",
    "refit": "card table target group update flag sensitivity cutoff step schema seed",
    "report": "model table target group by against validation",
    "Registry": "location",
    "Registry.publish": "model name reason",
    "Registry.promote": "reference alias table group reason force",
    "Registry.rollback": "name alias reason",
    "Registry.unalias": "name alias reason",
    "Registry.retire": "reference reason",
    "Registry.recover": "name reason",
    "Registry.find_lost_events": "name",
    "Registry.diff": "old new table",
    "Registry.load": "reference",
    "Registry.names": "",
    "Registry.history": "name",
    "Card.predict": "table",
    "Card.save": "schema overwrite",
    "Card.to_json": "",
    "Card.to_html": "",
    "Card.to_markdown": "",
}

EXPORTS = {
    "barocard": "BarocardError Card IntervalCodedScore RegScore Registry RiskScore Schema "
    "TIPRegressor TrainingWarning compare differ evaluate load refit report validate "
    "OrdinalScore SurvivalScore TIPClassifier export read_table train",
    "barocard.plots": "agreement bland_altman calibration error_by_rules mean_weights roc "
    "subgroups training_curves decision_curve estimate_calibration feature_selection "
    "prediction_stability sites incidence nomogram",
}

PREDICTION_COLUMNS = "estimate low high range_low range_high flag probability warnings error"


def list_key_paths(value):
    """List the dotted path of every key in a JSON value. A list's items add no segment."""
    if isinstance(value, list):
        return [path for item in value for path in list_key_paths(item)]
    if not isinstance(value, dict):
        return []
    nested = [f"{key}.{path}" for key, item in value.items() for path in list_key_paths(item)]
    return [*value, *nested]


def find_missing_attributes(instance, names):
    return [name for name in names.split() if not hasattr(instance, name)]


@pytest.fixture(scope="module")
def clinic():
    return make_synthetic_clinic(200)


@pytest.fixture(scope="module")
def estimator(clinic):
    return barocard.RegScore(2, flag=">120").fit(*clinic)


@pytest.fixture
def workspace(tmp_path, monkeypatch, clinic, estimator):
    """A working directory with a table, a card, and a registry that has two versions of it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BAROCARD_REGISTRY", "registry")
    X, y = clinic
    X.assign(pressure=y).to_csv("clinic.csv", index=False)
    card = estimator.card_
    card.save("card")

    registry = barocard.Registry()
    for model in (card, card.model_copy(update={"notice": "A second version."})):
        registry.promote(registry.publish(model, "m"))


@pytest.mark.parametrize("command", COMMAND_OPTIONS)
def test_command_has_released_options(command):
    node = typer.main.get_command(app)
    for name in command.split():
        node = node.commands[name]
    parameters = node.params
    options = {name for option in parameters for name in (*option.opts, *option.secondary_opts)}

    assert options >= set(COMMAND_OPTIONS[command].split())


@pytest.mark.usefixtures("workspace")
@pytest.mark.parametrize("command", JSON_KEYS)
def test_json_output_has_released_keys(command):
    result = CliRunner().invoke(app, [*command.split(), "--json"], catch_exceptions=False)

    assert set(list_key_paths(json.loads(result.stdout))) >= set(JSON_KEYS[command].split())


@pytest.mark.parametrize("module_name", EXPORTS)
def test_module_exports_released_names(module_name):
    module = import_module(module_name)

    assert set(module.__all__) >= set(EXPORTS[module_name].split())
    assert not find_missing_attributes(module, " ".join(module.__all__))


@pytest.mark.parametrize("path", PARAMETERS)
def test_callable_has_released_parameters(path):
    function = barocard
    for name in path.split("."):
        function = getattr(function, name)
    signature = inspect.signature(function, annotation_format=Format.STRING)

    assert set(signature.parameters) >= set(PARAMETERS[path].split())


def test_regscore_has_released_attributes(estimator):
    names = "card_ model_ pool_ gap_ schema_ suggested_rules_"

    assert not find_missing_attributes(estimator, names)


def test_risk_score_has_released_attributes(clinic):
    X, y = clinic
    estimator = barocard.RiskScore(2).fit(X, y > 115)

    assert not find_missing_attributes(estimator, "card_ model_ pool_ schema_ predict_proba")


def test_predictions_have_released_columns(clinic, estimator):
    X, _ = clinic

    assert set(estimator.card_.predict(X)) >= set(PREDICTION_COLUMNS.split())


def test_interval_coded_score_has_released_attributes(clinic):
    X, y = clinic
    estimator = barocard.IntervalCodedScore(max_order=1).fit(X[["age"]], y > 115)

    assert not find_missing_attributes(estimator, "card_ model_ effects_ schema_")


def test_card_rules_have_released_attributes(estimator):
    assert not find_missing_attributes(estimator.card_.rules[0], "rule points")


def test_evaluation_has_released_attributes(clinic, estimator):
    X, y = clinic
    evaluation = barocard.evaluate(estimator.card_, X.assign(pressure=y))

    assert not find_missing_attributes(evaluation, "figures kind subgroup_counts")


def test_validation_has_released_attributes(clinic, estimator):
    X, y = clinic
    table = X.assign(pressure=y, hospital=[*"abcd"] * (len(y) // 4))
    validation = barocard.validate(estimator.card_, table, site="hospital", resamples=20, n_jobs=1)

    names = "nested figures stability sites heterogeneity shifted_sites sample_size"
    assert not find_missing_attributes(validation, names)
    assert not find_missing_attributes(
        validation.stability, "features predictions unstable_features"
    )


def test_comparison_has_released_attributes(clinic):
    comparison = barocard.compare(*clinic, rules=[2], folds=2)

    assert not find_missing_attributes(comparison, "means folds tests")


@pytest.mark.usefixtures("workspace")
def test_history_has_released_attributes():
    assert not find_missing_attributes(barocard.Registry().history("m"), "events")
