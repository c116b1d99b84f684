"""TIP as scikit-learn estimators."""

from pathlib import Path
from typing import Any, ClassVar, Self

from sklearn.base import RegressorMixin

from barocard_scoring.errors import TableError
from barocard_scoring.models.image_model import ImageModel
from barocard_scoring.predictions.inference import infer
from barocard_scoring.schema.parsing import FloatArray
from barocard_scoring.tabular.image_column import ImageColumn
from barocard_training.base_classifier import RiskClassifier
from barocard_training.base_estimator import TableEstimator
from barocard_training.data.cohort import Cohort
from barocard_training.data.training_input import SchemaLike, TrainingInput
from barocard_training.tip.cohort_images import CohortImages
from barocard_training.tip.config import TipConfig
from barocard_training.tip.entry_point import fit_images
from barocard_training.tip.image_reader import ImageReader


class _TIPEstimator(TableEstimator):
    """The parameters and the steps that the regressor and the classifier share."""

    _link: ClassVar[str]
    model_: ImageModel

    def __init__(
        self,
        head: str = "plr",
        image: str = "image",
        *,
        form: str = "faithful",
        size: str = "auto",
        n_rules: int = 5,
        bins: str | None = None,
        pretrain: bool = True,
        epochs: int | None = None,
        weights: str | None = None,
        field_of_view: float | None = None,
        checkpoints: str | Path | None = None,
        flag: str | None = None,
        sensitivity: float | None = None,
        cutoff: float | None = None,
        review: str | Path | None = None,
        schema: SchemaLike = None,
        random_state: int | None = 0,
    ) -> None:
        self.head = head
        self.image = image
        self.form = form
        self.size = size
        self.n_rules = n_rules
        self.bins = bins
        self.pretrain = pretrain
        self.epochs = epochs
        self.weights = weights
        self.field_of_view = field_of_view
        self.checkpoints = checkpoints
        self.review = review
        self.flag = flag
        self.sensitivity = sensitivity
        self.cutoff = cutoff
        self.schema = schema
        self.random_state = random_state

    def _fit_model(self, training_input: TrainingInput) -> tuple[ImageModel, Cohort]:
        checkpoints = Path(self.checkpoints) if self.checkpoints else None
        config = self._build_config(TipConfig).model_copy(update={"link": self._link})
        return fit_images(training_input, config, checkpoints)

    def _compute_totals(self, X: Any) -> FloatArray:
        values = self._parse_features(X)
        column = ImageColumn(self._to_dataframe(X), self.model_.image_column)
        preprocessing = self.model_.preprocessing
        results = ImageReader(column).read_rows(range(len(X)), preprocessing)
        images = CohortImages(column, preprocessing, results)
        images.check_rejected_fraction(max_fraction=0)

        predictions = infer(_remove_limits(self.model_), values, list(images.accepted.values()))
        for row, error in predictions.image_errors.items():
            raise TableError(f"in row {row}, the {error}")
        return predictions.get_numbers("estimate")


class TIPRegressor(RegressorMixin, _TIPEstimator):  # type: ignore[misc]
    """A network over an image and a record, which gives each patient their own weights.

    Parameters
    ----------
    head : {"plr", "prs", "plain"}, default="plr"
        A weight for each feature, points for a few rules, or the estimate alone.
    image : str, default="image"
        The column of paths. Each names a file, a DICOM directory or a zip.
    form : {"faithful", "paper"}, default="faithful"
        The paper's heads are for comparison: their points need not estimate the true effects.
    size : {"auto", "small", "compact", "authors"}, default="auto"
        "small" is an ensemble for a few hundred patients, and "compact" one larger network. Both
        train on a CPU. "authors" is TIP's published architecture, which needs a GPU. "auto" is
        "compact", or in `TIPClassifier` "small" for short-axis cines of under 500 patients.
    n_rules : int, default=5
        For PRS: the maximum number of rules in a prediction.
    bins : {"learned", "mdlp", "tertile"}, default=None
        For PRS. None means "learned", or "tertile" in the paper's form.
    pretrain : bool, default=True
        Whether to pre-train, which also uses the rows whose target is missing.
    epochs : int, default=None
        The maximum number of epochs of each stage. None uses the architecture's.
    weights : str, default=None
        The ResNet's initial weights: "imagenet", which is downloaded, or a directory with a
        `model.safetensors`. None initializes them at random.
    field_of_view : float, default=None
        For cines: the side of the square around the heart, in millimeters. None means 160 for the
        size "small", and otherwise 256.
    checkpoints : str or Path, default=None
        A directory from which an interrupted fit resumes. Fits that differ only in their head
        share their pre-training through it. It also caches the preprocessed cines.
    review : str or Path, default=None
        An HTML file to write before training, with the rejected images, the warnings and a sample
        of the others.
    flag : str, default=None
        A condition on the target, such as "ph > 20", that each prediction reports.
    sensitivity : float, default=None
        The sensitivity for which the flag's cutoff is chosen. None maximizes Youden's index.
    cutoff : float, default=None
        A fixed cutoff for the flag, instead of `sensitivity`.
    schema : Schema, dict, str or Path, default=None
        Declared types, units and limits of columns. The others are inferred.
    random_state : int, RandomState instance or None, default=0
        Seeds the split, the initial weights and the augmentation.

    Attributes
    ----------
    model_ : ImageModel
        The exported model. `model_.predict(X)` gives each row's points and weights.
    schema_ : Schema
        The declared schema, completed with what was inferred.

    Examples
    --------
    >>> X = pd.read_csv("cohort.csv")  # doctest: +SKIP
    >>> y, patients = X.pop("mpap"), X.pop("patient")  # doctest: +SKIP
    >>> TIPRegressor("prs").fit(X, y, groups=patients).save("prs")  # doctest: +SKIP
    """

    _link = "identity"

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Train the network, and export it to ONNX.

        Rows whose image is rejected are left out with a warning, up to 5% of all rows.

        Parameters
        ----------
        X : DataFrame of shape (n_samples, n_columns)
            The features, and the column of image paths.
        y : array-like of shape (n_samples,)
            The numeric target. Rows where it is missing are used for pre-training only.
        groups : array-like of shape (n_samples,), default=None
            Each row's patient. A patient's rows are all trained on, or all held out.

        Returns
        -------
        self : TIPRegressor
            The fitted estimator.
        """
        self.model_, cohort = self._fit_model(self._validate_training_input(X, y, groups))
        self.schema_ = cohort.schema
        return self

    def predict(self, X: Any) -> FloatArray:
        """Estimate the target. No limits apply, and an unseen level counts as unknown.

        Parameters
        ----------
        X : DataFrame of shape (n_samples, n_columns)
            The features, and the column of image paths.

        Returns
        -------
        estimates : ndarray of shape (n_samples,)

        Raises
        ------
        BarocardError
            If an image is rejected. `model_.predict` reports that per row instead.
        """
        return self._compute_totals(X)


class TIPClassifier(_TIPEstimator, RiskClassifier):
    """A network over an image, and any record, for a yes-or-no target.

    The baseline and the points add up to a score, and a curve that was fitted on held-out patients
    turns the score into a risk. The parameters are those of `TIPRegressor`, and:

    Parameters
    ----------
    positive : str, default=None
        The class that has the condition.
    flag : str, default=None
        For a numeric target: the condition to learn, such as "ph > 20".

    Attributes
    ----------
    model_ : ImageModel
        The exported model. `model_.predict(X)` gives each row's score, points and probability.
    classes_ : ndarray of shape (2,)
        The class labels, sorted.

    Examples
    --------
    >>> table = pd.read_csv("cohort.csv")  # doctest: +SKIP
    >>> classifier = TIPClassifier().fit(table[["image"]], table["pah"])  # doctest: +SKIP
    >>> classifier.predict_proba(table[["image"]])  # doctest: +SKIP
    """

    _link = "logistic"

    def __init__(
        self,
        head: str = "plr",
        image: str = "image",
        *,
        form: str = "faithful",
        size: str = "auto",
        n_rules: int = 5,
        bins: str | None = None,
        pretrain: bool = True,
        epochs: int | None = None,
        weights: str | None = None,
        field_of_view: float | None = None,
        checkpoints: str | Path | None = None,
        flag: str | None = None,
        sensitivity: float | None = None,
        cutoff: float | None = None,
        review: str | Path | None = None,
        schema: SchemaLike = None,
        random_state: int | None = 0,
        positive: str | None = None,
    ) -> None:
        super().__init__(
            head=head,
            image=image,
            form=form,
            size=size,
            n_rules=n_rules,
            bins=bins,
            pretrain=pretrain,
            epochs=epochs,
            weights=weights,
            field_of_view=field_of_view,
            checkpoints=checkpoints,
            review=review,
            flag=flag,
            sensitivity=sensitivity,
            cutoff=cutoff,
            schema=schema,
            random_state=random_state,
        )
        self.positive = positive

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Train the network, and export it to ONNX.

        Rows whose image is rejected are left out with a warning, up to 5% of all rows.

        Parameters
        ----------
        X : DataFrame of shape (n_samples, n_columns)
            Any features, and the column of image paths.
        y : array-like of shape (n_samples,)
            Two classes, or numbers with `flag`. Rows where it is missing are only pre-trained on.
        groups : array-like of shape (n_samples,), default=None
            Each row's patient. A patient's rows are all trained on, or all held out.

        Returns
        -------
        self : TIPClassifier
            The fitted estimator.
        """
        training_input = self._validate_training_input(X, y, groups)
        model, cohort = self._fit_model(training_input)
        self._set_model(model, training_input, cohort)
        return self


def _remove_limits(model: ImageModel) -> ImageModel:
    """scikit-learn's cross-validation needs an estimate for a value outside the training range."""
    features = [feature.model_copy(update={"limits": None}) for feature in model.features]
    return model.model_copy(update={"features": features})
