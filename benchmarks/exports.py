"""Exported SQL on DuckDB and Spark, beside `barocard predict` and a pandas UDF.

The rows are synthetic. BAROCARD_BENCH_ROWS sets their number. Spark needs Java 17 or later.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import SparkSession
from pyspark.sql.functions import pandas_udf, struct

import barocard
from barocard_scoring.export.sql import write_sql
from common import HERE, print_row, run_studies

MODEL = "bundled:mpap"
ROW_COUNT = int(os.environ.get("BAROCARD_BENCH_ROWS", "20000000"))
ROW_GROUP_SIZE = 500_000
WARM_UP_ROW_COUNT = 500_000
RANDOM_CARD_COUNT = 8
VALUE_RANGES = {
    "reveal_score": (1, 15),
    "vmi": (0.2, 2),
    "rvef": (10, 75),
    "systolic_pa_area": (320, 1500),
    "septal_angle_syst": (120, 220),
}


@contextmanager
def open_spark():
    os.environ |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    settings = {
        "spark.ui.enabled": False,
        "spark.ui.showConsoleProgress": False,
        "spark.sql.codegen.hugeMethodLimit": 8000,
    }
    with SparkSession.builder.master("local[2]").config(map=settings).getOrCreate() as spark:
        spark.sparkContext.setLogLevel("ERROR")
        yield spark


def write_records(path, row_count):
    """Write uniform values with two decimal places. 1% of each column is unknown."""
    rng = np.random.default_rng(0)
    schema = pa.schema(dict.fromkeys(VALUE_RANGES, pa.float64()))
    with pq.ParquetWriter(path, schema) as writer:
        for start in range(0, row_count, ROW_GROUP_SIZE):
            size = min(ROW_GROUP_SIZE, row_count - start)
            columns = [
                pa.array(rng.uniform(low, high, size).round(2), mask=rng.random(size) < 0.01)
                for low, high in VALUE_RANGES.values()
            ]
            writer.write_table(pa.table(columns, schema=schema))


def measure_cpu_seconds():
    """Return the CPU time of this process and all its descendants, including finished ones."""
    root = psutil.Process()
    return sum(sum(process.cpu_times()[:4]) for process in [root, *root.children(recursive=True)])


def report_time(label, function, *arguments):
    cpu_start, wall_start = measure_cpu_seconds(), time.perf_counter()
    function(*arguments)
    cpu_seconds, wall_seconds = measure_cpu_seconds() - cpu_start, time.perf_counter() - wall_start
    rate = ROW_COUNT / cpu_seconds / 1e6
    print_row(label, f"{cpu_seconds:.1f}", f"{wall_seconds:.1f}", f"{rate:.2f}")


def build_spark_jobs(spark, card, path):
    """Return the same output columns, from the exported query and from a pandas UDF."""
    patients = spark.read.parquet(str(path))
    patients.createOrReplaceTempView("patients")
    from_sql = spark.sql(write_sql(card, "spark", "patients"))

    @pandas_udf(from_sql.drop(*patients.columns).schema.toNullable())
    def predict(table: pd.DataFrame) -> pd.DataFrame:
        return card.predict(table)

    from_udf = patients.withColumn("result", predict(struct(*card.columns)))
    return {"exported SQL": from_sql, "pandas UDF": from_udf.select(*patients.columns, "result.*")}


def compute_all_columns(frame):
    frame.write.format("noop").mode("overwrite").save()


def print_header():
    print_row(f"{ROW_COUNT:,} rows", "CPU seconds", "Wall seconds", "Million rows per CPU second")


def local_speed():
    card = barocard.load(MODEL)
    print_header()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        path = directory / "records.parquet"
        write_records(path, ROW_COUNT)

        command = [Path(sys.executable).with_name("barocard"), "predict", MODEL, path]
        report_time(
            "`barocard predict`, to CSV",
            subprocess.check_call,
            [*command, "--out", directory / "out.csv"],
        )
        (directory / "out.csv").unlink()

        duckdb.read_parquet(str(path)).create_view("patients")
        scored = duckdb.sql(write_sql(card, "duckdb", "patients"))
        report_time(
            "DuckDB, exported SQL, to Parquet", scored.write_parquet, str(directory / "out.parquet")
        )


def spark_speed():
    card = barocard.load(MODEL)
    print_header()
    with tempfile.TemporaryDirectory() as directory:
        path, warm_up_path = Path(directory, "records.parquet"), Path(directory, "warm-up.parquet")
        write_records(path, ROW_COUNT)
        write_records(warm_up_path, WARM_UP_ROW_COUNT)
        with open_spark() as spark:
            for frame in build_spark_jobs(spark, card, warm_up_path).values():
                compute_all_columns(frame)
            for label, frame in build_spark_jobs(spark, card, path).items():
                report_time(f"Spark, {label}, not written", compute_all_columns, frame)


def spark_agreement():
    """Run the tests' cards on Spark, which is too large a dependency for the test suite."""
    sys.path.insert(0, str(HERE.parent / "tests"))
    from support.engines import assert_same_predictions, select_outputs
    from support.export_cases import build_cases

    cases = build_cases(RANDOM_CARD_COUNT)
    with open_spark() as spark:
        for card, table in cases.values():
            spark.createDataFrame(pa.Table.from_pandas(table)).createOrReplaceTempView("patients")
            result = spark.sql(write_sql(card, "spark", "patients")).toArrow().to_pandas()
            assert_same_predictions(select_outputs(result, table), card.predict(table))
    row_count = sum(len(table) for _, table in cases.values())
    print(f"Spark {spark.version} agrees with predict on {len(cases)} cards and {row_count:,} rows")


if __name__ == "__main__":
    run_studies(spark_agreement, local_speed, spark_speed)
