"""Reading, checking and reviewing a cohort's images before training."""

import os
import re
import shutil
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from threading import Barrier
from types import SimpleNamespace

import nibabel
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from barocard import BarocardError, TIPRegressor, TrainingWarning
from barocard_scoring.images.types import LATEST_LOCATOR, NoVentricleError, Preprocessing
from barocard_scoring.tabular.image_column import ImageColumn
from barocard_training.tip import pipeline
from barocard_training.tip.cohort_images import read_cohort_images
from barocard_training.tip.image_reader import MIN_ROWS_FOR_PROCESSES, ImageReader
from barocard_training.tip.review import write_review

pytestmark = pytest.mark.slow

CINE = Preprocessing(kind="cine", size=128, field_of_view_mm=256, finder="motion")


def make_reader(paths, cache_directory=None, **columns):
    table = pd.DataFrame({"image": list(map(str, paths)), **columns})
    return ImageReader(ImageColumn(table, "image"), cache_directory=cache_directory)


def read_paths(paths, cache_directory=None):
    return read_cohort_images(make_reader(paths, cache_directory), range(len(paths)), 256)


@pytest.fixture
def phantoms(example):
    return sorted(example.glob("images/*"))


@pytest.fixture
def stacks(data):
    return sorted(data.glob("stacks/SCD*1.nii.gz"))[:3]


@pytest.fixture
def other_view(tmp_path, phantoms):
    """A cine of a pulsating bar, which has motion but no ventricle."""
    frames = np.random.default_rng(0).uniform(0, 5, (96, 96, 1, 12))
    for frame, width in enumerate([9, 8, 6, 4, 3, 2, 3, 4, 6, 7, 8, 9]):
        frames[10:86, 48 - width : 48 + width, 0, frame] += 100
    path = tmp_path / "bar.nii"
    nibabel.save(nibabel.Nifti1Image(frames, nibabel.load(phantoms[0]).affine), path)
    return path


@pytest.fixture
def read_log(monkeypatch):
    """The rows that this process reads from their files."""
    rows, read = [], ImageColumn.read

    def read_and_log(column, row, preprocessing):
        rows.append(row)
        return read(column, row, preprocessing)

    monkeypatch.setattr(ImageColumn, "read", read_and_log)
    return rows


@pytest.fixture
def fit_without_training(monkeypatch, discs):
    """Run `fit` on 100 discs with some paths replaced. Return the cohort and images to train on."""
    monkeypatch.setattr(pipeline, "train_image_model", lambda cohort, images, *_: (cohort, images))

    def fit(paths_by_row, **parameters):
        X = discs.X[:100].copy()
        for row, path in paths_by_row.items():
            X.loc[row, "image"] = str(path)
        return TIPRegressor(**parameters).fit(X, discs.y[:100]).model_

    return fit


@pytest.fixture
def noise_path(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (64, 64), np.uint8)
    Image.fromarray(noise).save(tmp_path / "noise.png")
    return tmp_path / "noise.png"


def test_read_cohort_mostly_ventricles_uses_locator(stacks, other_view):
    images = read_paths([other_view, *stacks])
    assert images.preprocessing.finder == LATEST_LOCATOR
    assert isinstance(images.results[0], NoVentricleError)


def test_read_cohort_mostly_other_view_uses_motion_finder(phantoms, other_view):
    images = read_paths([phantoms[0], other_view, other_view])
    assert images.preprocessing.finder == "motion"
    assert images.rejected == {}


def test_read_cohort_first_row_of_other_kind_follows_majority(phantoms, discs):
    images = read_paths([phantoms[0], *discs.X.image[:3]])
    assert images.preprocessing.kind == "still"
    assert list(images.rejected) == [0]


def test_read_cohort_of_cines_enables_dicom_transforms(phantoms):
    assert read_paths(phantoms[:1]).preprocessing.dicom_transforms


def test_read_cohort_of_stills_enables_dicom_transforms(noise_path):
    assert read_paths([noise_path]).preprocessing.dicom_transforms


def test_read_cohort_cine_in_other_plane_is_rejected(phantoms, tmp_path):
    phantom = nibabel.load(phantoms[0])
    affine = phantom.affine.copy()
    directions = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
    affine[:3, :3] = directions[:, [2, 0, 1]] * phantom.header.get_zooms()[:3]
    nibabel.save(nibabel.Nifti1Image(phantom.dataobj, affine), tmp_path / "tilted.nii")
    images = read_paths([*phantoms[:4], tmp_path / "tilted.nii"])
    assert "is another view" in str(images.rejected[4])


def test_read_cohort_short_axis_studies_reads_rows_once(stacks, read_log):
    read_paths(stacks)
    assert sorted(read_log) == [0, 1, 2]


def test_read_rows_two_ranks_share_rows_and_read_them_once(phantoms, read_log):
    messages, barrier = {}, Barrier(2, timeout=60)

    def read_on_rank(rank):
        def gather_bytes(content):
            messages[rank] = content
            barrier.wait()
            return messages.values()

        context = SimpleNamespace(rank=rank, world_size=2, gather_bytes=gather_bytes)
        return ImageReader(make_reader(phantoms).column, context).read_rows(range(5), CINE)

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(read_on_rank, range(2))
    assert sorted(read_log) == [0, 1, 2, 3, 4]
    np.testing.assert_equal(second, first)


def test_read_rows_second_run_uses_cache(phantoms, tmp_path, read_log):
    first = make_reader(phantoms[:1], tmp_path).read_rows([0], CINE)[0]
    second = make_reader(phantoms[:1], tmp_path).read_rows([0], CINE)[0]
    assert read_log == [0]
    np.testing.assert_equal(tuple(second), tuple(first))


def test_read_rows_changed_file_is_read_again(phantoms, tmp_path, read_log):
    path = shutil.copy(phantoms[0], tmp_path)
    make_reader([path], tmp_path / "cache").read_rows([0], CINE)
    os.utime(path, (0, 0))
    make_reader([path], tmp_path / "cache").read_rows([0], CINE)
    assert read_log == [0, 0]


def test_read_rows_changed_frame_selection_bypasses_cache(phantoms, tmp_path):
    make_reader(phantoms[:1], tmp_path).read_rows([0], CINE)
    image = make_reader(phantoms[:1], tmp_path, image_systole=[7]).read_rows([0], CINE)[0]
    assert image.frames.systole == 7


def test_read_rows_truncated_cache_entry_is_read_again(phantoms, tmp_path, read_log):
    make_reader(phantoms[:1], tmp_path).read_rows([0], CINE)
    (entry_path,) = tmp_path.iterdir()
    entry_path.write_bytes(entry_path.read_bytes()[:1000])
    make_reader(phantoms[:1], tmp_path).read_rows([0], CINE)
    assert read_log == [0, 0]


def test_read_rows_in_processes_matches_direct_read(example, phantoms, monkeypatch):
    rows = range(MIN_ROWS_FOR_PROCESSES)
    make_reader(phantoms).read_rows(rows, CINE)  # starts the workers in another directory
    monkeypatch.chdir(example)
    reader = make_reader(path.relative_to(example) for path in phantoms)
    image = reader.read_rows(rows, CINE)[5]
    np.testing.assert_equal(tuple(image), tuple(reader.column.read(5, CINE)))


def test_fit_few_rejected_images_lists_their_rows(fit_without_training):
    with pytest.warns(TrainingWarning, match="left out: in rows 3, 50, the image names no file"):
        fit_without_training({3: "missing.png", 50: "missing.png"})


def test_fit_few_rejected_images_keeps_targets_and_images_aligned(fit_without_training, discs):
    _, all_images = fit_without_training({})
    cohort, images = fit_without_training(dict.fromkeys(range(3, 8), "missing.png"))
    np.testing.assert_array_equal(cohort.y, np.delete(discs.y[:100], range(3, 8)))
    np.testing.assert_array_equal(images, np.delete(all_images, range(3, 8), axis=0))


@pytest.mark.parametrize("rejected_count", [6, 100])
def test_fit_too_many_rejected_images_raises(fit_without_training, rejected_count):
    with pytest.raises(
        BarocardError, match=r"over the limit of 5%: in rows 0, 1, .* names no file"
    ):
        fit_without_training(dict.fromkeys(range(rejected_count), "missing.png"))


def test_fit_outlier_image_is_listed_with_warning(fit_without_training, noise_path):
    with pytest.warns(
        TrainingWarning, match="have warnings, and are used: in row 7, the image is very"
    ):
        fit_without_training({7: noise_path})


@pytest.fixture
def review_page(fit_without_training, noise_path, tmp_path):
    fit_without_training({3: "Jane Doe.png", 7: noise_path}, review=tmp_path / "review.html")
    return (tmp_path / "review.html").read_text()


def test_review_lists_rejected_then_warned_then_fifty_others(review_page):
    rows = re.findall(r"<h3>Row (\d+)", review_page)
    assert rows[:2] == ["3", "7"]
    assert len(set(rows[2:]) - {"3", "7"}) == 50


def test_review_contains_no_path(review_page):
    assert not re.search(r"Jane|\.png", review_page)


def test_review_of_cine_embeds_network_input(phantoms, tmp_path):
    images = read_paths(phantoms[:1])
    write_review(images, tmp_path / "review.html")
    encoded_frames = re.findall(r'base64,([^"]+)', (tmp_path / "review.html").read_text())
    frames = [np.asarray(Image.open(BytesIO(b64decode(text)))) for text in encoded_frames]
    np.testing.assert_array_equal(frames, images.results[0].pixels)


def test_review_is_written_when_too_many_are_rejected(fit_without_training, tmp_path):
    with pytest.raises(BarocardError, match="over the limit"):
        fit_without_training(dict.fromkeys(range(9), ""), review=tmp_path / "review.html")
    assert "Rejected, and left out (9)" in (tmp_path / "review.html").read_text()


def test_review_replaces_earlier_review(review_page, fit_without_training, tmp_path):
    fit_without_training({}, review=tmp_path / "review.html")
    assert "Rejected, and left out (0)" in (tmp_path / "review.html").read_text()


def test_review_does_not_replace_other_file(fit_without_training, noise_path):
    with pytest.raises(BarocardError, match="already exists and is not a review page"):
        fit_without_training({}, review=noise_path)
