"""Features that reveal the target."""

import numpy as np
import pytest

from barocard import BarocardError, RegScore, TrainingWarning
from barocard_scoring.models.base import NOTICE
from barocard_scoring.models.flag import Flag
from barocard_training.data.preparation import CohortRequirements, prepare_cohort
from barocard_training.data.training_input import TrainingInput
from support.cards import make_synthetic_clinic

X, Y = make_synthetic_clinic(1500)


def test_fit_leaking_feature_is_the_only_warning():
    with pytest.warns(TrainingWarning) as caught:
        RegScore().fit(X.assign(billed=np.log(Y)), Y)
    assert [str(warning.message).split()[0] for warning in caught] == ["billed"]


def test_fit_leaking_feature_is_named_in_notice():
    card = RegScore().fit(X.assign(billed=np.log(Y)), Y).card_
    assert "Probable target leak: billed alone explains 100% of pressure." in card.notice


@pytest.mark.parametrize(
    "settings",
    [
        {"require": ["billed"]},
        {"exclude": ["billed"]},
        {"schema": {"columns": [{"name": "billed"}]}},
    ],
)
def test_fit_declared_required_or_unused_leak_keeps_default_notice(settings):
    assert RegScore(**settings).fit(X.assign(billed=np.log(Y)), Y).card_.notice == NOTICE


@pytest.mark.parametrize(
    ("cells", "y", "flag"),
    [
        (-np.exp(Y / 20), Y, None),
        (Y[:30] * 2, Y[:30], None),
        (np.where(Y > 120, "treated", "untreated"), Y, ">120"),
        (Y, (Y.quantile(0.99) < Y).astype(int), None),
        (X.noise.where(Y > 120), (Y > 120).astype(int), None),
    ],
    ids=["monotone", "small table", "condition", "rare class", "missingness"],
)
def test_make_cohort_decisive_leak_raises(cells, y, flag):
    table = X[: len(y)].assign(billed=cells, y=y)
    with pytest.raises(BarocardError, match=r"billed alone .* `ignore`"):
        prepare_cohort(
            TrainingInput(table, "y"), CohortRequirements(flag=flag and Flag.parse(flag))
        )


def test_make_cohort_strong_predictor_only_warns():
    table = X.assign(cuff=Y + np.random.default_rng(0).normal(0, Y.std() / 5, len(Y)))
    with pytest.warns(TrainingWarning, match="cuff alone explains"):
        prepare_cohort(TrainingInput(table.assign(y=Y), "y"))
