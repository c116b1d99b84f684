"""Seeded random cards of every kind in format 3, with records on their cuts, halves and limits."""

from random import Random

import pandas as pd

from support.cards import make_format_3_card

LEVELS = ["no", "it's; -- so", "=1+1"]
LIMITS = [-5, 10]
UNKNOWN_CODE = -999
# Multiples of 0.05 fall on the cuts, and on the halves of the slopes' steps.
VALID_NUMBERS = [count / 20 for count in range(-100, 201)]
FORMULAS = [
    "a + b",
    "a / b",
    "ln(a) * 2",
    "sqrt(abs(a * b))",
    "min(a, b, 3) - max(a, -b)",
    "a^2 / 10 - log10(b)",
    "a^b / 1000",
]
LINKS = ["identity", "logistic", "survival", "ordinal"]


def generate_axis(rng, name, has_unknown_bin):
    if name == "kind":
        groups = rng.choice([[[level] for level in LEVELS], [LEVELS[::2], LEVELS[1:2]]])
        return {"feature": name, "levels": groups, "unknown": has_unknown_bin}
    cuts = sorted(rng.sample([-1, 0, 0.3, 2.5, 7], rng.randint(1, 3)))
    closed = [rng.choice(["left", "right"]) for _ in cuts]
    return {"feature": name, "cuts": cuts, "closed": closed, "unknown": has_unknown_bin}


def generate_points(rng, axes):
    if not axes:
        return rng.randint(-30, 30) / 10
    bin_count = len(axes[0].get("levels", ())) or len(axes[0]["cuts"]) + 1
    return [generate_points(rng, axes[1:]) for _ in range(bin_count + axes[0]["unknown"])]


def generate_table_term(rng, names, has_unknown_bin):
    axes = [generate_axis(rng, name, has_unknown_bin[name]) for name in names]
    average = rng.choice([None, 0.37, 0.37, -1.2])
    return {"axes": axes, "points": generate_points(rng, axes), "average": average}


def generate_slope_term(rng, name, has_unknown_bin, starts, ends):
    return {
        "feature": name,
        "slope": rng.choice([-0.3, -0.1, 0.7, 1.1]),
        "start": rng.choice(starts),
        "end": rng.choice(ends),
        "reference": rng.choice([None, None, 1.1]),
        "step": rng.choice([0.01, 0.1, 0.5, 1]),
        "unknown": rng.choice([0, 0.4]) if has_unknown_bin else None,
        "average": rng.choice([None, 0.25, 0.25]),
    }


def generate_terms(rng, names):
    has_unknown_bin = {name: rng.random() < 0.3 for name in names}
    terms = []
    for name in names:
        layout = "table" if name == "kind" else rng.choice(["table", "slope", "both", "two slopes"])
        if layout in ("table", "both"):
            terms.append(generate_table_term(rng, [name], has_unknown_bin))
        ends_by_layout = {
            "table": [],
            "two slopes": [([None, -2], [1]), ([1], [None, 6])],
        }
        for starts, ends in ends_by_layout.get(layout, [([None, -2], [None, 6])]):
            terms.append(generate_slope_term(rng, name, has_unknown_bin[name], starts, ends))
    for pair in rng.choice([[], [], [("a", "kind")], [("a", "b"), ("kind", "b")]]):
        terms.append(generate_table_term(rng, pair, has_unknown_bin))
    rng.shuffle(terms)
    return terms


def generate_output_fields(rng, link):
    flag = {"name": "high", "comparator": ">", "threshold": 0.5, "cutoff": 1.5}
    flag["otherwise"] = rng.choice(["negative", "negative", "undecided"])
    bands = [{"name": "low", "max": 0}, {"name": "=mid'", "max": 2.5}, {"name": "high"}]
    fields = {"link": link, "flag": flag, "bands": rng.choice([[], bands])}
    two_risks = {"table": [[-8, 0.2, 0.1], [0, 0.5, 0.3], [2, 0.9, 0.6]]}
    if link == "survival":
        follow_up = {"time": "years", "event": 1, "censored": 0, "horizons": [5, 1]}
        flag["horizon"] = rng.choice([None, 1])
        return fields | {"target": {"name": "y", "follow_up": follow_up}, "risk": two_risks}
    if link == "ordinal":
        return fields | {"target": {"name": "y", "levels": ["I", "II", "III"]}, "risk": two_risks}

    risks = [{"intercept": -1, "slope": 0.4}, {"table": [[-3, 0.1], [0, 0.6], [2, 0.5]]}]
    fields["risk"] = rng.choice([None, *risks])
    if not fields["risk"] and fields["bands"]:
        fields["bands"] = [band | {"risk": index / 4} for index, band in enumerate(bands, 1)]
    if link == "identity":
        flag["comparator"] = rng.choice([">", ">=", "<", "<="])
        fields["interval"] = {"cuts": [1], "low": [-2.25, -3], "high": [2, 4], "limits": [-9, None]}
    return fields


def generate_card(seed):
    rng = Random(seed)
    limits = rng.choice([LIMITS, LIMITS, None])
    features = [
        {"name": "a", "type": "number", "limits": LIMITS, "unknown_codes": [UNKNOWN_CODE]},
        {"name": "b", "type": "number", "limits": limits},
        {"name": "kind", "type": "category", "levels": LEVELS, "unknown_codes": ["n/k"]},
    ]
    if rng.random() < 0.5:
        features.append({"name": "c", "type": "number", "formula": rng.choice(FORMULAS)})
    terms = generate_terms(rng, [feature["name"] for feature in features])
    fields = generate_output_fields(rng, LINKS[seed % len(LINKS)])
    fields["checks"] = rng.choice([[], ["a + b <= 12.3"], ["-30 < a / b != 2"]])
    card = make_format_3_card(features, terms, rng.choice([0, 0.1, -1]), **fields)
    if not card.interval:
        return card

    rules = rng.sample(sorted({row.rule for row in card.rows}), 3)
    widenings = [{"rule": rule, "low": -0.5, "high": 1.125} for rule in rules]
    interval = card.interval.model_copy(update={"widenings": widenings})
    return card.model_copy(update={"interval": interval})


def generate_table(seed, row_count):
    """Return records for `generate_card`. About a tenth have an invalid value."""
    rng = Random(seed)

    def generate_number():
        candidates = [rng.choice(VALID_NUMBERS), rng.choice([-5, -1, 0, 0.3, 1, 2.5, 7, 10])]
        candidates += [None, rng.choice([UNKNOWN_CODE, 10.05, -5.05, 1e30])]
        return rng.choices(candidates, [11, 5, 3, 1])[0]

    kinds = rng.choices([*LEVELS, None, "n/k", "other"], [6, 6, 6, 2, 1, 1], k=row_count)
    numbers = {name: [generate_number() for _ in range(row_count)] for name in "ab"}
    return pd.DataFrame(numbers, dtype=float).assign(kind=kinds)
