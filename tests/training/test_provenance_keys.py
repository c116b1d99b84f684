"""The keys that trainers store in a model's provenance, which users' programs read."""

import pytest

from barocard import IntervalCodedScore, RegScore, RiskScore
from support.cards import make_synthetic_clinic


@pytest.fixture(scope="module")
def provenances():
    X, y = make_synthetic_clinic(200)
    return {
        "regscore": RegScore().fit(X, y).card_.provenance,
        "riskscore": RiskScore(flag=">115").fit(X, y).card_.provenance,
        "ics": IntervalCodedScore(flag=">115").fit(X, y).card_.provenance,
    }


@pytest.mark.parametrize(
    ("method", "field", "expected_keys"),
    [
        (
            "regscore",
            "settings",
            "sensitivity cutoff n_rules solver time_limit bins l2 loss require exclude monotone "
            "step slopes cuts",
        ),
        ("regscore", "chosen", "l2 loss suggested_rules"),
        ("regscore", "curves", "rules mae_by_rules"),
        (
            "ics",
            "settings",
            "sensitivity cutoff n_rules require exclude monotone positive max_order gamma n_bins",
        ),
        ("ics", "chosen", "level gamma smoothing suggested_rules"),
        ("ics", "curves", "rules auc_by_rules"),
        (
            "riskscore",
            "settings",
            "sensitivity cutoff n_rules require exclude monotone positive max_points l2 "
            "slopes cuts",
        ),
        ("riskscore", "chosen", "l2"),
    ],
)
def test_provenance_has_the_documented_keys(provenances, method, field, expected_keys):
    assert set(getattr(provenances[method], field)) == set(expected_keys.split())
