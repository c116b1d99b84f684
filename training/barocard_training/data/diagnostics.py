"""Report the decisions that training makes about a table, and the problems that stop it."""

import warnings
from collections.abc import Callable, Sequence

from barocard_scoring.errors import TableError
from barocard_scoring.schema.columns import Column, Schema
from barocard_training.errors import TrainingWarning


class ColumnError(TableError):
    """A problem of one column that a declaration would settle.

    Parameters
    ----------
    cause : str
        What is wrong, with the column's name.
    advice : str
        How to settle it in training.
    proposal : Column, optional
        The declaration that most probably settles it.
    """

    def __init__(self, cause: str, advice: str, proposal: Column | None = None) -> None:
        super().__init__(cause, advice, proposal)
        self.cause, self.advice, self.proposal = cause, advice, proposal

    def __str__(self) -> str:
        return f"{self.cause}. {self.advice}"


class TableProblemsError(TableError):
    """All the problems that stop training on a table.

    Attributes
    ----------
    problems : sequence of str
        One message for each problem.
    draft_schema : Schema
        What training inferred, with a proposed declaration for each problem that has one.
    """

    def __init__(self, problems: Sequence[str], draft_schema: Schema) -> None:
        super().__init__(problems, draft_schema)
        self.problems, self.draft_schema = problems, draft_schema

    def __str__(self) -> str:
        return "\n".join(self.format_lines())

    def format_lines(self) -> list[str]:
        if len(self.problems) == 1:
            return list(self.problems)
        numbered = (f"{number}. {problem}" for number, problem in enumerate(self.problems, 1))
        return [f"the table has {len(self.problems)} problems:", *numbered]


class ProblemList:
    """Collects a table's problems, so that one stop reports them all."""

    def __init__(self) -> None:
        self.messages: list[str] = []
        self.proposals: dict[str, Column] = {}

    def try_encoding[T](self, encode: Callable[[Column], T], column: Column) -> T | None:
        """Return `encode(column)`, or record its error and go on with the proposed declaration.

        Going on finds the problems behind the first. The result is None if nothing is proposed.
        """
        try:
            return encode(column)
        except TableError as error:
            self.messages.append(str(error))
            proposal = error.proposal if isinstance(error, ColumnError) else None
        if proposal is None or proposal == column:
            return None
        self.proposals[column.name] = proposal
        return self.try_encoding(encode, proposal)


def warn_training(message: str) -> None:
    """Issue a `TrainingWarning`, which the command line prints to standard error."""
    warnings.warn(message, TrainingWarning, stacklevel=2)
