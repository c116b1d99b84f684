import numpy as np
import pandas as pd
import pytest

from barocard import BarocardError, RegScore
from barocard_training.evaluation.promotion import find_performance_regressions
from support.cards import (
    make_card,
    make_categorical_feature,
    make_format_3_card,
    make_synthetic_clinic,
)
from support.registry import AGE, FLAG, make_age_card

pytestmark = pytest.mark.slow

# The expected message, and the arguments of make_age_card that cause it.
BREAKING_CHANGES = {
    "requires a new field, weight": {"age": AGE | {"name": "weight"}},
    "unit of age is months, not years": {"age": AGE | {"unit": "months"}},
    "rejects values that clients send": {"age": AGE | {"limits": [40, 120]}},
    "no longer reads -999 as unknown": {"age": AGE | {"unknown_codes": []}},
    "no longer accepts 'm'": {"sex": make_categorical_feature("sex", "f", "x")},
    "target is z, not y": {"target": {"name": "z"}},
    "unit is kPa, not none": {"target": {"name": "y", "unit": "kPa"}},
    "flag is y > 6, not y > 5": {"flag": FLAG | {"threshold": 6}},
    "flag is none": {"flag": None},
    "synthetic": {"provenance": {"synthetic": True}},
}


def promote_model(registry, model, *arguments, **options):
    return registry.promote(registry.publish(model, "m"), *arguments, **options)


@pytest.fixture(params=BREAKING_CHANGES)
def breaking_change(request, registry):
    """Make an incompatible version 2 the candidate, and return the check that it fails."""
    promote_model(registry, make_age_card())
    promote_model(registry, make_age_card(**BREAKING_CHANGES[request.param]), "candidate")
    return request.param


@pytest.fixture
def validation_table(registry):
    """Put a three-rule card in production, and return a table that it was not trained on."""
    promote_model(registry, RegScore(3).fit(*make_synthetic_clinic()).card_)
    return pd.concat(make_synthetic_clinic(seed=1), axis=1)


def test_promote_breaking_change_is_rejected(registry, breaking_change):
    with pytest.raises(BarocardError, match=breaking_change):
        registry.promote("m@candidate")

    assert registry.resolve("m").number == 1


def test_promote_forced_records_reason_and_failed_checks(registry, breaking_change):
    registry.promote("m@2", force=True, reason="clients were migrated")

    event = registry.history("m").events[-1]
    assert event.reason == "clients were migrated"
    assert breaking_change in " ".join(event.overrode)


@pytest.mark.usefixtures("breaking_change")
def test_rollback_after_forced_promotion_skips_checks(registry):
    registry.promote("m@2", force=True, reason="clients were migrated")

    assert registry.rollback("m").number == 1


def test_promote_forced_without_reason_is_rejected(registry):
    promote_model(registry, make_age_card())

    with pytest.raises(BarocardError, match="needs a reason"):
        promote_model(registry, make_age_card(flag=None), force=True, reason=" ")
    assert registry.resolve("m").number == 1


def test_promote_more_levels_and_new_cutoff_is_accepted(registry):
    promote_model(registry, make_age_card())
    sex = make_categorical_feature("sex", "F", "M", "x")

    promote_model(registry, make_age_card(sex=sex, flag=FLAG | {"cutoff": 3}))

    assert registry.resolve("m").number == 2


def test_promote_fewer_fields_is_accepted(registry):
    promote_model(registry, make_age_card())

    promote_model(registry, make_card([], [], flag=FLAG))

    assert registry.resolve("m").number == 2


def test_promote_without_seen_range_compares_limits(registry, mpap):
    promote_model(registry, mpap)
    features = [
        feature.model_copy(update={"limits": (40, 100)}) if feature.name == "rvef" else feature
        for feature in mpap.features
    ]

    with pytest.raises(BarocardError, match="rvef must be a number, 40 to 100"):
        promote_model(registry, mpap.model_copy(update={"features": features}))


def test_promote_image_model_over_card_is_rejected(stored):
    version = stored.publish(stored.load("plr"), "regscore")

    with pytest.raises(BarocardError, match="its image is a cine, not none"):
        stored.promote(version)


def test_promote_worse_version_with_table_is_rejected(registry, validation_table):
    card = RegScore(2).fit(*make_synthetic_clinic()).card_

    with pytest.raises(BarocardError, match=r"mean absolute error on the table is .* \(p = "):
        promote_model(registry, card, table=validation_table)


def test_promote_equal_version_with_table_is_accepted(registry, validation_table):
    card = RegScore(3, random_state=1).fit(*make_synthetic_clinic()).card_

    promote_model(registry, card, table=validation_table)

    assert registry.resolve("m").number == 2


def test_performance_check_with_repeat_visits_has_nominal_false_positive_rate():
    rng = np.random.default_rng(0)
    old, new = make_age_card(points=7), make_age_card(points=9)

    rejection_count = 0
    for _ in range(200):
        patients = pd.DataFrame({"age": 70, "sex": "f", "y": rng.normal(8, 3, 30), "id": range(30)})
        visits = pd.concat([patients] * 5)
        rejection_count += any(find_performance_regressions(old, new, visits, "id"))

    assert 3 <= rejection_count <= 20


@pytest.mark.parametrize(("old", "new", "expected"), [("a", "b", 1), ("b", "a", 0), ("a", "a", 0)])
def test_performance_check_without_probabilities_compares_aucs(old, new, expected):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 2)), columns=["a", "b"])
    table["y"] = (table.a > 0).astype(int)
    flag = {"name": "high", "comparator": ">", "threshold": 0.5, "cutoff": 0}
    cards = [
        make_format_3_card([name], [{"feature": name, "slope": 1}], link="logistic", flag=flag)
        for name in (old, new)
    ]

    failures = list(find_performance_regressions(*cards, table, None))

    assert ["its AUC" in failure for failure in failures] == [True] * expected
