"""TIP as a scikit-learn estimator."""

from pathlib import Path
from typing import Any, Self

from sklearn.base import RegressorMixin

from barocard_scoring.errors import TableError
from barocard_scoring.images.types import DEFAULT_FIELD_OF_VIEW_MM
from barocard_scoring.models.image_model import ImageModel
from barocard_scoring.predictions.inference import infer
from barocard_scoring.schema.parsing import FloatArray
from barocard_scoring.tabular.image_column import ImageColumn
from barocard_training.base_estimator import TableEstimator
from barocard_training.data.training_input import SchemaLike
from barocard_training.tip.cohort_images import CohortImages
from barocard_training.tip.config import TipConfig
from barocard_training.tip.entry_point import fit_images
from barocard_training.tip.image_reader import ImageReader


class TIPRegressor(RegressorMixin, TableEstimator):  # type: ignore[misc]
    """A network over an image and a record, which gives each patient their own weights.

    Parameters
    ----------
    head : {"plr", "prs", "plain"}, default="plr"
        A weight for each feature, points for a few rules, or the estimate alone.
    image : str, default="image"
        The column of paths. Each names a file, a DICOM directory or a zip.
    form : {"faithful", "paper"}, default="faithful"
        The paper's heads are for comparison: their points need not estimate the true effects.
    size : {"compact", "authors"}, default="compact"
        "compact" trains on a CPU. "authors" is TIP's published architecture, which needs a GPU.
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
        `model.safetensors`. None initialises them at random.
    field_of_view : float, default=256
        For cines: the side of the square around the heart, in millimetres.
    checkpoints : str or Path, default=None
        A directory from which an interrupted fit resumes. Fits that differ only in their head
        share their pre-training through it. It also caches the preprocessed cines.
    review : str or Path, default=None
        An HTML file to write before training, with the rejected and doubtful images and a sample
        of the others.
    flag : str, default=None
        A condition on the target, such as "ph > 20", that each prediction reports.
    sensitivity : float, default=None
        The sensitivity for which the flag's cutoff is chosen. None maximises Youden's index.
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

    model_: ImageModel

    def __init__(
        self,
        head: str = "plr",
        image: str = "image",
        *,
        form: str = "faithful",
        size: str = "compact",
        n_rules: int = 5,
        bins: str | None = None,
        pretrain: bool = True,
        epochs: int | None = None,
        weights: str | None = None,
        field_of_view: float = DEFAULT_FIELD_OF_VIEW_MM,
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
        checkpoints = Path(self.checkpoints) if self.checkpoints else None
        config = self._build_config(TipConfig)
        self.model_, cohort = fit_images(
            self._validate_training_input(X, y, groups), config, checkpoints
        )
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
        values = self._parse_features(X)
        column = ImageColumn(self._to_dataframe(X), self.model_.image_column)
        preprocessing = self.model_.preprocessing
        results = ImageReader(column).read_rows(range(len(X)), preprocessing)
        images = CohortImages(column, preprocessing, results)
        images.check_rejected_fraction(max_fraction=0)

        predictions = infer(self.model_, values, list(images.accepted.values()))
        for row, error in predictions.image_errors.items():
            raise TableError(f"in row {row}, the {error}")
        return predictions.get_numbers("estimate")
