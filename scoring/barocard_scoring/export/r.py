"""A card as a function in base R."""

from itertools import batched
from string import Template

from barocard_scoring.export.expressions import NOT_A_NUMBER, SEPARATOR, Node, Value
from barocard_scoring.export.translation import (
    FLAG_OUTPUT,
    TEXT_OUTPUTS,
    describe_source,
    translate_card,
)
from barocard_scoring.models.card import Card
from barocard_scoring.utils.number_text import format_number

_INFIX_OPERATORS = {
    **{symbol: symbol for symbol in ("+", "-", "*", "/", "^", "<", "<=", ">", ">=", "==", "!=")},
    "and": "&",
    "or": "|",
}
_FUNCTION_NAMES = {"ln": "log", "min": "pmin", "max": "pmax", "not": "!"}

_TEMPLATE = Template(r"""$header
#
# predict_card(data) takes a data frame, and returns one with a prediction for each of its rows.
# NA is an unknown value. A row with an invalid value has an error and no estimate.
predict_card <- function(data) {
  read_column <- function(name) {
    if (sum(names(data) == name) != 1) stop("data must have one column named ", name, call. = FALSE)
    data[[name]]
  }
  read_text <- function(name) {
    cells <- read_column(name)
    text <- if (is.numeric(cells)) sprintf("%.15g", cells) else as.character(cells)
    ifelse(is.na(cells), "", text)
  }
  read_number <- function(name) {
    cells <- read_column(name)
    if (!is.numeric(cells)) {
      text <- trimws(read_text(name))
      is_number <- grepl("^[+-]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][+-]?[0-9]+)?$$", text)
      cells <- as.numeric(ifelse(is_number, text, NA))
    }
    ifelse(is.finite(cells), as.numeric(cells), $not_a_number)
  }
  per_row <- function(values) rep_len(values, nrow(data))
  normalize <- function(text) tolower(trimws(text))
  join <- function(...) substring(paste0(...), $message_start)

$definitions

  result <- data.frame(row.names = seq_len(nrow(data)))
$outputs
  result
}
""")


def write_r_function(card: Card) -> str:
    """Return the source of `predict_card(data)`, which returns the columns of `predict`."""
    program = translate_card(card)
    definitions = [
        f"  v{index} <- {_format(definition)}"
        for index, definition in enumerate(program.definitions, 1)
    ]
    outputs = [
        f"  result[[{_quote(name)}]] <- {_get_conversion(name)}(per_row({_format(value)}))"
        for name, value in program.outputs.items()
    ]
    return _TEMPLATE.substitute(
        header="\n".join(f"# {line}" for line in describe_source(card)),
        not_a_number=_format(NOT_A_NUMBER),
        message_start=len(SEPARATOR) + 1,
        definitions="\n".join(definitions),
        outputs="\n".join(outputs),
    )


def _get_conversion(name: str) -> str:
    if name == FLAG_OUTPUT:
        return "as.logical"
    return "as.character" if name in TEXT_OUTPUTS else "as.numeric"


def _format(value: Value) -> str:
    match value:
        case None:
            return "NA"
        case bool():
            return str(value).upper()
        case str():
            return _quote(value)
        case Node():
            return _format_node(value)
    return format_number(value)


def _format_node(node: Node) -> str:
    if node.operator == "variable":
        return f"v{node.variable_index + 1}"
    if node.operator in _INFIX_OPERATORS:
        operands = list(map(_format_operand, node.operands))
        first = node.operands[0]
        if isinstance(first, Node) and first.operator == node.operator == "+":
            operands[0] = _format(first)  # R's parser allows only 50 nested parentheses.
        return f" {_INFIX_OPERATORS[node.operator]} ".join(operands)

    first_text, *others = arguments = list(map(_format, node.operands))
    match node.operator:
        case "case":
            branches = list(batched(arguments[:-1], 2, strict=True))
            openings = "".join(f"ifelse({test}, {value}, " for test, value in branches)
            return f"{openings}{arguments[-1]}{')' * len(branches)}"
        case "choose":
            return f"c({', '.join(others)})[pmax({first_text}, 0) + 1]"
        case "among":
            return f"({first_text} %in% c({', '.join(others)}))"
    return f"{_FUNCTION_NAMES.get(node.operator, node.operator)}({', '.join(arguments)})"


def _format_operand(value: Value) -> str:
    text = _format(value)
    is_compound = isinstance(value, Node) and value.operator in (*_INFIX_OPERATORS, "not")
    return f"({text})" if is_compound or text.startswith("-") else text


def _quote(text: str) -> str:
    """Return an ASCII string literal, so that it means the same in every locale."""
    characters = [
        character if " " <= character <= "~" else f"\\U{{{ord(character):x}}}"
        for character in text.replace("\\", "\\\\").replace('"', '\\"')
    ]
    return f'"{"".join(characters)}"'
