"""Plots of the curves that training stores in a model's provenance.

Each takes a model and optionally the axes to draw on. Each returns the figure, and raises
`ModelError` if the model lacks its curve.
"""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from barocard_scoring.errors import ModelError
from barocard_scoring.models.base import Model
from barocard_scoring.models.image_model import ImageModel
from barocard_scoring.schema.parsing import FloatArray
from barocard_training.evaluation.plots.style import (
    BLUE,
    GREY,
    MAX_BARS,
    ORANGE,
    add_unit,
    get_figure,
    open_axes,
    truncate_label,
)

_SOURCE = "Held-out rows of the training table"


def plot_error_by_rules(model: Model, ax: Axes | None = None) -> Figure:
    """Plot a RegScore card's cross-validated MAE against the number of rules."""
    sizes, errors = _get_curve(model, "rules"), _get_curve(model, "mae_by_rules")
    metrics = model.provenance.metrics
    constant = "median" if "mae_of_median" in metrics else "mean"  # format 1 has only the mean's
    with open_axes(ax, model, "Error against size", _SOURCE) as ax:
        ax.plot(sizes, errors, "o-", color=BLUE, label="RegScore")
        if null_error := metrics.get(f"mae_of_{constant}"):
            ax.axhline(null_error, color=GREY, linewidth=1, label=f"always the {constant}")
        if isinstance(suggested_size := model.provenance.chosen.get("suggested_rules"), int):
            ax.axvline(suggested_size, color=ORANGE, linestyle="--", label="suggested size")
        ax.set(xlabel="rules", ylabel=add_unit(model, "cross-validated MAE"))
        ax.locator_params("x", integer=True)
        ax.legend(loc="center right")
    return get_figure(ax)


def plot_mean_weights(model: Model, ax: Axes | None = None) -> Figure:
    """Plot an image model's largest personal weights. A number's is per standard deviation."""
    means, deviations = _get_curve(model, "mean_weights"), _get_curve(model, "weight_deviations")
    indices = np.argsort(-np.hypot(means, deviations))[:MAX_BARS]
    labels = [truncate_label(model.features[index].name) for index in indices]
    is_plr = isinstance(model, ImageModel) and model.head == "plr"
    with open_axes(ax, model, "Personal weights: mean ± SD", _SOURCE, labels) as ax:
        colors = np.where(means[indices] < 0, ORANGE, BLUE).tolist()
        ax.barh(
            range(len(labels)), means[indices], xerr=deviations[indices], color=colors, ecolor=GREY
        )
        ax.axvline(0, color=GREY, linewidth=1)
        ax.set_xlabel(add_unit(model, "weight per SD or level" if is_plr else "points"))
    return get_figure(ax)


def plot_training_curves(model: Model, ax: Axes | None = None) -> Figure:
    """Plot an image model's validation error and losses after each epoch."""
    losses = [(_get_curve(model, "training_loss"), "fine-tuning loss", ORANGE)]
    if model.provenance.curves.get("pretraining_loss"):
        losses.append((_get_curve(model, "pretraining_loss"), "pre-training loss", GREY))
    error_name, error_label = "validation_mae", add_unit(model, "validation MAE")
    if model.link == "logistic":
        error_name, error_label = "validation_log_loss", "validation log loss"
    errors = model.provenance.curves.get(error_name, ())  # an ensemble validates only at its end
    is_new_figure = ax is None
    with open_axes(ax, model, "Training", "The training table") as ax:
        epochs = range(1, len(errors) + 1)
        lines = ax.plot(epochs, errors, ".-", color=BLUE, label="validation error")
        loss_axes = ax.twinx()
        if is_new_figure:  # twinned axes share a position, and the second y axis needs room
            ax.set_position(ax.get_position().shrunk(0.88, 1))
        loss_axes.set_ylabel("loss, relative to the first epoch")
        loss_axes.spines["right"].set_visible(True)
        for curve, label, color in losses:
            epochs = range(1, len(curve) + 1)
            lines += loss_axes.plot(epochs, curve / curve[0], ".--", color=color, label=label)
        ax.set(xlabel="epoch", ylabel=error_label)
        ax.locator_params("x", integer=True)
        ax.legend(handles=lines, loc="upper right")
    return get_figure(ax)


def _get_curve(model: Model, name: str) -> FloatArray:
    if name not in model.provenance.curves:
        raise ModelError(f"this plot needs a curve that the model lacks: {name}")
    return np.array(model.provenance.curves[name])
