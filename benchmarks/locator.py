"""The ventricle locator against the motion-based finder: `python benchmarks/locator.py DATA`."""

import argparse
import gzip
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd

from barocard_scoring.errors import ImageError
from barocard_scoring.images.cine import Cine, LazySlice
from barocard_scoring.images.file_loading import ImageFile, list_image_files, select_image_files
from barocard_scoring.images.locator import TRACKING_SIZE, find_ventricle_center, track_ventricle
from barocard_scoring.images.nifti import NiftiStack
from barocard_scoring.images.preprocessing import preprocess_image
from barocard_scoring.images.segmentation import PIXEL_SPACING_MM, load_segmenter
from barocard_scoring.images.types import LATEST_LOCATOR, Preprocessing
from scripts.locator.dataset import Patient, read_patients
from scripts.locator.overload import CAVITY_LABEL

FRAME_COUNT = 20
ROTATION_COUNT = 2
ACDC_CAVITY_LABEL = 3
OTHER_VIEW_SERIES = ("SE14001", "SE16001", "SE17001", "SE19001", "SE22001")

MOTION = Preprocessing(kind="cine", size=128, field_of_view_mm=256)
LOCATOR = MOTION.model_copy(update={"finder": LATEST_LOCATOR})


def load_nifti(path: Path) -> nibabel.Nifti1Image:
    return nibabel.Nifti1Image.from_bytes(gzip.decompress(path.read_bytes()))


def to_files(voxels: np.ndarray, affine: np.ndarray) -> list[ImageFile]:
    return [ImageFile("", nibabel.Nifti1Image(voxels, affine).to_bytes())]


def is_rejected(files: list, settings: Preprocessing) -> bool:
    try:
        preprocess_image(files, settings)
    except ImageError:
        return True
    return False


def compute_cyclic_distance(first: int, second: int) -> int:
    return min((first - second) % FRAME_COUNT, (second - first) % FRAME_COUNT)


def measure_patient(patient: Patient, rng: np.random.Generator) -> list[dict]:
    """Compare each finder with the experts, on randomly rotated cycles without trigger times."""
    image = load_nifti(patient.image_path)
    middle = (patient.first_slice + patient.last_slice) / 2
    rows = []
    for shift in rng.choice(FRAME_COUNT, ROTATION_COUNT, replace=False).tolist():
        stack = np.roll(np.asarray(image.dataobj), shift, axis=3)
        for finder, settings, voxels in (
            ("motion", MOTION, stack),
            ("locator", LOCATOR, stack),
            ("locator, one slice", LOCATOR, stack[:, :, [int(middle)]]),
        ):
            row = {"patients": "held out" if patient.is_held_out else "training", "finder": finder}
            try:
                frames = preprocess_image(to_files(voxels, image.affine), settings).frames
            except ImageError:
                rows.append(row | {"rejected": 1})
                continue
            row["diastole"] = compute_cyclic_distance(frames.diastole, patient.diastole + shift)
            row["systole"] = compute_cyclic_distance(frames.systole, patient.systole + shift)
            row["slice"] = abs(frames.slice - middle) if voxels is stack else np.nan
            rows.append(row | {"rejected": 0})
    return rows


def benchmark_phases(data_directory: Path) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    patients = read_patients(data_directory / "stacks")
    rows = pd.DataFrame([row for patient in patients for row in measure_patient(patient, rng)])
    return rows.groupby(["patients", "finder"]).agg(
        cines=("rejected", "size"),
        rejected=("rejected", "sum"),
        diastole_error=("diastole", "mean"),
        systole_error=("systole", "mean"),
        worst_systole=("systole", "max"),
        worst_slice=("slice", "max"),
    )


def read_slices(path: Path) -> list[LazySlice]:
    return NiftiStack(select_image_files([path])[1][0]).list_slices()


def measure_segmentation(cine: Cine, labels: Cine, cavity_label: int) -> list[float]:
    """Return the Dice at end-diastole and end-systole, and whether the center is in the cavity."""
    segmenter = load_segmenter()
    lazy_slice = LazySlice(2, lambda index: cine._replace(frames=cine.frames[[index]]))
    center_mm = find_ventricle_center(lazy_slice, segmenter)
    predicted = track_ventricle(cine, center_mm, segmenter).cavity > 0.5

    cavity = Cine(np.float32(labels.frames == cavity_label), labels.steps)
    expected = cavity.resample_frames(TRACKING_SIZE, TRACKING_SIZE * PIXEL_SPACING_MM, center_mm)
    overlap = (predicted & (expected > 0.5)).sum(axis=(1, 2))
    # The whole true cavity counts, so that a crop that misses it scores 0.
    area_ratio = np.linalg.norm(labels.steps, axis=1).prod() / PIXEL_SPACING_MM**2
    dice = 2 * overlap / (predicted.sum(axis=(1, 2)) + area_ratio * cavity.frames.sum(axis=(1, 2)))

    is_center_inside = cavity.resample_frames(1, PIXEL_SPACING_MM, center_mm)[0].item() > 0.5
    return [*dice, dice.mean(), float(is_center_inside)]


def benchmark_segmentation(data_directory: Path) -> pd.DataFrame:
    """Segment each patient's middle slice at both phases, around the center that is found."""
    rows = []
    for mask_path in sorted((data_directory / "acdc").glob("*_mask.nii.gz")):
        image_path = mask_path.with_name(mask_path.name.replace("_mask", ""))
        cine, labels = (read_slices(path)[1].decode(None) for path in (image_path, mask_path))
        rows.append(["ACDC", *measure_segmentation(cine, labels, ACDC_CAVITY_LABEL)])

    for patient in read_patients(data_directory / "stacks"):
        if patient.is_held_out:
            index = (patient.first_slice + patient.last_slice) // 2
            cine = read_slices(patient.image_path)[index].decode(None)
            cine = cine._replace(frames=cine.frames[[patient.diastole, patient.systole]])
            labels = read_slices(patient.mask_path)[index].decode(None)
            rows.append(["held out", *measure_segmentation(cine, labels, CAVITY_LABEL)])

    columns = ["patients", "Dice, diastole", "Dice, systole", "Dice", "center inside"]
    return pd.DataFrame(rows, columns=columns).groupby("patients").agg(["mean", "median"])


def benchmark_rejections(data_directory: Path) -> pd.DataFrame:
    """Count what the locator rejects on its own, without the check of the plane."""
    rng = np.random.default_rng(0)
    inputs = {
        "long-axis and outflow cines": [
            list_image_files(data_directory / "study" / name) for name in OTHER_VIEW_SERIES
        ],
        "slices outside the ventricle": [[data_directory / "stacks/no_ventricle.nii.gz"]],
        "noise": [],
        "one frame repeated, with noise": [],
    }
    for patient in read_patients(data_directory / "stacks"):
        if not patient.is_held_out:
            continue
        image = load_nifti(patient.image_path)
        stack = np.asarray(image.dataobj, np.float32)
        for index in range(stack.shape[2]):
            if not patient.first_slice - 1 <= index <= patient.last_slice + 1:
                files = to_files(stack[:, :, [index]], image.affine)
                inputs["slices outside the ventricle"].append(files)

        frame = stack[:, :, [(patient.first_slice + patient.last_slice) // 2], :1]
        noise = rng.normal(0, 0.05 * frame.mean(), (*frame.shape[:3], FRAME_COUNT))
        inputs["noise"].append(to_files(noise, image.affine))
        inputs["one frame repeated, with noise"].append(to_files(frame + noise, image.affine))

    counts = {
        kind: (len(uploads), sum(is_rejected(files, LOCATOR) for files in uploads))
        for kind, uploads in inputs.items()
    }
    return pd.DataFrame.from_dict(counts, orient="index", columns=["cines", "rejected"])


def measure_cpu_milliseconds(function: Callable[[], object], repeat_count: int = 5) -> float:
    durations = []
    for _ in range(repeat_count):
        start_time = time.process_time()
        function()
        durations.append(time.process_time() - start_time)
    return 1000 * min(durations)


def benchmark_speed(data_directory: Path) -> pd.DataFrame:
    rows = {}
    for name in ("study", "cine/dicom/SCD0000301", "cine/nifti/SCD0000301_4d.nii.gz"):
        paths = list_image_files(data_directory / name)
        files = [ImageFile(path.name, path.read_bytes()) for path in paths]
        rows[f"{name} ({len(files)} files)"] = [
            measure_cpu_milliseconds(partial(preprocess_image, files, settings))
            for settings in (MOTION, LOCATOR)
        ]
    return pd.DataFrame.from_dict(rows, orient="index", columns=["motion, ms", "locator, ms"])


STUDIES = {
    "phases": benchmark_phases,
    "segmentation": benchmark_segmentation,
    "rejections": benchmark_rejections,
    "speed": benchmark_speed,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("studies", nargs="*", choices=list(STUDIES))
    arguments = parser.parse_args()
    for name in arguments.studies or STUDIES:
        print(
            name, STUDIES[name](arguments.data_directory).round(3).to_string(), sep="\n", end="\n\n"
        )


if __name__ == "__main__":
    main()
