"""Run exported cards on real engines. A runner takes (card, table) pairs, and returns frames."""

import io
import os
import sqlite3
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import numpy as np
import pandas as pd
from python_calamine import CalamineWorkbook

from barocard_scoring.export.r import write_r_function
from barocard_scoring.export.sql import write_sql
from barocard_scoring.export.translation import TEXT_OUTPUTS
from barocard_scoring.export.workbook import build_workbook
from support.cli import find_executable

_FLAG_VALUES = {"t": 1, "f": 0, "TRUE": 1, "FALSE": 0}


def assert_same_predictions(actual, expected):
    """Require equal values, except for the last digits of a probability. Infinity is null."""
    actual, expected = normalize_predictions(actual), normalize_predictions(expected)
    assert list(actual) == list(expected)
    probability_names = list(expected.filter(like="probability"))
    pd.testing.assert_frame_equal(
        actual[probability_names], expected[probability_names], rtol=1e-12
    )
    pd.testing.assert_frame_equal(
        actual.drop(columns=probability_names),
        expected.drop(columns=probability_names),
        check_exact=True,
    )


def normalize_predictions(predictions):
    columns = {}
    for name, column in predictions.items():
        cells = [None if pd.isna(cell) or cell == "" else cell for cell in column]
        if name in TEXT_OUTPUTS:
            columns[name] = pd.Series([cell or "" for cell in cells], dtype=object)
        else:
            numbers = np.array([_FLAG_VALUES.get(cell, cell) for cell in cells], float)
            columns[name] = np.where(np.isinf(numbers), np.nan, numbers)
    return pd.DataFrame(columns)


def select_outputs(result, table):
    assert list(result)[: table.shape[1]] == list(table)
    return result.iloc[:, table.shape[1] :]


def read_text_csv(source):
    return pd.read_csv(source, dtype=str, keep_default_na=False, skip_blank_lines=False)


def run_duckdb(cases, directory):
    with duckdb.connect(config={"threads": 1}) as connection:
        for card, table in cases:
            connection.register("patients", table)
            yield select_outputs(connection.sql(write_sql(card, "duckdb", "patients")).df(), table)


def run_sqlite(cases, directory):
    with closing(sqlite3.connect(":memory:")) as connection:
        for card, table in cases:
            table.to_sql("patients", connection, if_exists="replace", index=False)
            yield select_outputs(
                pd.read_sql(write_sql(card, "sqlite", "patients"), connection), table
            )


@contextmanager
def run_postgres_server():
    """Yield a function that runs a script on a new cluster, which has only a Unix socket."""
    find_executable("pg_createcluster")  # Debian's server package, whose programs are not on PATH
    programs = max(Path("/usr/lib/postgresql").glob("*/bin/initdb")).parent
    user = "postgres" if os.getuid() == 0 else None  # The server refuses to run as root.
    with TemporaryDirectory() as directory:
        Path(directory).chmod(0o777)
        options = {"user": user, "cwd": directory, "check": True, "stdout": subprocess.DEVNULL}
        initdb_arguments = ["-D", "data", "-U", "test", "-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run([programs / "initdb", *initdb_arguments, "-A", "trust"], **options)
        control = [programs / "pg_ctl", "-D", "data", "-l", "log"]
        settings = f"-k {directory} -c listen_addresses='' -c fsync=off"
        subprocess.run([*control, "-o", settings, "start"], **options)
        try:
            command = [programs / "psql", "-h", directory, "-U", "test", "-X", "-q", "--csv"]
            yield lambda script: subprocess.check_output(
                [*command, "-v", "ON_ERROR_STOP=1", "postgres"], input=script, encoding="utf-8"
            )
        finally:
            subprocess.run([*control, "-m", "immediate", "stop"], **options)


def run_postgres(cases, directory):
    types = {"float64": "double precision", "float32": "real", "int64": "bigint", "bool": "boolean"}
    with run_postgres_server() as run_script:
        for card, table in cases:
            columns = [
                '"{}" {}'.format(name.replace('"', '""'), types.get(str(dtype), "text"))
                for name, dtype in table.dtypes.items()
            ]
            rows = table.to_csv(index=False, header=False, na_rep="\\N")
            script = (
                f"CREATE TEMPORARY TABLE patients ({', '.join(columns)});\n"
                f"COPY patients FROM STDIN (FORMAT csv, NULL '\\N');\n{rows}\\.\n"
                + write_sql(card, "postgres", "patients")
            )
            yield select_outputs(read_text_csv(io.StringIO(run_script(script))), table)


def run_r(cases, directory):
    lines = []
    for index, (card, table) in enumerate(cases):
        (directory / f"{index}.R").write_text(write_r_function(card), encoding="utf-8")
        table.to_csv(directory / f"{index}.csv", index=False)
        lines += [
            f'source("{index}.R")',
            f'data <- read.csv("{index}.csv", check.names = FALSE, blank.lines.skip = FALSE)',
            f'write.csv(predict_card(data), "{index}-result.csv", row.names = FALSE, na = "")',
        ]
    (directory / "run.R").write_text("\n".join(["options(warn = 2)", *lines]))
    command = [find_executable("Rscript"), "--vanilla", "run.R"]
    subprocess.run(
        command,
        cwd=directory,
        check=True,
        env=os.environ | {"LC_ALL": "C.UTF-8", "R_ENABLE_JIT": "0"},
    )
    return [read_text_csv(directory / f"{index}-result.csv") for index in range(len(cases))]


def recalculate_workbooks(workbooks, directory):
    """Return the workbooks' values after LibreOffice has calculated their formulas."""
    names = [f"{index}.xlsx" for index in range(len(workbooks))]
    for name, workbook in zip(names, workbooks, strict=True):
        workbook.save(directory / name)
    profile = f"-env:UserInstallation={(directory / 'profile').as_uri()}"
    command = [find_executable("soffice"), profile, "--headless", "--convert-to", "xlsx"]
    subprocess.run(
        [*command, "--outdir", "out", *names], cwd=directory, check=True, capture_output=True
    )
    return [CalamineWorkbook.from_path(directory / "out" / name) for name in names]


def paste_table(card, table):
    """Return the card's workbook, with `table` pasted in reverse column order."""
    workbook = build_workbook(card, len(table))
    sheet = workbook["Table"]
    first_column = sheet.max_column - len(card.columns) + 1
    table = table.assign(record=range(len(table))).iloc[:, ::-1]
    for row, cells in enumerate([list(table), *table.astype(object).values], 1):
        for column, value in enumerate(cells, first_column):
            cell = sheet.cell(row, column)
            cell.value = None if pd.isna(value) else value
            if isinstance(value, str):
                cell.data_type = "s"
    return workbook


def run_libreoffice(cases, directory):
    workbooks = recalculate_workbooks([paste_table(*case) for case in cases], directory)
    for (card, table), workbook in zip(cases, workbooks, strict=True):
        header, *rows = workbook.get_sheet_by_name("Table").to_python()
        # The workbook omits the columns that are always empty.
        names = list(card.predict(table))
        columns = {
            name: [row[header.index(name)] for row in rows] for name in names if name in header
        }
        yield pd.DataFrame(columns).reindex(columns=names).assign(model=card.label)


RUNNERS = {
    "duckdb": run_duckdb,
    "sqlite": run_sqlite,
    "postgres": run_postgres,
    "r": run_r,
    "libreoffice": run_libreoffice,
}
