"""The TRIPOD+AI items that a report can support, and those that only the authors can.

The numbers are those of Collins et al. (2024), "TRIPOD+AI statement", BMJ 385:e078378. A response
points to the section that has a metric, so that no metric is printed twice.
"""

from collections.abc import Iterator
from importlib.metadata import version
from typing import NamedTuple

from barocard_scoring.models.base import Model
from barocard_scoring.models.card import Card
from barocard_scoring.rendering.tables import DisplayTable
from barocard_training.evaluation.presentation.notes import HEADINGS
from barocard_training.evaluation.results import Evaluation, Validation
from barocard_training.evaluation.validation_input import is_refitted
from barocard_training.method_table import METHODS

TOPICS = {
    "1": "Title",
    "2": "Abstract",
    "3a": "Clinical context and existing models",
    "3b": "Intended patients, users and use",
    "3c": "Known health inequalities",
    "4": "Objectives",
    "5a": "Data sources, and how representative they are",
    "5b": "Dates of the data",
    "6a": "Setting and centers",
    "6b": "Eligibility",
    "6c": "Treatments received",
    "7": "Data preparation",
    "8a": "How and when the outcome was measured",
    "8b": "Who assessed the outcome",
    "8c": "Blinding of the outcome",
    "9a": "Candidate predictors",
    "9b": "How and when the predictors were measured",
    "9c": "Who assessed the predictors",
    "10": "Sample size",
    "11": "Missing data",
    "12a": "Use of the data",
    "12b": "Form of the predictors",
    "12c": "Model building and internal validation",
    "12d": "Method for differences between sites",
    "12e": "Performance measures",
    "12f": "Method of model updating",
    "12g": "Calculation of predictions",
    "13": "Class imbalance",
    "14": "Approach to fairness",
    "15": "Model output",
    "16": "Differences in setting between training and evaluation",
    "17": "Ethical approval and consent",
    "18a": "Funding",
    "18b": "Conflicts of interest",
    "18c": "Protocol",
    "18d": "Registration",
    "18e": "Data sharing",
    "18f": "Code sharing",
    "19": "Patient and public involvement",
    "20a": "Flow of participants",
    "20b": "Characteristics of participants",
    "20c": "Training and evaluation data compared",
    "21": "Participants and events in each analysis",
    "22": "Model specification",
    "23a": "Performance with intervals",
    "23b": "Performance across sites",
    "24": "Results of model updating",
    "25": "Interpretation",
    "26": "Limitations",
    "27a": "Poor or missing inputs in use",
    "27b": "Expertise that users need",
    "27c": "Next steps",
}

type Responses = dict[str, str]


class ReportContents(NamedTuple):
    """The results that a report has, and the role of each."""

    model: Model
    evaluation: Evaluation | None
    validation: Validation | None

    @property
    def primary(self) -> Evaluation | None:
        """The least optimistic result, which gets the plots."""
        if self.validation and not (self.evaluation and self.evaluation.kind == "validation"):
            return self.validation.nested
        return self.evaluation

    @property
    def cited(self) -> Evaluation | None:
        """`primary`, if it estimates how this model performs on new patients."""
        if self.primary is None or self.primary.kind == "apparent":
            return None
        if self.validation and not self.evaluation and not self.validation.reproduces_model:
            return None
        return self.primary

    @property
    def subgroup_source(self) -> Evaluation | None:
        """The least optimistic result that has subgroups."""
        results = (self.primary, self.evaluation)
        return next((result for result in results if result and result.subgroups), None)


def build_tripod_tables(contents: ReportContents) -> list[DisplayTable]:
    """Divide all items between the report and the authors, given what the report contains."""
    model, _, validation = contents
    responses = _describe_model(model)
    if model.provenance.is_trained:
        responses |= _describe_training(contents)
    if is_refitted(model):  # the method and the candidates are those of the original card
        responses.pop("12c", None)
        responses.pop("9a", None)
        responses["12f"] = (
            "The card was refitted to local rows. “Provenance” says how, and from what."
        )
        responses["24"] = "The card in this report is the updated one."
    responses |= _describe_results(contents)
    if validation:
        responses |= _describe_validation(validation)

    supported = [[item, TOPICS[item], responses[item]] for item in TOPICS if item in responses]
    remaining = [[item, topic] for item, topic in TOPICS.items() if item not in responses]
    return [
        DisplayTable(
            "What this report supports", ["Item", "Topic", "Response"], supported, is_numeric=False
        ),
        DisplayTable(
            "What only the authors can report", ["Item", "Topic"], remaining, is_numeric=False
        ),
    ]


def _describe_model(model: Model) -> Responses:
    outputs = [
        (model.link_function.description, True),
        ("a 90% prediction interval", model.interval),
        ("a predicted risk", model.has_probability),
        ("a named band", model.bands),
        ("a flag", model.flag),
    ]
    output = ", ".join(description for description, is_present in outputs if is_present)
    specification = "The saved model.json and model.onnx specify the model in full."
    if isinstance(model, Card):
        specification = "The card in this report is the whole model. Its model.json holds the same."
    return {
        "12g": f"By barocard {version('barocard')}, as the model's description above states.",
        "15": f"The model gives {output}. {_describe_cutoff(model)}".strip(),
        "22": specification,
        "27a": " ".join(_describe_input_checks(model)),
    }


def _describe_input_checks(model: Model) -> Iterator[str]:
    yield "A value that breaks an input's type, levels or limits, or a check, is rejected."
    if any(feature.seen for feature in model.features):
        yield "A number outside the range seen in training gets a warning."
    yield "An unknown value is never read as normal: it gets points of its own, or a warning."


def _describe_cutoff(model: Model) -> str:
    settings = model.provenance.settings
    if not model.flag or not model.provenance.is_trained or is_refitted(model):
        return ""
    if settings.get("cutoff") is not None:
        return "The authors set the flag's cutoff."
    if isinstance(sensitivity := settings.get("sensitivity"), float):
        return f"The flag's cutoff was fitted for a sensitivity of {sensitivity:.0%}."
    return "The flag's cutoff was fitted by the default rule, which starts from Youden's index."


def _describe_training(contents: ReportContents) -> Responses:
    model, evaluation, validation = contents
    provenance = model.provenance
    method = METHODS[provenance.method].description if provenance.method in METHODS else "barocard"
    if (follow_up := model.target.follow_up) and follow_up.competing:
        method += ", on Fine and Gray's subdistribution hazard"
    method += ". “Provenance” lists the settings given and chosen."
    data_use = f"Training was checked on {provenance.validation or 'held-out rows'}."
    if validation:
        method += " The whole procedure was repeated for the nested cross-validation."
    if evaluation and evaluation.kind == "validation":
        data_use += " “Validation” is on another table. The authors must confirm that it has no "
        data_use += "patient of the training table."
    responses = {
        "7": "Each column was checked against its type, limits and codes for unknown values, in "
        "the same way for every patient. The authors must add any preparation before barocard.",
        "11": "Rows without the outcome were left out. A missing predictor is treated as unknown, "
        "without imputation from other predictors.",
        "12a": data_use,
        "12c": method,
        "13": "Training does not oversample, undersample or synthesize rows of either outcome.",
    }
    if follow_up:
        responses["11"] += " Censored rows were kept."
    if evaluation:
        responses["11"] += " “Cohort” counts the missing values of each candidate in this table."
    elif model.spreads:
        responses["11"] += " “Cohort” has missing rates only for the model's own predictors."
    if provenance.candidates:
        responses["9a"] = "“Provenance” lists them. The authors must say why they were offered."
    if isinstance(model, Card):
        responses["12b"] = "The card shows the form of each: ranges, slopes, or merged levels."
    return responses


def _describe_results(contents: ReportContents) -> Responses:
    model, evaluation, _ = contents
    responses = {}
    if contents.cited:
        responses["23a"] = "“Results to cite” gives the main metrics with their 95% intervals."
    if evaluation:
        responses["20b"] = (
            "“Cohort” describes the evaluated rows: the outcome and each candidate predictor. The "
            "authors must add other demographics and treatments."
        )
        if evaluation.kind == "validation" and model.spreads:
            responses["20c"] = "“Cohort” compares the outcome and the model's predictors."
    if result := contents.primary:
        section = f"“{HEADINGS[result.kind]}”"
        responses["12e"] = f"The report gives {'; '.join(_list_measures(result))}."
        responses["20a"] = (
            f"{section} counts the rows used and left out. The authors must add the patients who "
            "were excluded before this table."
        )
        responses["21"] = f"{section} counts the rows{' and events' if result.events else ''}."
        if model.provenance.rows:
            responses["21"] += " “Provenance” gives the training rows."
    if contents.subgroup_source:
        responses["14"] = (
            "“Subgroups” reports performance by group. barocard applies no fairness constraint. "
            "The authors must say which groups matter."
        )
    return responses


def _list_measures(result: Evaluation) -> Iterator[str]:
    if result.estimate_calibration is not None:
        yield "error, agreement and calibration of the estimate, with a LOWESS curve"
    if "concordance" in result.outcome.metrics:
        yield "the concordance"
    if result.events:
        yield "discrimination, and net benefit in a decision curve"
    if result.risk_calibrations:
        yield "calibration of the risk, with a LOWESS curve"
    if result.against:
        yield "a paired bootstrap comparison with another model"
    if result.model.target.follow_up:
        yield (
            "the observed risk over time in each band. The measures at a horizon are weighted by "
            "the inverse probability of censoring"
        )


def _describe_validation(validation: Validation) -> Responses:
    responses = {}
    if validation.sample_size:
        responses["10"] = "“Sample size” compares the table with Riley's criteria, after the fact."
    if validation.sites:
        responses["12d"] = (
            "Each site was left out of training in turn, and the sites' metrics were pooled by "
            "DerSimonian and Laird's random-effects method."
        )
        responses["23b"] = f"See “{HEADINGS['sites']}”."
    return responses
