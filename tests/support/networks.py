"""Image models whose networks are written by hand, so that no test waits for training."""

from hashlib import sha256

import onnx

from barocard_scoring.models.image_model import ImageModel

_BRIGHTNESS_NETWORK = """
<ir_version: 9, opset_import: ["" : 17]>
brightness (uint8[n, 3, size, size] image, float[n, 0] cells)
    => (float[n] baseline, float[n, 0] weights) {
    pixels = Cast<to = 1>(image)
    baseline = ReduceMean<axes = [1, 2, 3], keepdims = 0>(pixels)
    weights = Identity(cells)
}
"""


def make_brightness_classifier(preprocessing):
    """Make a diagnosis without features, whose score is the mean of the image's pixels."""
    network = onnx.parser.parse_model(_BRIGHTNESS_NETWORK).SerializeToString()
    model = ImageModel(
        format=3,
        kind="image",
        link="logistic",
        head="plain",
        target={"name": "pah", "classes": ["no", "yes"]},
        risk={"intercept": -0.5, "slope": 0.01},
        features=(),
        inputs=(),
        image_column="image",
        preprocessing=preprocessing,
        places=2,
        network_sha256=sha256(network).hexdigest(),
    )
    return model.with_network(network)
