"""One self-contained HTML page about a model."""

import json
from base64 import b64encode
from collections.abc import Callable, Iterator, Sequence
from io import BytesIO
from typing import TYPE_CHECKING, NamedTuple

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from barocard_scoring.errors import ModelError, TableError
from barocard_scoring.models.base import Model
from barocard_scoring.rendering.html import render_template
from barocard_scoring.rendering.tables import DisplayTable
from barocard_scoring.utils.name_matching import NameIndex
from barocard_training.data.groups import GroupChoice
from barocard_training.data.labeled_rows import select_labeled_rows
from barocard_training.evaluation.distributions import build_distribution_tables, encode_columns
from barocard_training.evaluation.evaluate import evaluate
from barocard_training.evaluation.plots import performance, training
from barocard_training.evaluation.result import Evaluation
from barocard_training.evaluation.subgroups import find_subgroups
from barocard_training.evaluation.tripod import build_tripod_tables

if TYPE_CHECKING:
    from barocard_training.evaluation.validation.result import Validation

DEFAULT_SUBGROUP_COLUMNS = ("sex", "gender", "age")
MAX_DEFAULT_SUBGROUP_LEVELS = 10
# The card states the training's metrics, and a plot shows each curve.
_UNLISTED_PROVENANCE = {"curves", "metrics", "metric_intervals", "synthetic"}


class RenderedPlot(NamedTuple):
    """A plot as a data URL, with its alternative text."""

    description: str
    data_url: str


class ReportSection(NamedTuple):
    """One titled section of the report."""

    title: str
    notes: Sequence[str] = ()
    tables: Sequence[DisplayTable] = ()
    plots: Sequence[RenderedPlot] = ()


def report(
    model: Model,
    table: pd.DataFrame | None = None,
    *,
    target: str | None = None,
    group: GroupChoice = None,
    by: Sequence[str] = (),
    against: Model | None = None,
    validation: Validation | None = None,
) -> str:
    """Render a model's report: one HTML page that loads nothing.

    Parameters
    ----------
    model : Card or ImageModel
        The model to report on.
    table : DataFrame, optional
        A table with measurements. It adds the results of `evaluate`, with their plots.
    target, group, against
        As in `evaluate`.
    by : sequence of str
        Columns that define subgroups. By default, sex and age, or else the first feature.
    validation : Validation, optional
        The result of `validate` for this model. Its nested predictions replace the apparent ones
        in the plots and subgroups of a training table.

    Returns
    -------
    str
        The HTML. Its scatter plots have a point for each row, so protect it like the table.

    Examples
    --------
    >>> html = report(card, table, validation=validate(card, table))  # doctest: +SKIP
    """
    if against is not None and table is None:
        raise ModelError("against needs a table to compare the models on")
    if validation is not None and validation.model != model:
        raise ModelError("validation must be the result of validate for the same model")

    evaluation = None
    columns = {}
    if table is not None:
        by = by or get_default_subgroup_columns(model, table)
        evaluation = evaluate(model, table, target=target, group=group, by=by, against=against)
        if evaluation.kind != "apparent":
            rows = select_labeled_rows(model, table, target, group=False)
            columns = encode_columns(model, rows.table, rows.y)

    sections = list(_build_performance_sections(evaluation, validation))
    if validation:
        sections += _build_validation_sections(validation)
    if model.spreads:
        tables = build_distribution_tables(model, columns)
        sections.append(ReportSection("Cohort", ["The fraction of rows in each range."], tables))
    sections.append(_build_provenance_section(model))
    sections.append(_build_tripod_section(model, evaluation, validation))
    return render_template("page.html", printout=model.build_printout(), sections=sections)


def get_default_subgroup_columns(model: Model, table: pd.DataFrame) -> list[str]:
    """Return the table's sex and age columns, or else the model's first feature with few levels."""
    names = [
        name
        for name in table.columns
        if str(name).strip().lower() in DEFAULT_SUBGROUP_COLUMNS and _can_split(model, table, name)
    ]
    features = [
        feature for feature in model.features if len(feature.levels) <= MAX_DEFAULT_SUBGROUP_LEVELS
    ]
    return names or [feature.name for feature in features[:1]]


def _can_split(model: Model, table: pd.DataFrame, name: str) -> bool:
    """Return whether a column has subgroups. Ages that include the text ">89" have too many."""
    if NameIndex(model.columns).find(name):  # the model rejects the rows with such text
        return True
    try:
        find_subgroups(model, table, [name], np.arange(len(table)))
    except TableError:
        return False
    return True


def _build_performance_sections(
    evaluation: Evaluation | None, validation: Validation | None
) -> Iterator[ReportSection]:
    """Give every result its metrics, and the least optimistic one its plots and subgroups."""
    nested = validation.nested if validation else None
    primary = evaluation if evaluation and evaluation.kind == "validation" else nested or evaluation
    if primary is None:
        yield ReportSection("Validation", ["No validation table was given."])
        return

    design_notes = validation.describe_design() if validation else []
    notes = [*(design_notes if primary is nested else []), *primary.notes()]
    plots = _render_plots(
        primary,
        performance.plot_agreement,
        performance.plot_bland_altman,
        performance.plot_estimate_calibration,
        performance.plot_calibration,
        performance.plot_roc,
    )
    tables = [*primary.build_metric_tables(), *primary.build_rejection_tables()]
    yield ReportSection(primary.heading, notes, tables, plots)

    if tables := primary.build_net_benefit_tables():
        explanation = (
            "The threshold is the risk at which one would act. A strategy does more good than harm "
            "where its net benefit exceeds that of treating all and of treating none."
        )
        plots = _render_plots(primary, performance.plot_decision_curve)
        yield ReportSection("Net benefit", [_describe_source(primary), explanation], tables, plots)

    # A validation that was run without `by` has no subgroups.
    if source := next(
        (result for result in (primary, evaluation) if result and result.subgroups), None
    ):
        notes = [_describe_source(source), "Brackets hold 95% intervals."]
        plots = _render_plots(source, performance.plot_subgroups)
        yield ReportSection("Subgroups", notes, source.build_subgroup_tables(), plots)

    if evaluation and evaluation is not primary:
        notes = [
            evaluation.describe_rows(),
            "The model was trained on them, so these are optimistic.",
        ]
        yield ReportSection(evaluation.heading, notes, evaluation.build_metric_tables())
    if nested and nested is not primary:
        notes = [*design_notes, nested.describe_rows()]
        yield ReportSection(nested.heading, notes, nested.build_metric_tables())


def _build_validation_sections(validation: Validation) -> Iterator[ReportSection]:
    # Imported here, so that a report without a validation does not load the training code.
    from barocard_training.evaluation.plots import validation as validation_plots

    stability = validation.stability
    yield ReportSection(
        "Stability",
        [validation.describe_stability()],
        [stability.build_feature_table(), stability.build_prediction_table()],
        _render_plots(
            validation,
            validation_plots.plot_feature_selection,
            validation_plots.plot_prediction_stability,
        ),
    )
    if sites := validation.sites:
        plots = _render_plots(
            validation,
            validation_plots.plot_sites,
            lambda result: validation_plots.plot_sites(result, metric=sites.primary_metric),
        )
        notes = [sites.describe_rows(), validation.describe_sites()]
        yield ReportSection(sites.heading, notes, validation.build_site_tables(), plots)
    sample_size = validation.sample_size
    yield ReportSection("Sample size", [sample_size.describe()], [sample_size.build_table()])


def _build_provenance_section(model: Model) -> ReportSection:
    fields = model.provenance.model_dump(mode="json", exclude=_UNLISTED_PROVENANCE)
    fields["synthetic data"] = "yes" if model.provenance.synthetic else "no"
    texts = {name.replace("_", " "): _format_provenance(value) for name, value in fields.items()}
    rows = [[name, text] for name, text in texts.items() if text]
    plots = _render_plots(
        model,
        training.plot_error_by_rules,
        training.plot_mean_weights,
        training.plot_training_curves,
    )
    table = DisplayTable("", ["Field", "Value"], rows, is_numeric=False)
    return ReportSection("Provenance", tables=[table], plots=plots)


def _format_provenance(value: object) -> str:
    if isinstance(value, dict):
        return "; ".join(
            f"{key} = {json.dumps(item, ensure_ascii=False)}"
            for key, item in value.items()
            if item not in (None, [], {})
        )
    if isinstance(value, list):
        return ", ".join(map(str, value))
    return "" if value is None else str(value)


def _build_tripod_section(
    model: Model, evaluation: Evaluation | None, validation: Validation | None
) -> ReportSection:
    note = (
        "The item numbers are those of the TRIPOD+AI statement (Collins et al., BMJ 2024; "
        "385: e078378). This is material for its checklist, and does not replace it."
    )
    tables = build_tripod_tables(model, evaluation, validation)
    return ReportSection("TRIPOD+AI", [note], tables)


def _describe_source(result: Evaluation) -> str:
    return f"From the rows of “{result.heading}”."


def _render_plots[T](subject: T, *plot_functions: Callable[[T], Figure]) -> list[RenderedPlot]:
    """Render, as SVG data URLs, the plots that apply to this model."""
    plots = []
    for plot_function in plot_functions:
        try:
            figure = plot_function(subject)
        except ModelError:
            continue
        file = BytesIO()
        # Text stays text, which is faster than outlines. The salt makes the ids reproducible.
        with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "barocard"}):
            figure.savefig(file, format="svg", dpi=150, metadata=dict.fromkeys(["Date", "Creator"]))
        data_url = f"data:image/svg+xml;base64,{b64encode(file.getvalue()).decode()}"
        plots.append(RenderedPlot(f"Plot: {figure.axes[0].get_label()}", data_url))
    return plots
