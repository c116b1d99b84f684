"""Rebuild the bundled card `mpap-cmr` from the catheter table that docs/mpap.md describes.

Usage: python scripts/build_mpap_cmr.py TABLE [OUTPUT_DIRECTORY]

The candidates, their directions and the settings were fixed before the first fit. A column is a
candidate only if physiology gives its direction and another site can enter it unambiguously,
which excludes the regurgitation grades: the wording of their scale is unverified.
"""

import sys
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from barocard import Card, RegScore, Schema

BUNDLED_DIRECTORY = Path(__file__).parents[1] / "scoring/barocard_scoring/models/bundled/mpap-cmr"


class Candidate(NamedTuple):
    """A feature that the card may use. Its limits catch wrong units."""

    name: str
    direction: int
    label: str
    unit: str | None
    limits: tuple[float, float]


RISING, FALLING = 1, -1
CANDIDATES = [
    Candidate("age", RISING, "age", "years", (18, 110)),
    Candidate("weight", RISING, "body weight", "kg", (25, 300)),
    Candidate("heart_rate", RISING, "heart rate", "bpm", (20, 250)),
    Candidate("e_a_ratio", RISING, "mitral E/A ratio, by echocardiography", None, (0.1, 10)),
    Candidate("la_diameter", RISING, "left atrial diameter, by echocardiography", "mm", (12, 120)),
    Candidate("rvedv", RISING, "right ventricular end-diastolic volume, by MRI", "mL", (20, 1000)),
    Candidate("rvesv", RISING, "right ventricular end-systolic volume, by MRI", "mL", (5, 900)),
    Candidate("lvef", FALLING, "left ventricular ejection fraction, by MRI", "%", (2, 100)),
    Candidate("rvef", FALLING, "right ventricular ejection fraction, by MRI", "%", (2, 100)),
]
LOINC_CODES = {"weight": "29463-7", "heart_rate": "8867-4", "rvef": "8818-7"}
TARGET = {"name": "mpap", "label": "mean pulmonary artery pressure", "unit": "mmHg"}
RULE_COUNT = 8
POINT_STEP = 0.5
FLAG = "ph > 20"
# With 79% of rows above 20 mmHg, a cutoff at the threshold would flag nearly everyone.
SENSITIVITY = 0.65

NOTICE = (
    "Research use only: not a medical device. Fitted to one centre's heart-failure patients, 79% "
    "of whom were above 20 mmHg, with a mean pressure derived from the catheter's systolic and "
    "diastolic pressures. Its accuracy is modest: a mean absolute error of about 8 mmHg, against "
    "8.7 for always predicting the median. It cannot rule out pulmonary hypertension."
)
SOURCE = (
    "Fitted to AllPatients.mat of the Daniel Beard Research Group's TriSeg-Digital-Twins "
    "(github.com/beards-lab, commit 505cead6, MIT licence), from 'Identification of Digital Twins "
    "to Guide Interpretable AI for Diagnosis and Prognosis in Heart Failure'"
)


def build_schema() -> Schema:
    """Declare the candidates and the target."""
    columns = [
        {"name": name, "type": "number", "label": label, "unit": unit, "limits": limits}
        for name, _, label, unit, limits in CANDIDATES
    ]
    for column in columns:
        if code := LOINC_CODES.get(column["name"]):
            column["codes"] = [{"system": "http://loinc.org", "code": code}]
    target = TARGET | {"limits": (1, 150)}
    return Schema.from_dict({"columns": [*columns, target], "notice": NOTICE}, "the schema")


def select_valid_rows(table: pd.DataFrame) -> pd.DataFrame:
    """Drop the rows with a candidate outside its limits: one, whose `rvef` is doubtful."""
    for candidate in CANDIDATES:
        table = table[table[candidate.name].between(*candidate.limits)]
    return table


def build_card(table: pd.DataFrame) -> Card:
    """Fit the card to the catheter table."""
    table = select_valid_rows(table)
    directions = {candidate.name: candidate.direction for candidate in CANDIDATES}
    estimator = RegScore(
        RULE_COUNT,
        monotone=directions,
        step=POINT_STEP,
        flag=FLAG,
        sensitivity=SENSITIVITY,
        schema=build_schema(),
    )
    card = estimator.fit(table[list(directions)], table["mpap"], groups=table["patient"]).card_
    provenance = card.provenance.model_copy(update={"source": SOURCE})
    return card.model_copy(update={"provenance": provenance})


def main() -> None:
    """Train the card on the table in `sys.argv`, then save and print it."""
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    card = build_card(pd.read_csv(sys.argv[1]))
    card.save(sys.argv[2] if len(sys.argv) == 3 else BUNDLED_DIRECTORY, overwrite=True)
    print(card)


if __name__ == "__main__":
    main()
