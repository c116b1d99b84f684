"""An outcome becomes the label of its own prediction only, and counts once for its version."""

import numpy as np
import pytest

from barocard_service.monitoring import outcomes as outcome_metrics
from support.cards import POSITIVE_RECORD, make_card, make_numeric_feature, make_step_term
from support.prediction_log import identify_outcomes, name_outcomes, run_in_process
from support.server import sum_metric

pytestmark = pytest.mark.slow

OTHER_RECORD = POSITIVE_RECORD | {"vmi": 0.2}


def omit_index(outcome):
    return {field: cell for field, cell in outcome.items() if field != "index"}


def export_labels(log, name):
    return log.export(name)["mpap"].replace(np.nan, None).tolist()


def test_prediction_ids_are_distinct_and_label_their_records(registry, name, log):
    with run_in_process(registry, log) as service:
        responses = service.predict_concurrently(name, [[POSITIVE_RECORD] * 3] * 2)
        outcomes = identify_outcomes(responses[0], [41, 42, 43])
        outcomes += identify_outcomes(responses[1], [44, 45, 46])
        assert service.post_outcomes(name, outcomes[::-1]).json()["accepted"] == 6
    table = log.export(name)
    expected = {outcome["prediction_id"]: outcome["measured"] for outcome in outcomes}
    assert dict(zip(table["barocard_prediction_id"], table["mpap"], strict=True)) == expected


def test_outcome_with_prediction_id_and_no_estimate_is_a_label(registry, name, log):
    with run_in_process(registry, log) as service:
        _, second = service.predict(name, [POSITIVE_RECORD] * 2).json()["predictions"]
        service.post_outcomes(name, [{"prediction_id": second["prediction_id"], "measured": 44}])
    assert export_labels(log, name) == [None, 44]


@pytest.mark.parametrize(
    ("second_record", "sender", "expected"),
    [
        (OTHER_RECORD, 1, [None, None]),
        (POSITIVE_RECORD, 1, [None, None]),
        (OTHER_RECORD, 0, [44, None]),
    ],
)
def test_outcome_without_index_is_a_label_only_if_it_singles_out_first_record(
    registry, name, log, second_record, sender, expected
):
    with run_in_process(registry, log) as service:
        outcomes = name_outcomes(service.predict(name, [POSITIVE_RECORD, second_record]), [44, 44])
        service.post_outcomes(name, [omit_index(outcomes[sender])]).raise_for_status()
    assert export_labels(log, name) == expected
    assert len(log.unmatched_outcomes) == (expected[0] is None)


def test_outcome_without_index_and_estimate_is_no_label_of_unknown_estimate(registry, name, log):
    with run_in_process(registry, log) as service:
        response = service.predict(name, [POSITIVE_RECORD | {"vmi": None}, POSITIVE_RECORD])
        outcome = {"request_id": response.headers["x-request-id"], "measured": 44}
        service.post_outcomes(name, [outcome]).raise_for_status()
    assert export_labels(log, name) == [None, None]
    assert len(log.unmatched_outcomes) == 1


@pytest.mark.parametrize(
    ("estimate", "is_label"),
    [(40, True), (39.9, True), (float(np.float32(39.94)), True), (39.8, False), (39.95, False)],
)
def test_outcome_matches_estimate_to_stated_precision(registry, name, log, estimate, is_label):
    record = dict(zip(POSITIVE_RECORD, [5, 0.47, 35.1, 722, 169], strict=True))
    with run_in_process(registry, log) as service:
        (outcome,) = name_outcomes(service.predict(name, [record]), [44])
        assert outcome["estimate"] == 39.94
        service.post_outcomes(name, [outcome | {"estimate": estimate}]).raise_for_status()
    assert export_labels(log, name) == [44 if is_label else None]


def test_mismatched_outcome_is_listed_until_withdrawn_and_replaces_no_label(registry, name, log):
    with run_in_process(registry, log) as service:
        response = service.predict(name, [POSITIVE_RECORD, OTHER_RECORD])
        first, second = name_outcomes(response, [44, 73.173])
        service.post_outcomes(name, [first]).raise_for_status()
        service.post_outcomes(name, [omit_index(second), second | {"index": 9}]).raise_for_status()

        messages = log.run("export", name, "--out", log.directory / "t.csv").stderr
        assert f"{first['request_id']}, index 0, has no index" in messages
        assert f"{first['request_id']}, index 9, names no prediction" in messages
        assert "73.173" not in messages

        withdrawals = [second | {"index": index, "withdrawn": True} for index in (0, 9)]
        service.post_outcomes(name, withdrawals).raise_for_status()
    assert export_labels(log, name) == [44, None]
    assert log.unmatched_outcomes == []


def test_withdrawn_outcome_is_no_label_until_it_is_sent_again(registry, name, log):
    with run_in_process(registry, log) as service:
        outcomes = identify_outcomes(service.predict(name, [POSITIVE_RECORD] * 2), [44, 45])
        service.post_outcomes(name, outcomes)
        withdrawal = {"prediction_id": outcomes[0]["prediction_id"], "withdrawn": True}
        service.post_outcomes(name, [withdrawal]).raise_for_status()
        assert export_labels(log, name) == [None, 45]

        service.post_outcomes(name, [withdrawal, outcomes[0] | {"measured": 46}])
    assert export_labels(log, name) == [46, 45]


@pytest.mark.parametrize("is_log_on", [True, False])
@pytest.mark.parametrize(
    ("make_outcomes", "suffix"),
    [(identify_outcomes, ""), (name_outcomes, ""), (name_outcomes, "@1")],
)
def test_outcomes_of_retired_version_count_for_it(
    registry, name, mpap, log, monkeypatch, make_outcomes, suffix, is_log_on
):
    log = log if is_log_on else None
    monkeypatch.setattr(outcome_metrics, "SCRAPE_DELAY_SECONDS", 0)
    with run_in_process(registry, log) as service:
        outcomes = make_outcomes(service.predict(name, [POSITIVE_RECORD] * 20), [50] * 20)
    registry.promote(registry.publish(mpap.model_copy(update={"baseline": -100}), name))
    registry.retire(f"{name}@1", reason="replaced")

    with run_in_process(registry, log) as service:
        assert service.post_outcomes(name + suffix, outcomes).json()["version"] == 1
        error = sum_metric(service, "outcome_error_total", model=name, version="1")
        assert error == pytest.approx(20 * 9.31)
        assert sum_metric(service, "outcomes_total", model=name, version="2") == 0
        assert service.predict(f"{name}@1", [POSITIVE_RECORD]).status_code == 410


def test_outcomes_of_two_versions_share_a_request(registry, name, mpap):
    registry.promote(registry.publish(mpap.model_copy(update={"baseline": 0}), name), "candidate")
    with run_in_process(registry) as service:
        outcomes = identify_outcomes(service.predict(name, [POSITIVE_RECORD] * 20), [50] * 20)
        outcomes += identify_outcomes(service.predict(f"{name}@2", [OTHER_RECORD] * 25), [50] * 25)
        rejection = service.post_outcomes(name, [*outcomes, outcomes[-1] | {"measured": "high"}])
        assert [error["index"] for error in rejection.json()["errors"]] == [45]

        service.post_outcomes(name, outcomes).raise_for_status()
        counts = [sum_metric(service, "outcomes_total", model=name, version=v) for v in "12"]
    assert counts == [20, 25]


def test_corrected_outcome_counts_once_and_replaces_first(registry, name, log):
    with run_in_process(registry, log) as first, run_in_process(registry, log) as second:
        response = first.predict(name, [POSITIVE_RECORD] * 20)
        first.post_outcomes(name, name_outcomes(response, [50] * 20))
        corrected = second.post_outcomes(name, name_outcomes(response, [40] * 20))
        assert corrected.json()["accepted"] == 20
        assert sum_metric(first, "outcomes_total", model=name) == 20
    assert log.export(name)["mpap"].tolist() == [40] * 20


def test_outcome_of_two_classes_is_exported_by_name(registry, log):
    fields = {"link": "logistic", "target": {"name": "died", "classes": ["no", "yes"]}}
    fields["flag"] = {"name": "death", "comparator": ">", "threshold": 0.5, "cutoff": 1}
    card = make_card([make_numeric_feature("age")], [make_step_term("age", [60], [0, 2])], **fields)
    registry.promote(registry.publish(card, "risk"))
    with run_in_process(registry, log) as service:
        response = service.predict("risk", [{"age": 70}, {"age": 30}])
        service.post_outcomes("risk", name_outcomes(response, ["Yes", "no"])).raise_for_status()
    assert log.export("risk")["died"].tolist() == ["yes", "no"]


def test_outcome_repeated_in_one_request_counts_once(registry, name, log):
    with run_in_process(registry, log) as service:
        outcomes = name_outcomes(service.predict(name, [POSITIVE_RECORD] * 20), [50] * 20)
        unnamed = {"estimate": 59.31, "measured": 50}
        service.post_outcomes(name, [*outcomes, outcomes[0] | {"measured": 45}, unnamed])
        assert sum_metric(service, "outcomes_total", model=name) == 21
    assert log.export(name)["mpap"].tolist() == [45] + [50] * 19


def test_outcome_with_null_estimate_is_exported_and_not_counted(registry, name, log):
    records = [POSITIVE_RECORD | {"vmi": None}] + [POSITIVE_RECORD] * 20
    with run_in_process(registry, log) as service:
        outcomes = name_outcomes(service.predict(name, records), [45] + [50] * 20)
        assert outcomes[0]["estimate"] is None
        service.post_outcomes(name, outcomes).raise_for_status()
        assert sum_metric(service, "outcomes_total", model=name) == 20
    assert log.export(name)["mpap"].tolist() == [45] + [50] * 20


def test_outcome_with_null_estimate_without_log_gets_422(registry, name):
    with run_in_process(registry) as service:
        outcomes = name_outcomes(service.predict(name, [POSITIVE_RECORD | {"vmi": None}]), [45])
        response = service.post_outcomes(name, outcomes)
    assert response.json()["errors"][0]["cause"] == "estimate must be known"


def test_outcome_with_interval_counts_widening(registry, cases_directory):
    registry.promote(registry.publish(cases_directory / "five_input_card", "widened"))
    record = {"weight": 80, "heart_rate": 88, "rvedv": 210, "rvesv": 130, "rvef": 38}
    with run_in_process(registry) as service:
        (prediction,) = service.predict("widened", [record]).json()["predictions"]
        outcome = {"estimate": prediction["estimate"], "measured": prediction["interval"][1]}
        outcomes = [outcome | {"interval": prediction["interval"]}] * 15 + [outcome] * 5
        service.post_outcomes("widened", outcomes).raise_for_status()
        assert sum_metric(service, "outcome_intervals_total", model="widened", covered="true") == 15


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"request_id": "../73173173"}, "request_id"),
        ({"request_id": 73173173}, "request_id"),
        ({"request_id": "000073173173-ffffffff-1"}, "request_id"),
        ({"index": -73173173}, "index"),
        ({"index": True}, "index"),
        ({"prediction_id": "73173173"}, "prediction_id"),
        ({"prediction_id": "000073173173-00000001-1-1-00000000-0"}, "prediction_id"),
        ({"request_id": "000073173173-00000001-1-1-00000000"}, "request_id"),
        ({"request_id": "000073173173-00000001-1-9-00000000"}, "request_id"),
        ({"withdrawn": "73173173"}, "withdrawn"),
        ({"withdrawn": True, "request_id": None}, "withdrawn"),
        ({"estimate": None, "request_id": None}, "estimate"),
        ({"estimate": None, "measured": None}, "measured"),
        ({"interval": [73173173]}, "interval"),
        ({"interval": [73173173, 1]}, "interval"),
        ({"interval": [1, 73173173 * 10**400]}, "interval"),
        ({"index": 0, "estimate": 14.81}, "index"),
    ],
)
def test_outcome_with_invalid_name_gets_422(registry, name, log, fields, field):
    with run_in_process(registry, log) as service:
        (outcome,) = name_outcomes(service.predict(name, [POSITIVE_RECORD]), [50])
        response = service.post_outcomes(name, [outcome, outcome | fields])
    assert response.json()["errors"][0]["field"] == field
    assert "73173173" not in response.text
    assert log.export(name)["mpap"].isna().all()
