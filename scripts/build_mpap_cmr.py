"""Rebuild the bundled card `mpap-cmr` from the catheter table that docs/mpap.md describes.

Usage: python scripts/build_mpap_cmr.py TABLE [OUTPUT_DIRECTORY]

The card has been run on a second hospital's table. After any change here that changes the card,
that result is no longer an external validation of it.
"""

import sys
from pathlib import Path

import pandas as pd

from barocard import Card, RegScore, Schema, validate
from barocard_scoring.models.flag import Flag
from barocard_training.fitting.bands import set_band_risks

BUNDLED_DIRECTORY = Path(__file__).parents[1] / "scoring/barocard_scoring/models/bundled/mpap-cmr"


def declare_number(name, label, unit, limits, *loinc_codes, **fields):
    """Return a schema's entry. Its `limits` catch wrong units."""
    codes = [{"system": "http://loinc.org", "code": code} for code in loinc_codes]
    entry = {"name": name, "type": "number", "label": label, "unit": unit, "limits": limits}
    return entry | {"codes": codes} | fields


INPUTS = [
    declare_number("age", None, "years", (18, 110), "30525-0"),
    {
        "name": "sex",
        "type": "category",
        "levels": ["female", "male"],
        "codes": [{"system": "http://loinc.org", "code": "46098-0"}],
    },
    declare_number("height", "body height", "cm", (100, 230), "8302-2", max_age_days=None),
    declare_number("weight", "body weight", "kg", (25, 300), "29463-7", "3141-9"),
    declare_number("heart_rate", "heart rate", "bpm", (20, 250), "8867-4"),
    declare_number("lvedv", "LV end-diastolic volume, by MRI", "mL", (20, 1200), "8821-1"),
    declare_number("lvesv", "LV end-systolic volume, by MRI", "mL", (5, 1100), "8823-7"),
    declare_number("rvedv", "RV end-diastolic volume, by MRI", "mL", (20, 1000), "8822-9"),
    declare_number("rvesv", "RV end-systolic volume, by MRI", "mL", (5, 900), "8824-5"),
]
BSA = "sqrt(height * weight / 3600)"  # Mosteller's body surface area, in m²
DERIVED = [
    declare_number(name, label, unit, limits, *codes, formula=formula)
    for name, label, unit, limits, formula, *codes in [
        ("bmi", "body mass index", "kg/m²", (10, 100), "weight / (height / 100)^2"),
        ("lvef", "LV ejection fraction", "%", (2, 100), "100 * (lvedv - lvesv) / lvedv", "8811-2"),
        ("rvef", "RV ejection fraction", "%", (2, 100), "100 * (rvedv - rvesv) / rvedv", "8818-7"),
        ("rvedvi", "indexed RV end-diastolic volume", "mL/m²", (10, 600), f"rvedv / {BSA}"),
        ("rvesvi", "indexed RV end-systolic volume", "mL/m²", (2, 550), f"rvesv / {BSA}"),
        ("lvsvi", "indexed LV stroke volume", "mL/m²", (1, 250), f"(lvedv - lvesv) / {BSA}"),
        ("rv_lv_ratio", "RV over LV end-diastolic volume", None, (0.05, 15), "rvedv / lvedv"),
    ]
]
CHECKS = ["lvesv < lvedv", "rvesv < rvedv"]
TARGET = declare_number("mpap", "mean pulmonary artery pressure", "mmHg", (1, 150))

RISING, FALLING = 1, -1
DIRECTIONS = {
    **dict.fromkeys(["age", "bmi", "heart_rate", "rvedvi", "rvesvi", "rv_lv_ratio"], RISING),
    **dict.fromkeys(["lvef", "rvef", "lvsvi"], FALLING),
}
# They serve only the formulas, so that no volume is scored without regard to body size.
FORMULA_INPUTS = ["height", "weight", "lvedv", "lvesv", "rvedv", "rvesv"]
RULE_COUNT = 8
POINT_STEP = 0.5
# With 79% of the rows above 20 mmHg, a flag at 20 would be raised for nearly everyone.
FLAG = Flag(name="pulmonary hypertension", comparator=">", threshold=20, otherwise="undecided")
FLAG_CUTOFF = 30
BAND_MAXIMA = {"indeterminate": 25, "raised risk": FLAG_CUTOFF, "high risk": None}

POPULATION = "heart-failure patients sent for catheterization, of whom 79% were above 20 mmHg"
NOTICE = (
    "Research use only: not a medical device. Fitted to one center's heart-failure patients, with "
    "a mean pressure derived from the catheter's systolic and diastolic pressures. Its accuracy is "
    "modest, and it reads too high in healthy people. It cannot rule out pulmonary hypertension."
)
SOURCE = (
    "Fitted to AllPatients.mat of the Daniel Beard Research Group's TriSeg-Digital-Twins "
    "(github.com/beards-lab, commit 505cead6, MIT licence), from 'Identification of Digital Twins "
    "to Guide Interpretable AI for Diagnosis and Prognosis in Heart Failure'"
)


def fit_card(table: pd.DataFrame) -> Card:
    """Fit the points to the catheter table, without the one row whose `rvef` is under 2%."""
    table = table[table["rvef"] >= 2]
    schema = {
        "columns": [*INPUTS, *DERIVED, TARGET],
        "checks": CHECKS,
        "ignore": FORMULA_INPUTS,
        "notice": NOTICE,
    }
    estimator = RegScore(
        RULE_COUNT,
        require=["rvef"],
        monotone=DIRECTIONS,
        step=POINT_STEP,
        flag=FLAG,
        cutoff=FLAG_CUTOFF,
        schema=Schema.from_dict(schema, "the schema"),
    )
    inputs = table[[column["name"] for column in INPUTS]]
    card = estimator.fit(inputs, table["mpap"], groups=table["patient"]).card_
    provenance = card.provenance.model_copy(update={"source": SOURCE})
    bands = [{"name": name, "max": maximum} for name, maximum in BAND_MAXIMA.items()]
    return card.model_copy(update={"provenance": provenance, "bands": bands})


def add_band_risks(card: Card, band_figures: pd.DataFrame) -> Card:
    """Replace the fitted risk curve by the risk that was observed in each band."""
    card = set_band_risks(card, band_figures["observed"])
    return card.model_copy(update={"population": POPULATION})


def main() -> None:
    """Train and validate the card on the table in `sys.argv`, then save and print it."""
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    table = pd.read_csv(sys.argv[1])
    card = fit_card(table)
    validation = validate(card, table)
    card = add_band_risks(card, validation.nested.band_figures)
    card.save(sys.argv[2] if len(sys.argv) == 3 else BUNDLED_DIRECTORY, overwrite=True)
    print(validation, card, sep="\n\n")


if __name__ == "__main__":
    main()
