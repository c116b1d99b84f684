"""Image models on real data: their error, their rejection rates, and reading a cohort."""

import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path
from time import perf_counter

import nibabel
import numpy as np
import pandas as pd
import psutil
import pydicom
from PIL import Image
from scipy.ndimage import affine_transform, gaussian_filter
from scipy.special import logit
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import brier_score_loss, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from barocard import RegScore, TIPClassifier, TIPRegressor
from barocard_scoring.images.types import LATEST_LOCATOR, Preprocessing
from barocard_scoring.models.image_model import UNUSUAL_IMAGE_WARNING
from barocard_scoring.tabular.image_column import ImageColumn
from barocard_scoring.utils.concurrency import map_in_threads
from barocard_training.tip.image_reader import ImageReader
from common import get_data_directory, print_header, print_row, run_studies

SEEDS = (0, 1, 2)
LONG_AXIS_SERIES = (14001, 16001, 17001, 19001, 22001)
ACDC_CAVITY_LABEL = 3
ACDC_EPOCHS = 10
STUDY_COUNT = 100
VALID = "valid, held out"


def read_image_table(name):
    """Read a data set's `table.csv`, with absolute paths in its `image` column."""
    directory = get_data_directory() / name
    table = pd.read_csv(directory / "table.csv")
    return table.assign(image=[str(directory / path) for path in table["image"]])


def read_volume(path):
    return np.asarray(nibabel.load(path).dataobj)


def read_long_axis_cines():
    """Return an array (x, y, time) for each of the study's five views that are not short-axis."""
    cines = []
    for number in LONG_AXIS_SERIES:
        datasets = map(pydicom.dcmread, (get_data_directory() / f"study/SE{number}").iterdir())
        ordered = sorted(datasets, key=lambda dataset: dataset.TriggerTime)
        cines.append(np.stack([dataset.pixel_array.T for dataset in ordered], axis=-1))
    return cines


def make_noise(shape, count):
    """Return uniform noise, from white to smooth in the first two axes."""
    rng = np.random.default_rng(0)
    sigmas = np.linspace(0, 6, count)
    arrays = [gaussian_filter(rng.random(shape), sigma, axes=(0, 1)) for sigma in sigmas]
    return [array - array.min() for array in arrays]


class ImageWriter:
    """Write arrays, whose first axes are x and y, to files in `directory`."""

    def __init__(self, directory):
        self.directory = Path(directory)
        self.file_count = 0

    def write_still(self, array):
        pixels = np.clip(255 * (array.T / np.quantile(array, 0.999)), 0, 255)
        path = self._get_next_path("png")
        Image.fromarray(pixels.astype(np.uint8)).save(path)
        return path

    def write_cine(self, array, template):
        """Give `array` the geometry of the NIfTI image `template`."""
        volume = array if array.ndim == 4 else array[:, :, None]
        path = self._get_next_path("nii")
        nibabel.save(nibabel.Nifti1Image(volume.astype(np.float32), template.affine), path)
        return path

    def _get_next_path(self, extension):
        self.file_count += 1
        return str(self.directory / f"{self.file_count}.{extension}")


class Outcomes:
    """The predictions of one or more models, by kind of image."""

    def __init__(self):
        self.predictions = defaultdict(list)

    def add_model(self, model, test_table, wrong_images):
        """Predict `test_table`, and its first record with each wrong image. Return the former."""
        self.predictions[VALID].append(model.predict(test_table))
        for kind, paths in wrong_images.items():
            table = test_table.iloc[[0] * len(paths)].assign(image=paths)
            self.predictions[kind].append(model.predict(table))
        return self.predictions[VALID][-1]

    def print_rates(self):
        print()
        print_header("Images", "Predictions", "Rejected", "Warned of")
        for kind, tables in self.predictions.items():
            predictions = pd.concat(tables)
            rejection_rate = predictions["error"].notna().mean()
            is_unusual = predictions["warnings"].str.contains(UNUSUAL_IMAGE_WARNING, na=False)
            print_row(kind, len(predictions), f"{rejection_rate:.1%}", f"{is_unusual.mean():.1%}")


def write_wrong_stills(writer):
    long_axis_frames = [cine[..., frame] for cine in read_long_axis_cines() for frame in (0, 8, 16)]
    return {
        "long-axis MRI": list(map(writer.write_still, long_axis_frames)),
        "noise": list(map(writer.write_still, make_noise((128, 128), 30))),
    }


def write_acdc_frames(writer):
    """Return a table of six short-axis frames per patient, with the cavity's area."""
    rows = []
    for patient in range(1, 101):
        volume = read_volume(get_data_directory() / f"acdc/patient{patient:03}.nii.gz")
        mask = read_volume(get_data_directory() / f"acdc/patient{patient:03}_mask.nii.gz")
        for slice_index, phase in np.ndindex(volume.shape[2:]):
            path = writer.write_still(volume[:, :, slice_index, phase])
            area = np.sum(mask[:, :, slice_index, phase] == ACDC_CAVITY_LABEL)
            rows.append({"patient": patient, "image": path, "phase": phase, "area": area})
    return pd.DataFrame(rows)


def write_sunnybrook_frames(writer):
    """Return each patient's middle contoured slice, at end-diastole and end-systole."""
    paths = []
    for row in read_image_table("stacks").itertuples():
        middle_slice = (row.first_contoured_slice + row.last_contoured_slice) // 2
        cine = read_volume(row.image)[:, :, middle_slice]
        paths += [writer.write_still(cine[..., frame]) for frame in (row.ed_frame, row.es_frame)]
    return paths


def hc18():
    """Fetal ultrasound, with every fifth examination held out, and default settings."""
    X = read_image_table("hc18")
    exams, y = X.pop("exam"), X.pop("hc_mm")
    is_test = exams % 5 == 0
    features = X.drop(columns="image")

    errors, outcomes = defaultdict(list), Outcomes()
    with tempfile.TemporaryDirectory() as directory:
        writer = ImageWriter(directory)
        wrong_images = {
            "short-axis MRI, Sunnybrook": write_sunnybrook_frames(writer),
            "short-axis MRI, ACDC": write_acdc_frames(writer)["image"].tolist()[::6],
            **write_wrong_stills(writer),
        }
        for seed in SEEDS:
            plr = TIPRegressor(random_state=seed).fit(X[~is_test], y[~is_test], exams[~is_test])
            predictions = outcomes.add_model(plr.model_, X[is_test], wrong_images)
            errors["PLR"].append((predictions["estimate"] - y[is_test]).abs().mean())

            card = RegScore(20, random_state=seed)
            card.fit(features[~is_test], y[~is_test], exams[~is_test])
            errors["table alone"].append(
                (card.predict(features[is_test]) - y[is_test]).abs().mean()
            )

    print_header("Model", "Test MAE, mm", "Seeds")
    for name, maes in errors.items():
        print_row(name, f"{np.mean(maes):.2f}", ", ".join(f"{mae:.2f}" for mae in maes))
    outcomes.print_rates()


def acdc():
    """A model of single short-axis frames, with every fifth patient held out."""
    with tempfile.TemporaryDirectory() as directory:
        writer = ImageWriter(directory)
        X = write_acdc_frames(writer)
        patients, y = X.pop("patient"), X.pop("area")
        is_test = patients % 5 == 0
        ultrasound_paths = read_image_table("hc18")["image"].tolist()[::5]
        wrong_images = {"ultrasound": ultrasound_paths, **write_wrong_stills(writer)}

        plr = TIPRegressor(epochs=ACDC_EPOCHS, pretrain=False)
        plr.fit(X[~is_test], y[~is_test], patients[~is_test])
        outcomes = Outcomes()
        outcomes.add_model(plr.model_, X[is_test], wrong_images)
    outcomes.print_rates()


def make_pulsating_cine(path):
    """Return 20 frames (x, y, time) of a still image that shrinks by 15% and expands again."""
    still = np.asarray(Image.open(path), float).T
    center = (np.array(still.shape) - 1) / 2
    scales = 1 + 0.18 * np.sin(np.linspace(0, np.pi, 20, endpoint=False)) ** 2
    frames = [
        affine_transform(still, [scale] * 2, center * (1 - scale), order=1) for scale in scales
    ]
    return np.stack(frames, axis=-1)


def write_wrong_cines(writer, template):
    """Cines with the short-axis header of `template` can only be rejected by their pixels."""
    data_directory = get_data_directory()
    ultrasound_paths = read_image_table("hc18")["image"][::50]
    arrays = {
        "long-axis, with a short-axis header": read_long_axis_cines(),
        "ultrasound, made to pulsate": map(make_pulsating_cine, ultrasound_paths),
        "noise": make_noise((128, 128, 20), 10),
    }
    paths = {
        kind: [writer.write_cine(cine, template) for cine in cines]
        for kind, cines in arrays.items()
    }
    paths["long-axis DICOM"] = [
        str(data_directory / f"study/SE{number}") for number in LONG_AXIS_SERIES
    ]
    paths["a slice above the ventricles"] = [str(data_directory / "stacks/no_ventricle.nii.gz")]
    return paths


def cines():
    """Ejection fraction from the stack, age and sex, by five folds, with the cycles rotated."""
    table = read_image_table("stacks")
    y, folds = table["lv_ef"], table.index % 5
    estimates = pd.DataFrame(index=table.index, columns=["PLR", "table alone", "mean"], dtype=float)
    outcomes, rng = Outcomes(), np.random.default_rng(0)

    with tempfile.TemporaryDirectory() as directory:
        writer = ImageWriter(directory)
        stacks = list(map(nibabel.load, table["image"]))
        paths = [
            writer.write_cine(np.roll(stack.dataobj, rng.integers(20), axis=3), stack)
            for stack in stacks
        ]
        X = table[["age", "sex"]].assign(image=paths)
        wrong_images = write_wrong_cines(writer, stacks[1])

        for fold in range(5):
            is_test = folds == fold
            X_train, y_train = X[~is_test], y[~is_test]
            model = TIPRegressor().fit(X_train, y_train).model_
            predictions = outcomes.add_model(model, X[is_test], wrong_images if fold == 0 else {})
            estimates.loc[is_test, "PLR"] = predictions["estimate"]

            encoder = make_column_transformer(
                (StandardScaler(), ["age"]), (OneHotEncoder(), ["sex"])
            )
            ridge = make_pipeline(encoder, RidgeCV(np.logspace(-2, 3, 11))).fit(X_train, y_train)
            estimates.loc[is_test, "table alone"] = ridge.predict(X[is_test])
            estimates.loc[is_test, "mean"] = y_train.mean()

    print_header("Model", "MAE, percentage points", "Standard error", "R")
    for name, column in estimates.items():
        errors = (column - y).abs()
        print_row(name, f"{errors.mean():.1f}", f"{errors.sem():.1f}", f"{column.corr(y):.2f}")
    outcomes.print_rates()


def get_cpu_seconds():
    """Return the CPU time of this process and of its running workers."""
    processes = [psutil.Process(), *psutil.Process().children()]
    return sum(times.user + times.system for times in map(psutil.Process.cpu_times, processes))


def pah():
    """Pulmonary arterial hypertension from the cine alone, by five folds, with default settings."""
    table = read_image_table("pah")
    X, y, folds = table[["image"]], table["pah"], table.index % 5
    auc_names = "Pooled AUC of the risk", "Pooled AUC of the score", "Mean AUC of the folds"
    print_header("Seed", "Scored", *auc_names, "Brier", "Slope")
    with tempfile.TemporaryDirectory() as cache_directory:
        for seed in SEEDS:
            predictions = []
            for fold in range(5):
                is_test = folds == fold
                classifier = TIPClassifier(random_state=seed, checkpoints=cache_directory)
                model = classifier.fit(X[~is_test], y[~is_test]).model_
                predictions.append(model.predict(X[is_test]))

            scored = table.assign(fold=folds).join(pd.concat(predictions)).dropna(subset="estimate")
            scored = scored.rename(columns={"probability": "risk"})
            fold_aucs = [roc_auc_score(rows.pah, rows.risk) for _, rows in scored.groupby("fold")]
            log_odds = logit(scored[["risk"]].clip(1e-4, 1 - 1e-4))
            slope = LogisticRegression(C=1e9).fit(log_odds, scored.pah).coef_[0, 0]
            metrics = (
                roc_auc_score(scored.pah, scored.risk),
                roc_auc_score(scored.pah, scored.estimate),
                np.mean(fold_aucs),
                brier_score_loss(scored.pah, scored.risk),
                slope,
            )
            print_row(seed, len(scored), *(f"{metric:.3f}" for metric in metrics))


def pah_speed():
    """One whole fit, beside the compact PLR with a noise column and the class as a number."""
    table = read_image_table("pah")
    table = table[table.index % 5 != 0]
    X, y = table[["image"]], table["pah"]
    noise = np.random.default_rng(0).normal(size=len(X))
    TIPClassifier(epochs=1).fit(X[:40], y[:40])  # loads the libraries and starts the workers

    fits = {
        "TIPClassifier": lambda: TIPClassifier().fit(X, y),
        "compact PLR": lambda: TIPRegressor(size="compact").fit(X.assign(noise=noise), y),
    }
    print_header("Model", "CPU time, s")
    for name, fit in fits.items():
        start_cpu_seconds = get_cpu_seconds()
        fit()
        print_row(name, f"{get_cpu_seconds() - start_cpu_seconds:.0f}")


def reading():
    """Preprocess a cohort in which every row is a link to one whole study."""
    preprocessing = Preprocessing(kind="cine", size=128, finder=LATEST_LOCATOR)
    rows = range(STUDY_COUNT)
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, str(row)) for row in rows]
        for path in paths:
            path.symlink_to(get_data_directory() / "study")
        column = ImageColumn(pd.DataFrame({"image": list(map(str, paths))}), "image")
        read_row = partial(column.read, settings=preprocessing)
        reader = ImageReader(column, cache_directory=Path(directory, "cache"))

        read_row(0)  # loads the locator, and fills the page cache
        methods = {
            "one row at a time": lambda: list(map(read_row, rows)),
            "threads": lambda: map_in_threads(read_row, rows),
            "barocard, with starting its workers": lambda: reader.read_rows(rows, preprocessing),
            "barocard, resumed": lambda: reader.read_rows(rows, preprocessing),
        }
        print_header("Method", "Wall time, s", "CPU time, s")
        for name, method in methods.items():
            start_time, start_cpu_seconds = perf_counter(), get_cpu_seconds()
            method()
            cpu_seconds = get_cpu_seconds() - start_cpu_seconds
            print_row(name, f"{perf_counter() - start_time:.1f}", f"{cpu_seconds:.1f}")


if __name__ == "__main__":
    run_studies(pah, pah_speed, hc18, acdc, cines, reading)
