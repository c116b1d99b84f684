import numpy as np
import pandas as pd
import pytest

from barocard import Schema
from barocard_training.tip.split import split_cohort
from support.cohorts import make_cohort

pytestmark = pytest.mark.slow


def test_split_cohort_subsets_share_no_patient():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"age": rng.normal(60, 10, 90)})
    y = pd.Series(rng.normal(size=90)).mask(X.index % 3 == 0)
    patients = pd.Series(X.index // 3)
    split = split_cohort(make_cohort(X, y, patients, Schema(), keep_unlabeled=True), 0)
    assert split.validation_mask.any()
    assert set(patients[split.validation_mask]).isdisjoint(patients[split.pretraining_mask])
