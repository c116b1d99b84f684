"""The shadow version's metrics and exported predictions, and its isolation from production."""

import hashlib
import json
from itertools import count
from math import inf

import numpy as np
import pytest

from barocard_service.pipeline import shadow
from barocard_service.prediction_log.replay import replay_request
from support.cards import POSITIVE_RECORD, make_card, make_numeric_feature, make_step_term
from support.prediction_log import run_in_process
from support.server import sum_metric
from support.stored import CINE, RECORDS

pytestmark = pytest.mark.slow


@pytest.fixture
def shadow_card(registry, name, mpap):
    """It estimates 20, or 70 from the age of 60. Production does not read the age."""
    fields = mpap.model_dump(mode="json", include={"target", "flag"})
    features, terms = [make_numeric_feature("age")], [make_step_term("age", [60], [0, 50])]
    card = make_card(features, terms, 20, **fields)
    registry.promote(registry.publish(card, name), "shadow", force=True, reason="test")
    return card


def make_records(*ages):
    return [POSITIVE_RECORD | {"age": age} for age in ages]


def count_copies(service, name, result):
    service.run_background_tasks()
    return sum_metric(service, "shadow_copies_total", model=name, result=result)


def test_shadow_metrics_match_differences(registry, name, shadow_card):
    with run_in_process(registry) as service:
        service.predict(name, make_records(*[30] * 15, *[80] * 5))
        service.run_background_tasks()
        lower = sum_metric(service, "shadow_difference_total", model=name, direction="lower")
        higher = sum_metric(service, "shadow_difference_total", model=name, direction="higher")
        cleared = sum_metric(
            service, "shadow_flags_total", model=name, flag="true", shadow_flag="false"
        )
    assert lower == pytest.approx(15 * (59.31 - 20))
    assert higher == pytest.approx(5 * (70 - 59.31))
    assert cleared == 15


def test_shadow_metrics_withhold_unfinished_block(registry, name, shadow_card):
    with run_in_process(registry) as service:
        service.predict(name, make_records(*[30] * 19))
        assert count_copies(service, name, "scored") == 19
        assert sum_metric(service, "shadow_difference_total", model=name) == 0


def test_export_joins_shadow_across_steps_and_rejections(registry, name, log, shadow_card):
    ages = np.random.default_rng(0).choice(np.array([30, 80, "old"], object), 2500).tolist()
    with run_in_process(registry, log) as service:
        service.predict(name, make_records(*ages)).raise_for_status()
        service.predict(name, [POSITIVE_RECORD]).raise_for_status()
        assert count_copies(service, name, "rejected") == ages.count("old") + 1
    expected = [{30: 20, 80: 70, "old": np.nan}[age] for age in [*ages, "old"]]
    np.testing.assert_array_equal(log.export(name)["barocard_shadow_estimate"], expected)


@pytest.mark.parametrize(("suffix", "query"), [("", "?monitor=false"), ("@shadow", "")])
def test_shadow_skips_trials_and_other_versions(registry, name, shadow_card, suffix, query):
    with run_in_process(registry) as service:
        service.predict(name + suffix, make_records(30), query).raise_for_status()
        assert count_copies(service, name, "scored") == 0


@pytest.mark.parametrize(("old", "new"), [('"mm²"', '"cm²"'), ('"mmHg"', '"kPa"')])
def test_shadow_with_another_unit_rejects_copies(registry, name, mpap, old, new):
    card = type(mpap).from_json(mpap.to_json().replace(old, new).encode(), "the card")
    registry.promote(registry.publish(card, name), "shadow")
    with run_in_process(registry) as service:
        service.predict(name, [POSITIVE_RECORD]).raise_for_status()
        assert count_copies(service, name, "rejected") == 1


def test_shadow_failure_is_logged_without_values(registry, name, shadow_card, monkeypatch, caplog):
    def fail(*arguments):
        raise ValueError("73173173")

    with run_in_process(registry) as service:
        monkeypatch.setattr(shadow, "parse_columns", fail)
        assert service.predict(name, make_records(30)).status_code == 200
        assert count_copies(service, name, "dropped") == 1
    assert "73173173" not in caplog.text


def test_shadow_drops_copies_while_event_loop_lags(registry, name, shadow_card, monkeypatch):
    clock = count(step=2 * shadow.MAX_LOOP_LAG_SECONDS)
    monkeypatch.setattr(shadow, "monotonic", lambda: next(clock))
    monkeypatch.setattr(shadow, "MAX_WAIT_SECONDS", inf)
    with run_in_process(registry) as service:
        service.predict(name, make_records(30))
        assert count_copies(service, name, "dropped") == 1


def test_export_keeps_fields_that_only_shadow_reads(registry, name, log, shadow_card):
    with run_in_process(registry, log) as service:
        service.predict(name, [*make_records(30, 80, "old"), POSITIVE_RECORD])
    table = log.export(name)
    np.testing.assert_array_equal(table["age"], [30, 80, np.nan, np.nan])
    estimates = shadow_card.predict(table[:2])["estimate"]
    assert estimates.tolist() == table["barocard_shadow_estimate"][:2].tolist() == [20, 70]


def test_shadow_drops_copies_beyond_queue_limit(registry, name, shadow_card, monkeypatch):
    monkeypatch.setattr(shadow, "SHADOW_QUEUE_BYTES", 10_000)
    with run_in_process(registry) as service:
        assert service.predict(name, make_records(*[30] * 100)).status_code == 200
        assert count_copies(service, name, "dropped") == 100


def test_image_request_is_logged_without_pixels_and_shadowed(registry, stored, log, monkeypatch):
    for variable, value in log.variables.items():
        monkeypatch.setenv(variable, value)  # for the decoder process
    registry.promote(registry.publish(stored.load("plr"), "cine"))
    registry.promote(registry.publish(stored.load("prs"), "cine"), "shadow", force=True, reason="t")
    upload = {"data": {"record": json.dumps(RECORDS[0])}, "files": {"image": CINE}}

    with run_in_process(registry, log, decoders=1) as service:
        expected = service.post("/v1/models/cine@shadow/predict", **upload).json()["predictions"][0]
        response = service.post("/v1/models/cine/predict?detail=true", **upload)

    (prediction,) = response.json()["predictions"]
    del prediction["preview"], prediction["contribution_map"]
    (logged,) = replay_request(log.reader, registry, response.headers["x-request-id"])["records"]
    assert logged["prediction"] == prediction
    assert logged["image_sha256"] == hashlib.sha256(CINE).hexdigest()
    assert logged["shadow"]["estimate"] == expected["estimate"]

    log.run("erase", "--id", f"{response.headers['x-request-id']}/0", "--yes")
    assert log.decrypt_all().count(logged["image_sha256"]) == 1  # the request to the shadow itself
