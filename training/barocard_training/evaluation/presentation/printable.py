"""The results as users get them: each also prints itself, and converts itself to JSON."""

from itertools import chain

from barocard_scoring.rendering.text import format_page
from barocard_training.evaluation.presentation import notes, serialization, tables
from barocard_training.evaluation.results import Comparison, Evaluation, Validation


class PrintableEvaluation(Evaluation):
    __doc__ = Evaluation.__doc__

    @property
    def heading(self) -> str:
        """The title for this `kind` of evaluation."""
        return notes.HEADINGS[self.kind]

    def to_dict(self) -> serialization.Fields:
        """Return the output of `barocard evaluate --json`. It holds no patient's values."""
        return serialization.serialize_evaluation(self)

    def __repr__(self) -> str:
        flag_notes = [f"Flag {self.model.flag_rule}"] if self.model.flag else []
        return _join_pages(
            _format_heading(self, *notes.describe_missing_features(self)),
            _format_performance(self, *flag_notes),
        )


class PrintableValidation(Validation):
    __doc__ = Validation.__doc__

    def to_dict(self) -> serialization.Fields:
        """Return the output of `barocard validate --json`. It holds no patient's values."""
        return serialization.serialize_validation(self)

    def __repr__(self) -> str:
        stability_notes = [notes.describe_stability(self.stability)]
        pages = [
            _format_heading(self.nested, *notes.describe_differing_card(self)),
            _format_performance(self.nested, *notes.describe_design(self)),
            format_page("", tables.build_stability_tables(self.stability), stability_notes),
        ]
        if size := self.sample_size:
            table = tables.build_sample_size_table(size)
            pages.append(format_page("", [table], [notes.describe_sample_size(size)]))
        if self.sites:
            heading, site_tables = notes.HEADINGS["sites"], tables.build_site_tables(self)
            pages.append(format_page(heading, site_tables, [notes.describe_sites(self)]))
        return _join_pages(*pages)


class PrintableComparison(Comparison):
    __doc__ = Comparison.__doc__

    def to_dict(self) -> serialization.Fields:
        """Return the output of `barocard compare --json`."""
        return serialization.serialize_comparison(self)

    def __repr__(self) -> str:
        heading, *sentences = notes.describe_comparison(self)
        return format_page(heading, tables.build_comparison_tables(self), sentences)


def _format_heading(result: Evaluation, *warnings: str) -> str:
    return format_page(f"{notes.HEADINGS[result.kind]}: {result.model.title}", [], warnings)


def _format_performance(result: Evaluation, *closing_notes: str) -> str:
    all_tables = chain(
        [tables.build_metric_table(result.outcome, result.figures)],
        tables.build_paired_tables(result),
        tables.build_band_tables(result),
        tables.build_rejection_tables(result),
        tables.build_net_benefit_tables(result),
        tables.build_subgroup_tables(result),
    )
    sentences = [notes.describe_rows(result), *notes.describe_metrics(result), *closing_notes]
    return format_page("", all_tables, sentences)


def _join_pages(*pages: str) -> str:
    return "\n\n".join(pages)
