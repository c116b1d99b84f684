"""`barocard log`, and the commands that take its export."""

import json
import stat
from compression import zstd
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import pandas as pd
import pyrage
import pytest

from barocard import Registry, RegScore
from barocard_scoring.errors import BarocardError
from barocard_service.prediction_log.encryption import read_identities
from support.cards import (
    POSITIVE_RECORD,
    make_card,
    make_categorical_feature,
    make_level_term,
    make_numeric_feature,
    make_step_term,
    make_synthetic_clinic,
)
from support.prediction_log import LogFixture, invoke, name_outcomes, run_in_process, serve_at


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    """A log of 100 patients with two visits each, and of 20 records without an id or outcome."""
    log = LogFixture(tmp_path_factory.mktemp("clinic"))
    log.registry = Registry(log.directory / "registry")
    X, y = make_synthetic_clinic()
    log.registry.promote(log.registry.publish(RegScore(3).fit(X, y).card_, "clinic"))
    log.registry.publish(RegScore(4).fit(X, y).card_, "clinic")

    X, y = make_synthetic_clinic(220, seed=1)
    records = X[:200].assign(id=[index // 2 for index in range(200)]).to_dict("records")
    with run_in_process(log.registry, log) as service:
        service.post_outcomes("clinic", name_outcomes(service.predict("clinic", records), y[:200]))
        service.predict("clinic", X[200:].to_dict("records"))
    for suffix in ("csv", "parquet"):
        invoke("log", "export", "clinic", "--out", log.directory / f"t.{suffix}", *log.options)
    return log


def run_on_export(clinic, *arguments):
    result = invoke(*arguments, "--registry", clinic.registry.location, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def test_keygen_prints_public_key_of_private_file(tmp_path):
    public_key = invoke("log", "keygen", tmp_path / "key").stdout.strip()
    assert public_key == str(read_identities(tmp_path / "key")[0].to_public())
    assert stat.S_IMODE((tmp_path / "key").stat().st_mode) == 0o600


def test_keygen_keeps_existing_key(log):
    content = log.identity_path.read_bytes()
    with pytest.raises(BarocardError, match="already exists"):
        invoke("log", "keygen", log.identity_path)
    assert log.identity_path.read_bytes() == content


def test_segment_is_json_lines_in_zstandard_in_age(clinic):
    path = next(Path(clinic.location).rglob("*-served-*"))
    plaintext = pyrage.decrypt(path.read_bytes(), read_identities(clinic.identity_path))
    assert json.loads(zstd.decompress(plaintext).splitlines()[0])["model"] == "clinic"


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_export_has_features_and_target_under_their_names(clinic, suffix):
    table = getattr(pd, f"read_{suffix}")(clinic.directory / f"t.{suffix}")
    X, y = make_synthetic_clinic(220, seed=1)
    names = [name for name in table if not name.startswith("barocard_")]
    assert names == ["id", "age", "smoker", "effusion", "pressure"]
    assert table["age"].tolist() == X["age"].tolist()
    pd.testing.assert_series_equal(table["pressure"], y.where(y.index < 200))


def test_export_is_readable_by_owner_only(clinic):
    assert stat.S_IMODE((clinic.directory / "t.csv").stat().st_mode) == 0o600


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_train_like_groups_export_by_id(clinic, tmp_path, suffix):
    path = clinic.directory / f"t.{suffix}"
    card = run_on_export(clinic, "train", path, "--like=clinic", "--all-fields", "--out", tmp_path)
    assert card["provenance"]["group"] == "id"
    assert card["provenance"]["candidates"] == ["age", "smoker", "effusion"]


def test_refit_groups_export_by_id(clinic):
    card = run_on_export(clinic, "refit", "clinic", clinic.directory / "t.csv")
    assert card["provenance"]["group"] == "id"


def test_evaluate_by_takes_export(clinic):
    path = clinic.directory / "t.csv"
    result = run_on_export(clinic, "evaluate", "clinic", path, "--by", "barocard_version")
    assert result["groups"] == 100


def test_validate_takes_export(clinic):
    path = clinic.directory / "t.csv"
    result = run_on_export(clinic, "validate", "clinic", path, "--resamples=20", "--jobs=1")
    assert result["groups"] == 100


def test_promotion_check_groups_export_by_id(clinic):
    table = pd.read_parquet(clinic.directory / "t.parquet")[:18]
    with pytest.raises(BarocardError, match=r"at least 10 patients.*got 9"):
        clinic.registry.promote("clinic@2", table=table)


def test_export_with_wrong_key_writes_nothing(clinic, log):
    options = ["--log", clinic.location, "--identity", log.identity_path]
    with pytest.raises(BarocardError, match="key that the identity lacks"):
        invoke("log", "export", "clinic", "--out", log.directory / "t.csv", *options)
    assert not (log.directory / "t.csv").exists()


def test_export_selects_days_of_requests_with_later_outcomes(monkeypatch, registry, log, name):
    times = ["2026-03-01T23:59:59", "2026-03-02T00:00:00", "2026-03-03T23:59:59", "2026-03-04"]
    for time in times:
        serve_at(monkeypatch, registry, log, name, datetime.fromisoformat(time).replace(tzinfo=UTC))
    table = log.export(name, first_day=date(2026, 3, 2), last_day=date(2026, 3, 3))
    assert table["id"].str[:19].tolist() == times[1:3]
    assert table["mpap"].tolist() == [50, 50]


def test_export_csv_keeps_formula_id_as_text(registry, log, name):
    with run_in_process(registry, log) as service:
        service.predict(name, [POSITIVE_RECORD | {"id": "=1+1"}])
    invoke("log", "export", name, "--out", log.directory / "t.csv", *log.options)
    assert pd.read_csv(log.directory / "t.csv")["id"].tolist() == ["'=1+1"]


def test_export_formula_level_needs_parquet(registry, log):
    feature = make_categorical_feature("protein", "trace", "++", unknown_codes=["-9"])
    card = make_card([feature], [make_level_term("protein", {"trace": 0, "++": 1})])
    registry.promote(registry.publish(card, "urine"))
    with run_in_process(registry, log) as service:
        service.predict("urine", [{"protein": cell} for cell in ("++", " TRACE", -9)])
    assert log.export("urine")["protein"].fillna("").tolist() == ["++", "trace", ""]
    with pytest.raises(BarocardError, match="parquet"):
        invoke("log", "export", "urine", "--out", log.directory / "t.csv", *log.options)


def test_export_never_mixes_units(registry, log):
    for unit in ("kg", "lb"):
        card = make_card([make_numeric_feature("w", unit=unit)], [make_step_term("w", [9], [0, 1])])
        registry.promote(registry.publish(card, "weight"), force=True, reason="test")
        with run_in_process(registry, log) as service:
            service.predict("weight", [{"w": 70, "id": unit}])
    assert log.export("weight", version=2)["id"].tolist() == ["lb"]
    with pytest.raises(BarocardError, match="unit of w differs"):
        log.export("weight")


def test_replay_prints_points_and_agrees(monkeypatch, registry, log, name):
    request_id = serve_at(monkeypatch, registry, log, name, datetime.now(UTC))
    output = invoke("log", "replay", request_id, "--registry", registry.location, *log.options)
    assert "59.31  estimate" in output.stdout
    assert "every prediction agrees" in output.stdout


def test_replay_changed_scoring_exits_with_1(monkeypatch, registry, log, name, mpap):
    request_id = serve_at(monkeypatch, registry, log, name, datetime.now(UTC))
    compute = type(mpap).compute_outputs
    monkeypatch.setattr(
        type(mpap), "compute_outputs", lambda card, values, *rest: compute(card, values / 2, *rest)
    )
    output = invoke("log", "replay", request_id, "--registry", registry.location, *log.options)
    assert output.exit_code == 1


def test_replay_rejects_other_model_under_same_number(monkeypatch, registry, log, name, stored):
    request_id = serve_at(monkeypatch, registry, log, name, datetime.now(UTC))
    other_registry = Registry(log.directory / "other")
    other_registry.publish(stored.load("ics"), name)
    with pytest.raises(BarocardError, match="not the model that served"):
        invoke("log", "replay", request_id, "--registry", other_registry.location, *log.options)


def test_delete_removes_old_requests_with_their_outcomes(monkeypatch, registry, log, name):
    cutoff = datetime.now(UTC) - timedelta(days=30)
    serve_at(monkeypatch, registry, log, name, cutoff - timedelta(minutes=10))
    kept_id = serve_at(monkeypatch, registry, log, name, cutoff + timedelta(minutes=10))
    invoke("log", "delete", "--older-than", 30, "--log", log.location)
    assert log.export(name)["barocard_request_id"].tolist() == [kept_id]
    assert len(list(Path(log.location).rglob("*.age"))) == 2


@pytest.mark.parametrize("stdin", ["", "no\n"])
def test_delete_everything_needs_confirmation(monkeypatch, registry, log, name, stdin):
    serve_at(monkeypatch, registry, log, name, datetime.now(UTC))
    arguments = ["log", "delete", "--older-than", 0, "--log", log.location]
    with pytest.raises(BarocardError, match="--yes"):
        invoke(*arguments, input=stdin)
    assert len(log.export(name)) == 1

    invoke(*arguments, "--yes")
    assert log.list_segments() == []


def test_export_of_reused_version_number_needs_checksum(registry, log, mpap, tmp_path):
    restored = Registry(tmp_path / "restored")
    for baseline, writer in [(10, registry), (20, restored)]:
        version = writer.promote(
            writer.publish(mpap.model_copy(update={"baseline": baseline}), "m")
        )
        with run_in_process(writer, log) as service:
            service.predict("m", [POSITIVE_RECORD | {"id": str(baseline)}])

    with pytest.raises(BarocardError, match=f"different models.*{version.checksum[:12]}"):
        log.export("m", version=1)
    assert log.export("m", version=1, checksum=version.checksum[:12])["id"].tolist() == ["20"]
    assert "different models" in log.run("export", "m", "--out", tmp_path / "t.csv").stderr
