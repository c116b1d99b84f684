"""From a table to an image model: read and check the images, drop the rejected rows, and train."""

from pathlib import Path

import numpy as np

from barocard_scoring.models.image_model import ImageModel
from barocard_scoring.tabular.image_column import ImageColumn
from barocard_training.data.cohort import Cohort
from barocard_training.tip.cohort_images import CohortImages, read_cohort_images
from barocard_training.tip.config import TipConfig
from barocard_training.tip.distributed import DistributedContext
from barocard_training.tip.embedding import fit_image_distance
from barocard_training.tip.image_reader import ImageReader
from barocard_training.tip.review import check_review_path, write_review
from barocard_training.tip.train import train_image_model

IMAGE_CACHE_DIRECTORY = "images"
OUTLIER_WARNING = "image is very unlike the cohort's other images"


def fit_image_model(
    cohort: Cohort, column: ImageColumn, config: TipConfig, checkpoint_directory: Path | None
) -> ImageModel:
    """Train on the rows of `cohort` whose image in `column` is accepted."""
    context = DistributedContext()
    if config.review:
        check_review_path(config.review)

    cache_directory = checkpoint_directory and checkpoint_directory / IMAGE_CACHE_DIRECTORY
    reader = ImageReader(column, context, cache_directory)
    short_axis_size = config.choose_size(cohort, is_short_axis=True)
    other_size = config.choose_size(cohort, is_short_axis=False)
    short_axis_mm, other_mm = (
        config.field_of_view or config.get_architecture(size, cohort).field_of_view_mm
        for size in (short_axis_size, other_size)
    )
    images = read_cohort_images(reader, cohort.rows.tolist(), short_axis_mm, other_mm)
    is_accepted = np.isin(cohort.rows, list(images.accepted))
    cohort = cohort.select_rows(is_accepted)
    images = _mark_outliers(images, cohort)

    # The review comes first, since it is most useful when too many images are rejected.
    if config.review and context.rank == 0:
        write_review(images, config.review)
    images.check_rejected_fraction()
    images.report_warnings()

    pixels, preprocessing = images.stack_pixels(), images.preprocessing
    del images  # it holds a second copy of the pixels
    size = short_axis_size if preprocessing.is_short_axis else other_size
    return train_image_model(cohort, pixels, preprocessing, config, size, checkpoint_directory)


def _mark_outliers(images: CohortImages, cohort: Cohort) -> CohortImages:
    """Warn of each image that the others would reject, by the blocks that need no encoder."""
    if cohort.count_groups() < 2:
        return images
    fit = fit_image_distance(images.stack_pixels(), cohort.group_indices)
    is_outlier = fit.held_out_distances > fit.summary.rejection_distance
    return images.add_warning(cohort.rows[is_outlier].tolist(), OUTLIER_WARNING)
