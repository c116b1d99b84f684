"""A card as a workbook of live formulas: a calculator, and a sheet that scores a pasted table."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from io import BytesIO
from itertools import batched
from typing import Any

from openpyxl import Workbook
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
from openpyxl.styles import Alignment, Border, Font, PatternFill, Protection, Side
from openpyxl.utils import get_column_letter
from openpyxl.worksheet.datavalidation import DataValidation
from openpyxl.worksheet.worksheet import Worksheet

from barocard_scoring.errors import ModelError
from barocard_scoring.export.expressions import NOT_A_NUMBER, SEPARATOR, Node, Program, Value
from barocard_scoring.export.translation import TEXT_OUTPUTS, describe_source, translate_card
from barocard_scoring.models.card import Card
from barocard_scoring.schema.columns import Feature, resolve_bounds
from barocard_scoring.utils.number_text import format_number
from barocard_scoring.utils.terminal import escape_control_characters

TABLE_ROW_COUNT = 500
TABLE_COLUMN_COUNT = 200
# Excel's limits.
MAX_FORMULA_LENGTH = 8192
MAX_NESTING_DEPTH = 64
MAX_LITERAL_LENGTH = 120  # 255 UTF-16 units

_ROW = "\0"  # Stands for the row number in the formulas of the table.
_INFIX_OPERATORS = {
    **{symbol: symbol for symbol in ("+", "-", "*", "/", "<", "<=", ">", ">=")},
    "==": "=",
    "!=": "<>",
}
_FUNCTION_NAMES = {"^": "POWER", "floor": "INT"}
_MAIN_OUTPUTS = ("estimate", "low", "high", "flag", "probability", "band", "warnings", "error")
_LABELS = {
    "low": "90% interval, from",
    "high": "90% interval, to",
    "range_low": "Lowest total that the unknown values allow",
    "range_high": "Highest total that the unknown values allow",
    "probability_low": "Lowest chance that the unknown values allow",
    "probability_high": "Highest chance that the unknown values allow",
}
_CALCULATOR_WIDTHS = {"A": 52, "B": 24, "C": 58}

_create_font = partial(Font, name="Calibri", size=11)
_BOLD = _create_font(bold=True)
_INPUT_FILL = PatternFill("solid", fgColor="FFF8DC")
_HEADER_FILL = PatternFill("solid", fgColor="DCE6EE")
_LINE = Side("thin", color="999999")
_INPUT_BORDER = Border(left=_LINE, right=_LINE, top=_LINE, bottom=_LINE)


def write_workbook(card: Card) -> bytes:
    """Return the `.xlsx` file of `build_workbook`."""
    file = BytesIO()
    build_workbook(card).save(file)
    return file.getvalue()


def build_workbook(card: Card, row_count: int = TABLE_ROW_COUNT) -> Workbook:
    """Return a workbook whose table has `row_count` rows of formulas.

    Raises
    ------
    ModelError
        If a formula would exceed one of Excel's limits.
    """
    program = translate_card(card)
    outputs = {name: value for name, value in program.outputs.items() if value is not None}
    outputs.pop("model", None)
    program = Program(program.definitions, {**outputs})

    workbook = Workbook()
    workbook.remove(workbook.worksheets[0])
    calculator, table, printout, steps = map(
        workbook.create_sheet, ("Calculator", "Table", "Card", "Steps")
    )
    _CalculatorWriter(calculator, steps, card).write(program)
    _write_table(table, card, program, row_count)
    _write_printout(printout, card)
    steps.sheet_state = "hidden"
    workbook.calculation.fullCalcOnLoad = True
    return workbook


class _FormulaWriter:
    """Formats expressions, given the cell of each input and of each variable."""

    def __init__(
        self, input_cells: Mapping[str, str], get_variable_cell: Callable[[int], str]
    ) -> None:
        self._input_cells = input_cells
        self._get_variable_cell = get_variable_cell

    def format(self, value: Value) -> str:
        """Return `value` as the text of a formula, without the equals sign."""
        match value:
            case None:
                return '""'
            case bool():
                return str(value).upper()
            case str():
                return _quote(value)
            case Node(operator="variable"):
                return self._get_variable_cell(value.variable_index)
            case Node(operator="read_number", operands=[str(name)]):
                cell = self._input_cells[name]
                return f"IF(ISNUMBER({cell}),{cell},{self.format(NOT_A_NUMBER)})"
            case Node(operator="read_text", operands=[str(name)]):
                return f'IFERROR({self._input_cells[name]}&"","")'
            case Node():
                return self._format_operation(value)
        return format_number(value).upper()

    def _format_operation(self, node: Node) -> str:
        first, *others = arguments = list(map(self.format, node.operands))
        if node.operator in _INFIX_OPERATORS:
            operands = [
                f"({text})" if _needs_parentheses(node, index) else text
                for index, text in enumerate(arguments)
            ]
            return _INFIX_OPERATORS[node.operator].join(operands)

        match node.operator:
            case "case":
                branches = list(batched(arguments[:-1], 2, strict=True))
                openings = "".join(f"IF({test},{value}," for test, value in branches)
                return f"{openings}{arguments[-1]}{')' * len(branches)}"
            case "choose":
                return f"CHOOSE({first}+1,{','.join(others)})"
            case "among":  # The equals sign would ignore case.
                return f"OR({','.join(f'EXACT({first},{text})' for text in others)})"
            case "normalize":
                return f"LOWER(TRIM({first}))"
            case "join":
                return f"MID({'&'.join(arguments)},{len(SEPARATOR) + 1},32767)"
        return f"{_FUNCTION_NAMES.get(node.operator, node.operator.upper())}({','.join(arguments)})"


def _needs_parentheses(node: Node, index: int) -> bool:
    operand = node.operands[index]
    if not isinstance(operand, Node) or operand.operator not in _INFIX_OPERATORS:
        return False
    return index > 0 or not operand.operator == node.operator == "+"


def _quote(text: str) -> str:
    if ILLEGAL_CHARACTERS_RE.search(text):
        raise ModelError(f"a workbook cannot hold the control character in {text!r}")
    pieces = ["".join(piece) for piece in batched(text, MAX_LITERAL_LENGTH, strict=False)] or [""]
    return "&".join('"{}"'.format(piece.replace('"', '""')) for piece in pieces)


def _check_formula(text: str) -> str:
    """Return the formula with its equals sign, or raise `ModelError` if Excel would reject it."""
    depth = max_depth = 0
    for character in "".join(text.split('"')[::2]):
        depth += (character == "(") - (character == ")")
        max_depth = max(max_depth, depth)
    length = len(text.replace(_ROW, "1048576"))
    if length >= MAX_FORMULA_LENGTH or max_depth > MAX_NESTING_DEPTH:
        raise ModelError(
            f"this card needs a formula of {length:,} characters and {max_depth} levels, and "
            f"Excel allows {MAX_FORMULA_LENGTH:,} and {MAX_NESTING_DEPTH}: export it as sql or r"
        )
    return f"={text}"


def _write_text(
    sheet: Worksheet, row: int, column: int, text: str, font: Font | None = None
) -> Any:
    """Write a cell that stays text, even if it starts with an equals sign."""
    cell = sheet.cell(row, column, escape_control_characters(text))
    cell.data_type = "s"
    cell.quotePrefix = text.startswith(("=", "+", "-", "@"))
    cell.alignment = Alignment(wrap_text=True, vertical="top")
    if font:
        cell.font = font
    return cell


def _write_paragraph(sheet: Worksheet, row: int, text: str, widths: Sequence[float]) -> Any:
    """Write text across the first columns. Merged cells need an explicit height."""
    cell = _write_text(sheet, row, 1, text)
    sheet.merge_cells(start_row=row, end_row=row, start_column=1, end_column=len(widths))
    sheet.row_dimensions[row].height = 15 * (1 + len(text) // int(sum(widths)))
    return cell


def _get_number_format(name: str) -> str:
    return "0.0%" if name.startswith(("probability", "risk_")) else "General"


def _fit_to_page_width(sheet: Worksheet) -> None:
    sheet.sheet_view.showGridLines = False
    sheet.page_setup.fitToHeight = 0
    sheet.page_setup.fitToPage = True


class _CalculatorWriter:
    """Writes the sheet for one patient. Its variables and lists of levels are on `steps`."""

    def __init__(self, sheet: Worksheet, steps: Worksheet, card: Card) -> None:
        self._sheet = sheet
        self._steps = steps
        self._card = card
        self._widths = list(_CALCULATOR_WIDTHS.values())

    def write(self, program: Program) -> None:
        sheet = self._sheet
        lines = describe_source(self._card)
        for row, line in enumerate(lines, 1):
            _write_paragraph(sheet, row, line, self._widths).font = _create_font(
                bold=row in (1, len(lines))
            )

        first_row = len(lines) + 3
        self._write_heading(first_row - 1, ["Input", "Value (blank is unknown)", "Valid values"])
        rows = dict(enumerate(self._card.input_features, first_row))
        for row, feature in rows.items():
            self._write_input(row, feature)

        input_cells = {feature.name: f"Calculator!$B${row}" for row, feature in rows.items()}
        writer = _FormulaWriter(input_cells, lambda index: f"Steps!$A${index + 1}")
        for row, definition in enumerate(program.definitions, 1):
            self._steps.cell(row, 1, _check_formula(writer.format(definition)))

        last_row = first_row + len(rows)
        self._write_heading(last_row + 1, ["Result", "", ""])
        names = sorted(program.outputs, key=lambda name: name != "error")
        for row, name in enumerate(names, last_row + 2):
            formula = writer.format(program.outputs[name])
            self._write_output(
                row, name, f'IF(COUNTA($B${first_row}:$B${last_row})=0,"",{formula})'
            )

        hint = (
            "To score many patients, paste a table with its header into the sheet Table, from its "
            "first yellow cell. Its columns may be in any order. For more than "
            f"{TABLE_ROW_COUNT} rows, fill the last row down."
        )
        _write_paragraph(sheet, last_row + len(names) + 3, hint, self._widths)
        for letter, width in _CALCULATOR_WIDTHS.items():
            sheet.column_dimensions[letter].width = width
        _fit_to_page_width(sheet)
        sheet.protection.sheet = True  # without a password: it only prevents accidents

    def _write_heading(self, row: int, texts: Sequence[str]) -> None:
        for column, text in enumerate(texts, 1):
            _write_text(self._sheet, row, column, text, _BOLD).fill = _HEADER_FILL

    def _write_input(self, row: int, feature: Feature) -> None:
        label = f"{feature.name} ({feature.label})" if feature.label else feature.name
        unit = f", in {feature.unit}" if feature.unit and not feature.limits else ""
        _write_text(self._sheet, row, 1, label)
        _write_text(self._sheet, row, 3, feature.valid_values_text + unit)
        cell = self._sheet.cell(row, 2)
        cell.fill, cell.border, cell.protection = (
            _INPUT_FILL,
            _INPUT_BORDER,
            Protection(locked=False),
        )
        cell.alignment = Alignment(horizontal="left")

        if feature.levels:
            cell.number_format = "@"
            for level_row, level in enumerate(feature.levels, 1):
                _write_text(self._steps, level_row, row, level)
            letter = get_column_letter(row)
            source = f"Steps!${letter}$1:${letter}${len(feature.levels)}"
            validation = DataValidation("list", source)
        else:
            limits = [
                min(max(limit, -NOT_A_NUMBER), NOT_A_NUMBER)
                for limit in resolve_bounds(feature.limits)
            ]
            low, high = (format_number(limit).upper() for limit in limits)
            validation = DataValidation("decimal", low, high, operator="between")
        validation.allow_blank = validation.showErrorMessage = True
        validation.error = "Enter one of the valid values, or leave the cell blank for unknown."
        validation.add(cell.coordinate)
        self._sheet.add_data_validation(validation)

    def _write_output(self, row: int, name: str, formula: str) -> None:
        font = _create_font(
            bold=name in ("estimate", "error"), color="B00020" if name == "error" else None
        )
        _write_text(self._sheet, row, 1, self._get_label(name), font)
        cell = self._sheet.cell(row, 2, _check_formula(formula))
        cell.font, cell.number_format = font, _get_number_format(name)
        cell.alignment = Alignment(horizontal="left", vertical="top", wrap_text=True)
        if name in TEXT_OUTPUTS - {"band"}:
            self._sheet.merge_cells(start_row=row, end_row=row, start_column=2, end_column=3)
            self._sheet.row_dimensions[row].height = 45
        if name == "flag":
            text = f"{self._card.flag_rule}. Blank is undecided."
            _write_text(self._sheet, row, 3, text)

    def _get_label(self, name: str) -> str:
        card = self._card
        if name == "estimate":
            unit = f" ({card.total_unit})" if card.total_unit else ""
            return card.link_function.total_name.title() + unit
        if name == "probability" and card.condition:
            return f"Chance of {card.condition}"
        conditions = {
            f"risk_{column.label}": f"Chance of {column.condition}"
            for column in card.link_function.list_risk_columns(card.target)
        }
        kind, _, subject = name.partition("_")
        default = f"{kind.title()}: {subject}" if subject else kind.title()
        return (_LABELS | conditions).get(name, default)


def _write_table(sheet: Worksheet, card: Card, program: Program, row_count: int) -> None:
    """Write the results, then hidden columns of variables, then room for the pasted table.

    Row 1 of the hidden columns has the index of each input among the pasted columns, or 0.
    """
    names = sorted(program.outputs, key=lambda name: name not in _MAIN_OUTPUTS)
    first_variable = len(names) + 1
    first_input = first_variable + max(len(program.definitions), len(card.columns), 1)
    start, end = map(get_column_letter, (first_input, first_input + TABLE_COLUMN_COUNT - 1))
    pasted_header, pasted_row = f"${start}$1:${end}$1", f"${start}{_ROW}:${end}{_ROW}"

    index_cells = {}
    for offset, name in enumerate(card.columns):
        is_match = f"(TRIM({pasted_header})={_quote(name)})"
        index = f"SUMPRODUCT({is_match}*COLUMN({pasted_header}))-COLUMN(${start}$1)+1"
        sheet.cell(1, first_variable + offset, f"=IF(SUMPRODUCT(--{is_match})=1,{index},0)")
        index_cells[name] = f"${get_column_letter(first_variable + offset)}$1"
        _write_text(sheet, 1, first_input + offset, name, _BOLD).fill = _INPUT_FILL
        sheet.column_dimensions[get_column_letter(first_input + offset)].width = len(name) + 6

    input_cells = {name: f"INDEX({pasted_row},MAX(1,{cell}))" for name, cell in index_cells.items()}
    writer = _FormulaWriter(
        input_cells, lambda index: f"{get_column_letter(first_variable + index)}{_ROW}"
    )
    lacks_column = f"MIN(1,{','.join(index_cells.values()) or 1})=0"
    column_error = _quote(f"the header needs each of these once: {', '.join(card.columns)}")
    formulas = []
    for column, name in enumerate(names, 1):
        _write_text(sheet, 1, column, name, _BOLD).fill = _HEADER_FILL
        fallback = column_error if name == "error" else '""'
        result = f"IF({lacks_column},{fallback},{writer.format(program.outputs[name])})"
        formulas.append(_check_formula(f'IF(COUNTA({pasted_row})=0,"",{result})'))
    formulas += [_check_formula(writer.format(definition)) for definition in program.definitions]

    for row in range(2, row_count + 2):
        for column, formula in enumerate(formulas, 1):
            sheet.cell(row, column, formula.replace(_ROW, str(row)))
        for column, name in enumerate(names, 1):
            sheet.cell(row, column).number_format = _get_number_format(name)

    main_count = sum(name in _MAIN_OUTPUTS for name in names)
    for column in range(1, first_input):
        dimensions = sheet.column_dimensions[get_column_letter(column)]
        name = names[column - 1] if column < first_variable else ""
        dimensions.width = 28 if name in TEXT_OUTPUTS - {"band"} else max(11, len(name) + 3)
        dimensions.hidden = column > main_count
        dimensions.outlineLevel = int(main_count < column < first_variable)
    sheet.freeze_panes = "A2"


def _write_printout(sheet: Worksheet, card: Card) -> None:
    printout = card.build_printout()
    widths = [52, *[14] * 6]
    _write_paragraph(sheet, 1, printout.title, widths).font = _BOLD
    row = 3
    for table in printout.tables:
        if table.title:
            _write_paragraph(sheet, row, table.title, widths).font = _BOLD
            row += 1
        for cells in (table.header, *table.rows):
            for column, text in enumerate(cells, 1):
                cell = _write_text(sheet, row, column, text)
                if cells is table.header:
                    cell.fill = _HEADER_FILL
            row += 1
        row += 1

    sentences = [*printout.instructions, *printout.inputs, *printout.metrics, printout.notice]
    for sentence_row, sentence in enumerate(sentences, row):
        _write_paragraph(sheet, sentence_row, sentence, widths)
    for column in range(1, sheet.max_column + 1):
        sheet.column_dimensions[get_column_letter(column)].width = widths[min(column - 1, 1)]
    _fit_to_page_width(sheet)
