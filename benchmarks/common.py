"""What the benchmarks share: the public tables, which docs/benchmarks.md credits, and the peers."""

import json
import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedKFold, StratifiedShuffleSplit

from barocard import TrainingWarning

HERE = Path(__file__).resolve().parent
PEERS = HERE.parent / ".peers"

TARGETS = {
    "diabetes": "progression",
    "nhanes_sbp": "BPSysAve",
    "support2_aps": "aps",
    "parkinsons": "total_UPDRS",
    "abalone": "rings",
    "wine_white": "quality",
    "ames": "Sale_Price",
}
GROUPS = {"parkinsons": "subject#", "catheter_mpap": "patient"}
# For each classification problem: its file, the condition, and the columns that are not features.
BINARY_PROBLEMS = {
    "mushroom": ("tables/mushroom", "type == 'poisonous'", ["type"]),
    "vertebral": ("tables/vertebral", "`class` == 'Abnormal'", ["class"]),
    "cleveland": ("tables/cleveland", "disease == 1", ["disease"]),
    "mammographic": ("tables/mammographic", "severity == 1", ["severity"]),
    "indo": ("cases/indo_empty_card", "y == 1", ["y"]),
    "support, 800 rows": ("cases/rare_optimism", "y == 1", ["y"]),
    "support, 1,500 rows": ("cases/rare_43_rules", "y == 1", ["y"]),
    "flchain": ("cases/flchain_leak", "death == 1", ["death", "chapter"]),
    "nhanes, ≥ 140": ("tables/nhanes_sbp", "BPSysAve >= 140", ["BPSysAve"]),
    "support, ≥ 45": ("tables/support2_aps", "aps >= 45", ["aps"]),
}

warnings.simplefilter("ignore", TrainingWarning)


class Dataset(NamedTuple):
    name: str
    X: pd.DataFrame
    y: pd.Series
    groups: pd.Series | None

    @property
    def folds(self) -> np.ndarray:
        """The row's position modulo 5, or its group's rank."""
        if self.groups is None:
            return np.arange(len(self.y)) % 5
        return np.unique(self.groups, return_inverse=True)[1] % 5


def get_data_directory() -> Path:
    """Return every benchmark's first argument."""
    if len(sys.argv) < 2 or not Path(sys.argv[1], "tables").is_dir():
        sys.exit(f"usage: {sys.argv[0]} DATA [STUDY...], where DATA holds tables, cine and hc18")
    return Path(sys.argv[1]).resolve()


def run_studies(*studies) -> None:
    """Run the studies that the command line names after DATA, or all of them."""
    get_data_directory()
    studies_by_name = {study.__name__: study for study in studies}
    if not studies_by_name.keys() >= set(sys.argv[2:]):
        sys.exit(f"the studies are {', '.join(studies_by_name)}")
    for name in sys.argv[2:] or studies_by_name:
        print(f"\n{name}\n", flush=True)
        studies_by_name[name]()


def run_peer_job(peer: str, job: str, threads: int = 1, /, **arguments):
    """Run a function of peer_jobs.py in a peer's environment."""
    arrays = {key: value for key, value in arguments.items() if isinstance(value, np.ndarray)}
    settings = json.dumps({key: value for key, value in arguments.items() if key not in arrays})
    with tempfile.TemporaryDirectory() as directory:
        np.savez(Path(directory, "arrays.npz"), **arrays)
        command = [PEERS / peer / "bin/python", HERE / "peer_jobs.py", job, directory, settings]
        thread_limits = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], str(threads))
        process = subprocess.run(
            command, env=os.environ | thread_limits, capture_output=True, text=True
        )
        assert not process.returncode, process.stderr
        return json.loads(Path(directory, "result.json").read_text())


def read_tables(targets=TARGETS) -> Iterator[Dataset]:
    for name, target in targets.items():
        X = pd.read_csv(
            get_data_directory() / f"tables/{name}.csv", keep_default_na=False, na_values=[""]
        )
        yield Dataset(name, X, X.pop(target), X.pop(GROUPS[name]) if name in GROUPS else None)


def read_binary_tables() -> Iterator[Dataset]:
    for name, (path, condition, dropped) in BINARY_PROBLEMS.items():
        X = pd.read_csv(get_data_directory() / f"{path}.csv", keep_default_na=False, na_values=[""])
        yield Dataset(name, X.drop(columns=dropped), X.eval(condition).rename(None), None)


def declare_limits(X: pd.DataFrame) -> dict:
    """Return a schema with wide limits, so that training asks nothing about a small sample."""
    numbers = X.loc[:, X.nunique() > 2].select_dtypes("number")
    bounds = 5 * numbers.abs().max().astype(float)
    return {
        "columns": [{"name": name, "limits": [-bound, bound]} for name, bound in bounds.items()]
    }


def split_by_class(y: pd.Series) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return five stratified folds, or for a large table one split with 4,000 training rows."""
    if len(y) > 5000:
        return list(StratifiedShuffleSplit(1, train_size=4000, random_state=0).split(y, y))
    return list(StratifiedKFold(5, shuffle=True, random_state=0).split(y, y))


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*cells: str) -> None:
    print_row(*cells)
    print("|---" * len(cells) + "|")
