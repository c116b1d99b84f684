"""A printed model as a LaTeX document. It needs only the packages of a base installation."""

import unicodedata

from barocard_scoring.rendering.tables import DisplayTable, Printout

MAX_UNWRAPPED_LENGTH = 45

_PREAMBLE = r"""\documentclass{article}
\usepackage[a4paper,margin=2cm]{geometry}
\usepackage{array,longtable}
\setlength{\parindent}{0pt}
\setlength{\parskip}{0.4em}
\pagestyle{empty}
\begin{document}"""

_MATH_SYMBOLS = {
    "<": "<",
    ">": ">",
    "|": "|",
    "\\": r"\backslash",
    "{": r"\{",
    "}": r"\}",
    "~": r"\sim",
    "≤": r"\leq",
    "≥": r"\geq",
    "×": r"\times",
    "−": "-",
    "±": r"\pm",
    "·": r"\cdot",
    "°": r"^\circ",
    "→": r"\rightarrow",
    "\N{MICRO SIGN}": r"\mu",
}
_GREEK_LETTERS = dict(
    zip(
        "αβγδεζηθκλμνξπρστφχψωΓΔΘΛΣΦΩ",
        "alpha beta gamma delta epsilon zeta eta theta kappa lambda mu nu xi pi rho sigma tau phi "  # noqa: SIM905
        "chi psi omega Gamma Delta Theta Lambda Sigma Phi Omega".split(),
        strict=True,
    )
)
_REPLACEMENTS = {
    **{symbol: f"${command}$" for symbol, command in _MATH_SYMBOLS.items()},
    **{letter: f"$\\{name}$" for letter, name in _GREEK_LETTERS.items()},
    **{symbol: f"\\{symbol}" for symbol in "#%&_"},
    # Braces prevent ligatures, and keep a row's first character from being an argument of \\.
    **{symbol: f"{{{symbol}}}" for symbol in "[]*-`'"},
    "$": r"{\char36}",
    "^": r"\^{}",
    '"': r"\texttt{\char34}",
}
# The letters and punctuation that pdfLaTeX's default fonts have, and the accents that they take.
_NATIVE_CHARACTERS = "ßæÆœŒøØłŁ–—‘’“”"  # noqa: RUF001
_ACCENT_COMMANDS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)


def render_latex(printout: Printout) -> str:
    """Return the printed card as a document whose tables can be copied into a paper."""
    blocks = [_PREAMBLE, f"\\section*{{{escape_latex(printout.title)}}}"]
    blocks += map(_format_table, printout.tables)
    blocks += map(escape_latex, printout.instructions)
    if printout.inputs:
        blocks += [r"\textbf{Inputs}", "\\\\\n".join(map(escape_latex, printout.inputs))]
    blocks += map(escape_latex, (*printout.metrics, printout.notice))
    source = f"Model: {printout.origin or 'unnamed'}. SHA-256: {printout.checksum}"
    blocks += [f"{{\\footnotesize {escape_latex(source)}}}", r"\end{document}"]
    return "\n\n".join(blocks)


def escape_latex(text: str) -> str:
    """Return `text` as LaTeX. A character that pdfLaTeX lacks is written as its code point."""
    return "".join(map(_escape_character, unicodedata.normalize("NFC", " ".join(text.split()))))


def _escape_character(character: str) -> str:
    if character in _REPLACEMENTS:
        return _REPLACEMENTS[character]
    if " " <= character <= "~" or character in _NATIVE_CHARACTERS:
        return character

    base, *marks = list(unicodedata.normalize("NFKD", character))
    form = unicodedata.decomposition(character).partition(" ")[0]
    if base.isascii() and base.isalnum():
        if form in ("<super>", "<sub>") and not marks:
            return f"${'^' if form == '<super>' else '_'}{{{base}}}$"
        if len(marks) == 1 and marks[0] in _ACCENT_COMMANDS:
            return f"\\{_ACCENT_COMMANDS[marks[0]]}{{{base}}}"
    return f"{{[}}U+{ord(character):04X}{{]}}"


def _format_table(table: DisplayTable) -> str:
    all_rows = [table.header, *table.rows]
    column_types = []
    for index, cells in enumerate(zip(*all_rows, strict=True)):
        alignment = "r" if index and table.is_numeric else "l"
        is_long = max(map(len, cells)) > MAX_UNWRAPPED_LENGTH
        width = 0.6 if index == 0 and len(table.header) == 2 else 0.35
        column_types.append(
            f">{{\\raggedright\\arraybackslash}}p{{{width}\\linewidth}}" if is_long else alignment
        )

    header, *rows = (" & ".join(map(escape_latex, row)) + r" \\" for row in all_rows)
    lines = [f"\\textbf{{{escape_latex(table.title)}}}\\nopagebreak"] if table.title else []
    lines += [f"\\begin{{longtable}}[l]{{{''.join(column_types)}}}", r"\hline", header]
    return "\n".join([*lines, r"\hline", *rows, r"\hline", r"\end{longtable}"])
