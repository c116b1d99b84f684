"""Small cards and synthetic tables that several test files share."""

from decimal import Decimal
from typing import NamedTuple

import numpy as np
import pandas as pd

from barocard import Card

FIELDS = ["reveal_score", "vmi", "rvef", "systolic_pa_area", "septal_angle_syst"]
POSITIVE_RECORD = dict(zip(FIELDS, [10, 1.2, 30, 1000, 190], strict=True))


class PublishedCase(NamedTuple):
    """The values of `FIELDS`, and the mPAP card's prediction for them according to the paper."""

    values: list
    estimate: float | None
    range: list | None
    flag: bool | None
    warned_fields: list


PUBLISHED_CASES = [
    PublishedCase([3, 0.4, 60, 500, 140], 14.81, None, False, []),
    PublishedCase([10, 1.2, 30, 1000, 190], 59.31, None, True, []),
    PublishedCase([6, 0.73, 49.17, 672, 166], 53.41, None, True, []),
    PublishedCase([10, 3.0, 30, 1000, 190], 59.31, None, True, ["vmi"]),
    PublishedCase([3, 0.4, 85, 300, 140], 14.81, None, False, ["rvef", "systolic_pa_area"]),
    PublishedCase([3, 0.4, 49, 500, 140], 20.71, None, False, []),
    PublishedCase([10, 1.2, 30, 1000, None], None, [48.60, 59.31], True, ["septal_angle_syst"]),
    PublishedCase([3, 0.4, 60, 500, None], None, [14.81, 25.52], None, ["septal_angle_syst"]),
    PublishedCase([None] * 5, None, [14.81, 59.31], None, FIELDS),
]


def make_numeric_feature(name, **fields):
    return {"name": name, "type": "number", **fields}


def make_categorical_feature(name, *levels, **fields):
    return {"name": name, "type": "category", "levels": levels, **fields}


def make_step_term(name, cuts, points, unknown=False, **fields):
    axis = {"feature": name, "cuts": cuts, "unknown": unknown}
    return {"axes": [axis], "points": points, **fields}


def make_level_term(name, points, **fields):
    axis = {"feature": name, "levels": [[level] for level in points]}
    return {"axes": [axis], "points": list(points.values()), **fields}


def make_card(features, terms, baseline=0, **fields):
    required_fields = {"format": 1, "kind": "card", "target": {"name": "y"}, "baseline": baseline}
    return Card.from_dict(
        required_fields | {"features": features, "terms": terms} | fields, "the card"
    )


def make_format_3_card(features, terms, baseline=0, **fields):
    """A feature that is given by its name alone is a number without limits."""
    features = [make_numeric_feature(item) if isinstance(item, str) else item for item in features]
    return make_card(features, terms, baseline, format=3, **fields)


def predict_record(card, **record):
    return card.predict(pd.DataFrame([record])).iloc[0]


def sum_decimals(*numbers):
    """Add numbers exactly, as their printed decimals."""
    return float(sum(Decimal(repr(float(number))) for number in numbers))


def make_synthetic_clinic(rows=600, seed=0):
    """Age from 60 adds 15, smoking adds 8, and a large effusion adds 20."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "age": rng.integers(20, 90, rows),
            "smoker": rng.random(rows) < 0.3,
            "effusion": rng.choice(["None", "Mild", "Large"], rows, p=[0.6, 0.25, 0.15]),
            "noise": rng.normal(5, 1, rows).round(3),
        }
    )
    y = 100 + 15 * (X.age >= 60) + 8 * X.smoker + 20 * (X.effusion == "Large")
    return X, (y + rng.normal(0, 1, rows)).round(1).rename("pressure")
