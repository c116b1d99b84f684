"""The ventricle locator, on real patients that its network was not trained on."""

import gzip
from hashlib import sha256
from importlib.resources import files
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest

from barocard_scoring.errors import ImageError
from barocard_scoring.images.cine import Cine
from barocard_scoring.images.file_loading import list_image_files, select_image_files
from barocard_scoring.images.locator import measure_ventricle
from barocard_scoring.images.nifti import NiftiStack
from barocard_scoring.images.preprocessing import BLOOD_LEVEL, preprocess_image
from barocard_scoring.images.segmentation import load_segmenter
from barocard_scoring.images.types import FrameSelection, NoVentricleError
from barocard_training.example.phantom import make_phantom_file
from support.images import (
    CINE,
    LOCATOR_CINE,
    MOTION_CINE,
    assert_same_input,
    make_series,
    preprocess_bytes,
)

pytestmark = pytest.mark.slow

NETWORK = files("barocard_scoring.images") / "networks/locator-1.onnx"
PHANTOM_PATH = Path(__file__).parents[1] / "stored/format-1/cine.nii.gz"
SHORT_AXIS_CINE = LOCATOR_CINE.model_copy(update={"plane": (0.62, -0.67, -0.4)})
SHORT_AXIS_SERIES = ["SE7001", "SE8001", "SE9001", "SE10001", "SE11001", "SE12001"]
OTHER_SERIES = ["SE14001", "SE16001", "SE17001", "SE19001", "SE22001"]


def transform_nifti(path, transform):
    """Apply `transform` to the voxels (x, y, slice, time) of a file, and return the new file."""
    image = nibabel.Nifti1Image.from_bytes(gzip.decompress(path.read_bytes()))
    voxels = transform(np.asarray(image.dataobj, np.float32))
    return nibabel.Nifti1Image(voxels.astype(np.float32), image.affine).to_bytes()


def compute_cyclic_distance(first, second, period=20):
    return min((first - second) % period, (second - first) % period)


@pytest.fixture(scope="module")
def stack_path(data):
    return data / "stacks/SCD0002201.nii.gz"


@pytest.fixture(scope="module")
def held_out_results(data):
    """The experts' choices beside the locator's, with each cycle rotated by another amount."""
    table = pd.read_csv(data / "stacks/table.csv").iloc[::3]
    for shift, row in enumerate(table.itertuples(), start=3):
        content = transform_nifti(
            data / "stacks" / row.image, lambda voxels, shift=shift: np.roll(voxels, shift, axis=3)
        )
        frames = preprocess_bytes([content], SHORT_AXIS_CINE).frames
        middle = (row.first_contoured_slice + row.last_contoured_slice) / 2
        table.loc[row.Index, ["slice_error", "diastole_error", "systole_error"]] = (
            abs(frames.slice - middle),
            compute_cyclic_distance(frames.diastole, row.ed_frame + shift),
            compute_cyclic_distance(frames.systole, row.es_frame + shift),
        )
    return table


def test_network_file_never_changes():
    """Stored models depend on it. A better network needs a new name."""
    assert sha256(NETWORK.read_bytes()).hexdigest()[:16] == "84923de4e27771f0"


def test_locator_held_out_slices_are_mid_ventricular(held_out_results):
    assert held_out_results["slice_error"].max() <= 1.5


@pytest.mark.parametrize("column", ["diastole_error", "systole_error"])
def test_locator_held_out_phases_match_experts(column, held_out_results):
    assert held_out_results[column].mean() <= 1.0


@pytest.mark.parametrize("path", ["dicom/SCD0000301", "nifti/SCD0000301_4d.nii.gz"])
def test_locator_weak_contraction_systole_is_near_experts(path, data):
    image = preprocess_image(list_image_files(data / "cine" / path), LOCATOR_CINE)
    assert compute_cyclic_distance(image.frames.systole, 6) <= 2


def test_first_locator_keeps_its_systole_for_stored_models(data):
    settings = CINE.model_copy(update={"finder": "locator-1"})
    paths = list_image_files(data / "cine/dicom/SCD0000301")
    assert preprocess_image(paths, settings).frames.systole == 11


def test_locator_single_slice_finds_phases(stack_path):
    content = transform_nifti(stack_path, lambda voxels: voxels[:, :, 5:6])
    frames = preprocess_bytes([content], LOCATOR_CINE).frames
    assert compute_cyclic_distance(frames.diastole, 19) <= 1
    assert compute_cyclic_distance(frames.systole, 6) <= 1


def test_locator_requested_slice_matches_automatic_choice(stack_path):
    automatic = preprocess_image([stack_path], LOCATOR_CINE)
    requested = FrameSelection(slice=automatic.frames.slice)
    assert_same_input(preprocess_image([stack_path], LOCATOR_CINE, requested), automatic)


def test_locator_bright_fat_does_not_darken_heart(stack_path):
    def add_bright_region(voxels):
        voxels[20:35, 50:70] = 20 * voxels.max()
        return voxels

    image = preprocess_bytes([transform_nifti(stack_path, add_bright_region)], LOCATOR_CINE)
    assert image.pixels[0, 59:69, 59:69].mean() == pytest.approx(255 * BLOOD_LEVEL, rel=0.2)


def test_locator_frames_with_signal_loss_are_avoided(data):
    """Frames 12 to 16 of this patient, who is in the training set, are corrupt."""
    image = preprocess_image([data / "stacks/SCD0003901.nii.gz"], LOCATOR_CINE)
    assert image.pixels[0, 61:67, 61:67].mean() == pytest.approx(255 * BLOOD_LEVEL, rel=0.2)
    assert compute_cyclic_distance(image.frames.systole, 7) <= 1
    assert "signal loss" in image.warnings[0]


def test_locator_slice_above_ventricles_is_rejected(data):
    with pytest.raises(NoVentricleError, match="no beating left ventricle"):
        preprocess_image([data / "stacks/no_ventricle.nii.gz"], LOCATOR_CINE)


@pytest.mark.parametrize("series", OTHER_SERIES)
def test_locator_long_axis_is_rejected(series, data):
    with pytest.raises(ImageError, match=r"another view|no beating left ventricle"):
        preprocess_image(list_image_files(data / "study" / series), SHORT_AXIS_CINE)


@pytest.mark.parametrize(
    "transform",
    [
        lambda voxels: np.random.default_rng(0).random(voxels.shape),
        lambda voxels: voxels[..., :1] + np.random.default_rng(0).normal(0, 2, voxels.shape),
    ],
    ids=["noise", "motionless heart"],
)
def test_locator_cine_without_beat_is_rejected(transform):
    with pytest.raises(NoVentricleError):
        preprocess_bytes([transform_nifti(PHANTOM_PATH, transform)], LOCATOR_CINE)


def test_locator_partial_cycle_without_trigger_times_is_rejected(stack_path):
    content = transform_nifti(stack_path, lambda voxels: voxels[..., :5])
    with pytest.raises(ImageError, match="part of the cardiac cycle"):
        preprocess_bytes([content], LOCATOR_CINE)


@pytest.mark.parametrize("settings", [LOCATOR_CINE, SHORT_AXIS_CINE], ids=["no plane", "plane"])
def test_locator_whole_study_matches_its_short_axis_stack(settings, data):
    paths = list_image_files(data / "study")
    short_axis_paths = [path for path in paths if path.parent.name in SHORT_AXIS_SERIES]
    image = preprocess_image(paths, settings)
    assert [paths[position] for position in image.series.files] == short_axis_paths
    assert image.series.number in (9001, 10001)
    assert_same_input(image, preprocess_image(short_axis_paths, settings))


def test_motion_finder_reports_ventricle_without_changing_input():
    image = preprocess_image([PHANTOM_PATH], MOTION_CINE)
    assert image.has_beating_ventricle
    assert_same_input(image, preprocess_image([PHANTOM_PATH], CINE))


def test_motion_finder_accepts_other_view(data):
    image = preprocess_image(list_image_files(data / "study/SE17001"), MOTION_CINE)
    assert not image.has_beating_ventricle


def test_locator_blank_cine_is_rejected_as_blank():
    with pytest.raises(ImageError, match="is blank"):
        preprocess_bytes(make_series(transform=np.zeros_like), LOCATOR_CINE)


@pytest.mark.parametrize("seed", range(5))
def test_locator_synthetic_pressure_overload_is_accepted(seed):
    """The right ventricle is larger than the left one, and the septum is flat."""
    content = make_phantom_file(3.0, np.random.default_rng(seed))
    assert preprocess_bytes([content], LOCATOR_CINE).has_beating_ventricle


@pytest.mark.parametrize("r_wave_index", [8, 12])
def test_locator_trigger_times_select_diastole_within_plateau(r_wave_index):
    _, (file,) = select_image_files([PHANTOM_PATH])
    cine = NiftiStack(file).list_slices()[0].read_cine()
    frames = cine.frames[[0, 2, 3, 4, 5, 6, 8, 0, 0, 0, 0, 0, 0, 0]]
    cine = Cine(np.roll(frames, -r_wave_index, axis=0), cine.steps, np.arange(14) * 60.0)
    diastole = measure_ventricle(cine, np.zeros(2), load_segmenter()).phases.diastole
    assert compute_cyclic_distance(diastole, 0, period=14) <= 1
