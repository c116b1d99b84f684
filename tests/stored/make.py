"""Write the stored registry of a new format: `python tests/stored/make.py tests/stored/format-N`.

Never rewrite an existing one: later releases prove on it that they open what users stored.
Its image model is tiny, and everything but the published card is trained on synthetic data.
"""

import json
import os
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import pandas as pd

from barocard import IntervalCodedScore, Registry, RegScore, RiskScore, TIPRegressor
from barocard_scoring.models.bundled import load_mpap_card
from barocard_training.example.writer import write_example
from barocard_training.tip.config import ARCHITECTURES


def edit_cards(regscore, riskscore):
    """Return cards with the fields that this cohort's training does not write."""
    ratio = {"name": "area_ratio", "type": "number", "formula": "systolic_pa_area / bsa"}
    inputs = [{"name": name, "type": "number"} for name in ("systolic_pa_area", "bsa", "rvef")]
    strict_axis = {"feature": "rvef", "cuts": [35.1, 40.6], "closed": ["left", "right"]}
    typed_fields = {
        "features": [ratio, *inputs],
        "terms": [
            {"feature": "area_ratio", "slope": 0.01, "start": 200, "end": 900, "average": 3},
            {"axes": [strict_axis], "points": [4, 2, 0]},
        ],
        "checks": ["bsa < systolic_pa_area"],
        "flag": regscore.flag.model_copy(update={"otherwise": "undecided"}),
        "bands": [{"name": "low", "max": 25, "risk": 0.3}, {"name": "high", "risk": 0.8}],
        "population": "synthetic patients",
        "baseline": 20,
        "risk": None,
        "interval": None,
        "spreads": [],
    }
    risk = {"table": [[-99, 0.2, 0.1], [0, 0.5, 0.3], [3, 0.8, 0.6]]}
    follow_up = {"time": "years", "event": 1, "censored": 0, "competing": [2], "horizons": [5, 1]}
    flag = riskscore.flag.model_copy(update={"threshold": 0.5})
    score_fields = {"flag": flag, "risk": risk, "spreads": []}
    survival_fields = {"link": "survival", "target": {"name": "status", "follow_up": follow_up}}
    ordinal_fields = {"link": "ordinal", "target": {"name": "stage", "levels": ["I", "II", "III"]}}
    return {
        "typed": regscore.model_copy(update=typed_fields),
        "survival": riskscore.model_copy(update=score_fields | survival_fields),
        "ordinal": riskscore.model_copy(update=score_fields | ordinal_fields),
    }


def train_models(X, y, patients):
    options = {"flag": "ph > 25", "schema": "schema.json"}
    table = X.drop(columns="image")
    has_interaction = (table.age >= 65) == (table.sex == "Male")
    interaction_target = (y + 25 * has_interaction - 12).clip(lower=5).rename("mpap")
    models = {
        "mpap": load_mpap_card(),
        "regscore": RegScore(8, **options).fit(table, y, patients).card_,
        "riskscore": RiskScore(5, **options).fit(table, y, patients).card_,
        "ics": IntervalCodedScore(**options).fit(table, interaction_target, patients).card_,
    }
    models |= edit_cards(models["regscore"], models["riskscore"])
    ARCHITECTURES["compact"] = ARCHITECTURES["compact"]._replace(
        stage_count=1, embedding_dim=16, layer_count=1
    )
    models["plr"] = TIPRegressor("plr", epochs=6, **options).fit(X, y, patients).model_
    return models


def write_registry(directory, models):
    os.environ["BAROCARD_USER"] = "tests"
    registry = Registry(directory)
    for name, model in models.items():
        registry.promote(registry.publish(model, name))
    registry.promote(registry.publish(models["regscore"], "mpap"), force=True, reason="a trial")
    registry.rollback("mpap", reason="the trial is over")
    registry.promote("mpap@2", "candidate")

    withdrawn = registry.promote(registry.publish(models["riskscore"], "mpap"), "trial")
    registry.unalias("mpap", "trial")
    registry.retire(withdrawn, reason="withdrawn")


def write_expected_predictions(records, models):
    records.to_csv("records.csv", index=False)
    lines = []
    for name, model in models.items():
        rows = json.loads(model.predict(records).to_json(orient="records"))
        lines.append(f"{json.dumps(name)}: {json.dumps(rows)}")
    Path("answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main(output_directory):
    output_directory.mkdir()
    with tempfile.TemporaryDirectory() as example_directory, chdir(example_directory):
        write_example(Path(), 300, 0)
        X = pd.read_csv("cohort.csv")
        y, patients = X.pop("mpap"), X.pop("patient")
        models = train_models(X, y, patients)
        Path(X.image[0]).copy(output_directory / "cine.nii.gz")

    write_registry(output_directory / "registry", models)
    with chdir(output_directory):
        write_expected_predictions(X[:6].assign(image="cine.nii.gz"), models)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
