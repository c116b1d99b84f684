"""Image models on synthetic data: ablations, and how well their points recover known effects."""

import atexit
import shutil
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from barocard_scoring.images.types import DEFAULT_FIELD_OF_VIEW_MM
from barocard_scoring.tabular.image_column import ImageColumn
from barocard_training.data.preparation import CohortRequirements, prepare_cohort
from barocard_training.data.training_input import TrainingInput
from barocard_training.example.records import make_records
from barocard_training.example.writer import write_example
from barocard_training.tip.cohort_images import read_cohort_images
from barocard_training.tip.config import TipConfig
from barocard_training.tip.image_reader import ImageReader
from barocard_training.tip.train import train_image_model
from common import print_header, print_row, run_studies

SEEDS = (0, 1)
PATIENT_COUNT = 1918
SYNTHETIC_EPOCHS = 8  # the validation error has converged by then

VARIANTS = {
    "plain": {"head": "plain"},
    "PLR": {},
    "PRS": {"head": "prs"},
    "PLR, no image": {"use_images": False},
    "PRS, no image": {"head": "prs", "use_images": False},
    "PLR, no pre-training": {"pretrain": False},
    "PRS, no pre-training": {"head": "prs", "pretrain": False},
    "PRS, tertiles": {"head": "prs", "bins": "tertile"},
    "PRS, MDLP": {"head": "prs", "bins": "mdlp"},
    "PLR, the paper's form": {"form": "paper"},
    "PRS, the paper's form": {"head": "prs", "form": "paper"},
    "ResNet, image only": {"use_table": False},
}
SMOOTH_EFFECTS = {
    "a": lambda x: 4 * x,
    "b": lambda x: 2.5 * x**2,
    "c": lambda x: 5 * np.tanh(1.5 * x),
    "d": lambda x: -4 * np.sin(1.5 * x),
}
STEP_EFFECTS = {
    "a": lambda x: 8.0 * (x > 0.5),
    "b": lambda x: -6.0 * (x < -0.3),
    "c": lambda x: 5.0 * (x > 0) + 5.0 * (x > 1),
    "d": lambda x: 7.0 * (x < -0.8),
}


class SyntheticCohort:
    """The example cohort, with its images read once and every fifth patient held out."""

    def __init__(self, directory, patient_count, field_of_view_mm):
        write_example(directory, patient_count, 0)
        table, strain = make_records(patient_count, np.random.default_rng(0))
        paths = pd.DataFrame({"image": [str(directory / path) for path in table["image"]]})
        reader = ImageReader(ImageColumn(paths, "image"))
        images = read_cohort_images(reader, range(len(table)), field_of_view_mm)
        accepted_rows = list(images.accepted)

        self.directory = directory
        self.table = table.iloc[accepted_rows].reset_index(drop=True)
        self.strain = strain[accepted_rows]
        self.features = self.table.drop(columns=["patient", "image", "mpap"])
        self.patient_numbers = self.table["patient"].str[1:].astype(int).to_numpy()
        self.is_test = self.patient_numbers % 5 == 0
        self.images = images.stack_pixels()
        self.preprocessing = images.preprocessing

    def build_cohort(self, X, y):
        X, y = X.assign(image=self.table["image"]), pd.Series(y, name="y")
        training_input = TrainingInput.from_arrays(X, y, self.table["patient"])
        return prepare_cohort(training_input, CohortRequirements(image_column="image"))

    def fit_and_score(self, cohort, seed, use_images=True, checkpoints=None, **settings):
        """Return the model and its test scores. Without `use_images`, all images are black."""
        images = self.images if use_images else np.zeros_like(self.images[..., :32, :32])
        settings = {"epochs": SYNTHETIC_EPOCHS, "size": "compact"} | settings
        config = TipConfig(image="image", seed=seed, **settings)
        train_cohort, train_images = cohort.select_rows(~self.is_test), images[~self.is_test]
        model = train_image_model(
            train_cohort, train_images, self.preprocessing, config, config.size, checkpoints
        )
        test_values = cohort.select_rows(self.is_test).get_feature_values(model.features)
        return model, model.score(test_values, images[self.is_test])


@cache
def make_synthetic_cohort(patient_count=PATIENT_COUNT, field_of_view_mm=DEFAULT_FIELD_OF_VIEW_MM):
    directory = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, directory)
    return SyntheticCohort(Path(directory), patient_count, field_of_view_mm)


def predict_variant(name, data, seed):
    """Return the test estimates. Variants with one seed share a pre-training checkpoint."""
    settings = dict(VARIANTS[name])
    features = data.features if settings.pop("use_table", True) else data.features[[]]
    cohort = data.build_cohort(features, data.table["mpap"])
    _, result = data.fit_and_score(cohort, seed, checkpoints=data.directory, **settings)
    return result.scores.estimate


def ablations():
    """Heads and training stages, on synthetic data."""
    data = make_synthetic_cohort()
    y = data.table["mpap"].to_numpy()[data.is_test]
    names = list(VARIANTS)
    results = Parallel(-1, return_as="generator")(
        delayed(predict_variant)(name, data, seed) for name in names for seed in SEEDS
    )

    print_header("Model", "Test MAE", "Seeds", "Against plain", "R")
    mean_errors = {}
    for name in names:
        estimates = np.array([next(results) for _ in SEEDS])
        errors = np.abs(estimates - y).mean(axis=1)
        mean_errors[name] = errors.mean()
        correlation = np.corrcoef(y, estimates)[0, 1:].mean()
        print_row(
            name,
            f"{errors.mean():.2f}",
            f"{errors.min():.2f} to {errors.max():.2f}",
            f"{errors.mean() / mean_errors['plain'] - 1:+.1%}",
            f"{correlation:.3f}",
        )


def measure_effect_recovery(data, effects, seed, **settings):
    """Return each effect's correlation, the baseline's, and the noise features' share of points."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(len(data.table), 10)), columns=list("abcdefghij"))
    X["a"] = 0.87 * X["a"] + 0.5 * data.strain
    true_points = pd.DataFrame({name: effect(X[name]) for name, effect in effects.items()})
    y = 40 + 6 * data.strain + true_points.sum(axis=1) + rng.normal(0, 3, len(X))
    model, result = data.fit_and_score(data.build_cohort(X, y), seed, pretrain=False, **settings)

    names = [feature.name for feature in model.features]
    points = pd.DataFrame(result.points, X.index[data.is_test], names)
    points = points.reindex(columns=X.columns, fill_value=0)
    correlations = [points[name].corr(true_points[name]) for name in effects]
    baseline_correlation = np.corrcoef(result.baseline, data.strain[data.is_test])[0, 1]
    total_points = points.abs().sum()
    noise_fraction = total_points.drop(list(effects)).sum() / total_points.sum()
    return [*correlations, baseline_correlation, noise_fraction]


def planted():
    """Four known effects, six noise features, and the image, which correlates with `a`."""
    data = make_synthetic_cohort()
    effect_labels = [f"r of {name}" for name in SMOOTH_EFFECTS]
    print_header("Head", "Form", *effect_labels, "r of the baseline", "Noise")
    for head, effects in (("plr", SMOOTH_EFFECTS), ("prs", STEP_EFFECTS)):
        for form in ("faithful", "paper"):
            results = [
                measure_effect_recovery(data, effects, seed, head=head, form=form) for seed in SEEDS
            ]
            *correlations, noise_fraction = np.nan_to_num(results).mean(axis=0)
            cells = [f"{correlation:.2f}" for correlation in correlations]
            print_row(head.upper(), form, *cells, f"{noise_fraction:.1%}")


if __name__ == "__main__":
    run_studies(planted, ablations)
