"""One self-contained HTML page about a model."""

from base64 import b64encode
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from io import BytesIO
from typing import NamedTuple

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
from barocard_training.data.labeled_rows import LabeledRows, rename_time_column, select_labeled_rows
from barocard_training.evaluation.distributions import encode_candidates
from barocard_training.evaluation.evaluate import evaluate
from barocard_training.evaluation.plots import performance, training
from barocard_training.evaluation.plots import validation as validation_plots
from barocard_training.evaluation.plots.incidence import plot_incidence
from barocard_training.evaluation.plots.nomogram import plot_nomogram
from barocard_training.evaluation.presentation import cohort, notes, tables
from barocard_training.evaluation.presentation.provenance import (
    build_provenance_table,
    get_training_figures,
)
from barocard_training.evaluation.presentation.tripod import ReportContents, build_tripod_tables
from barocard_training.evaluation.results import Evaluation, Validation
from barocard_training.evaluation.subgroups import find_subgroups
from barocard_training.outcomes import get_outcome

DEFAULT_SUBGROUP_COLUMNS = ("sex", "gender", "age")
MAX_DEFAULT_SUBGROUP_LEVELS = 10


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
    time: str | None = None,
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
    target, time, group, against
        As in `evaluate`. For a nested comparison, pass `against` to `validate` instead.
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
        raise ModelError("`against` needs a table to compare the models on")
    if validation is not None and validation.model != model:
        raise ModelError("validation must be the result of validate for the same model")

    evaluation = rows = None
    if table is not None:
        table = rename_time_column(model, table, time)
        by = by or get_default_subgroup_columns(model, table)
        rows = select_labeled_rows(model, table, target, False)
        evaluation = evaluate(model, table, target=target, group=group, by=by, against=against)

    contents = ReportContents(model, evaluation, validation)
    sections = list(_build_performance_sections(contents))
    if validation:
        sections += _build_validation_sections(validation)
    sections += _build_nomogram_sections(model)
    sections += _build_cohort_sections(model, evaluation, rows)
    sections += [_build_provenance_section(model), _build_tripod_section(contents)]

    summary = _build_summary(contents)
    # The summary has the only headline metrics, so the card keeps just its other remarks.
    printout = (_remove_metrics(model) if summary else model).build_printout()
    return render_template("page.html", printout=printout, summary=summary, sections=sections)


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


def _remove_metrics(model: Model) -> Model:
    stored_names = get_outcome(model).stored_metrics
    metrics = model.provenance.metrics
    other_metrics = {name: value for name, value in metrics.items() if name not in stored_names}
    provenance = model.provenance.model_copy(update={"metrics": other_metrics})
    copy = model.model_copy(update={"provenance": provenance})
    return copy.with_origin(model.origin) if model.origin else copy


def _build_summary(contents: ReportContents) -> ReportSection | None:
    """Return the one set of figures to cite: the least optimistic that the report has."""
    model, result = contents.model, contents.cited
    outcome = get_outcome(model)
    if result:
        source, figures = notes.HEADINGS[result.kind].lower(), result.figures
        sentences = [
            *notes.describe_missing_features(result),
            notes.describe_rows(result),
            *notes.describe_follow_up(result),
            *notes.describe_precision(result),
            *notes.describe_undecided_flags(result),
        ]
        paired_tables = list(tables.build_paired_tables(result))
    elif (training_figures := get_training_figures(model)) is not None:
        source, figures = f"training, on {model.provenance.validation}", training_figures
        sentences = [notes.describe_training_rows(model)]
        paired_tables = []
    else:
        return None
    sentences += notes.describe_uninformative_flag(model)
    title = f"Results to cite: {source}"
    table = tables.build_metric_table(outcome, figures, outcome.cited_metrics, title)
    return ReportSection(model.title, sentences, [table, *paired_tables])


def _build_performance_sections(contents: ReportContents) -> Iterator[ReportSection]:
    """Give the least optimistic result its plots and subgroups, and the others a table."""
    evaluation, validation, primary = contents.evaluation, contents.validation, contents.primary
    if primary is None:
        yield ReportSection("Validation", ["No validation table was given."])
        return

    design_notes = []
    if validation:
        design_notes = [
            *notes.describe_differing_card(validation),
            *notes.describe_design(validation),
        ]
    sentences = [
        *(design_notes if primary.kind == "nested" else []),
        notes.describe_rows(primary),
        *notes.describe_metrics(primary),
    ]
    plots = _render_plots(
        primary,
        performance.plot_agreement,
        performance.plot_bland_altman,
        performance.plot_estimate_calibration,
        *(
            partial(performance.plot_calibration, condition=key)
            for key in primary.risk_calibrations
        ),
        performance.plot_roc,
        plot_incidence,
    )
    metric_tables = [
        tables.build_metric_table(primary.outcome, primary.figures),
        *(() if primary is contents.cited else tables.build_paired_tables(primary)),
        *tables.build_band_tables(primary),
        *tables.build_rejection_tables(primary),
    ]
    yield ReportSection(notes.HEADINGS[primary.kind], sentences, metric_tables, plots)

    if net_benefit_tables := list(tables.build_net_benefit_tables(primary)):
        explanation = (
            "The threshold is the risk at which one would act. A strategy does more good than harm "
            "where its net benefit exceeds that of treating all and of treating none."
        )
        plots = _render_plots(primary, performance.plot_decision_curve)
        sentences = [_describe_source(primary), explanation]
        yield ReportSection("Net benefit", sentences, net_benefit_tables, plots)

    if source := contents.subgroup_source:
        sentences = [_describe_source(source), "Brackets hold 95% intervals."]
        plots = _render_plots(source, performance.plot_subgroups)
        yield ReportSection(
            "Subgroups", sentences, list(tables.build_subgroup_tables(source)), plots
        )

    if evaluation and evaluation is not primary:
        sentence = "The model was trained on these rows. This shows its optimism: do not cite it."
        yield _build_secondary_section(evaluation, [sentence])
    if validation and validation.nested is not primary:
        yield _build_secondary_section(validation.nested, design_notes)


def _build_secondary_section(result: Evaluation, sentences: Sequence[str]) -> ReportSection:
    """Show only the main metrics, so that they are not mistaken for those to cite."""
    names = dict.fromkeys([result.outcome.primary_metric, "auc"])
    table = tables.build_metric_table(result.outcome, result.figures, names)
    return ReportSection(
        notes.HEADINGS[result.kind],
        [*sentences, notes.describe_rows(result)],
        [table, *tables.build_paired_tables(result)],
    )


def _build_validation_sections(validation: Validation) -> Iterator[ReportSection]:
    yield ReportSection(
        "Stability",
        [notes.describe_stability(validation.stability)],
        list(tables.build_stability_tables(validation.stability)),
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
            partial(validation_plots.plot_sites, metric=sites.outcome.primary_metric),
        )
        sentences = [notes.describe_rows(sites), notes.describe_sites(validation)]
        site_tables = list(tables.build_site_tables(validation))
        yield ReportSection(notes.HEADINGS["sites"], sentences, site_tables, plots)
    if size := validation.sample_size:
        table = tables.build_sample_size_table(size)
        yield ReportSection("Sample size", [notes.describe_sample_size(size)], [table])


def _build_cohort_sections(
    model: Model, evaluation: Evaluation | None, rows: LabeledRows | None
) -> Iterator[ReportSection]:
    """Describe the evaluated rows. Add the histograms of the training rows, if those differ."""
    sentences, cohort_tables, values = [], [], {}
    if evaluation and rows:
        columns = encode_candidates(model, rows.table, rows.y)
        sentences.append(notes.describe_rows(evaluation))
        cohort_tables.append(cohort.build_characteristics_table(evaluation, columns))
        used_rows = evaluation.sample.row_indices
        values = {name: column.values[used_rows] for name, column in columns.items() if column}
    if model.spreads and not (evaluation and evaluation.kind == "apparent"):
        sentences.append("The tables of ranges give the fraction of the rows in each.")
        cohort_tables += cohort.build_distribution_tables(model, values)
    if cohort_tables:
        yield ReportSection("Cohort", sentences, cohort_tables)


def _build_nomogram_sections(model: Model) -> Iterator[ReportSection]:
    if plots := _render_plots(model, plot_nomogram):
        explanation = "Read each value's points on the top ruler, and add them to the baseline."
        yield ReportSection("Nomogram", [explanation], [], plots)


def _build_provenance_section(model: Model) -> ReportSection:
    plots = _render_plots(
        model,
        training.plot_error_by_rules,
        training.plot_mean_weights,
        training.plot_training_curves,
    )
    return ReportSection("Provenance", tables=[build_provenance_table(model)], plots=plots)


def _build_tripod_section(contents: ReportContents) -> ReportSection:
    note = (
        "The item numbers are those of the TRIPOD+AI statement (Collins et al., BMJ 2024; "
        "385: e078378). This is material for its checklist, and does not replace it."
    )
    return ReportSection("TRIPOD+AI", [note], build_tripod_tables(contents))


def _describe_source(result: Evaluation) -> str:
    return f"From the rows of “{notes.HEADINGS[result.kind]}”."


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
