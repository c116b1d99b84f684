"""A whole request with a study, beside SimpleITK and eager PyTorch running the same networks.

The peer reads the study with SimpleITK, and then shares barocard's search for the ventricle and its
resampling. It reads from the page cache and has no HTTP, so barocard is timed both ways.
"""

import json
from collections import defaultdict
from functools import partial
from importlib.resources import files
from statistics import median

import nibabel
import numpy as np
import onnx
import pydicom
import SimpleITK
import torch
from onnx.numpy_helper import to_array

from barocard_scoring.images.cine import Cine, LazySlice
from barocard_scoring.images.file_loading import list_image_files
from barocard_scoring.images.locator import locate_ventricle
from barocard_scoring.images.preprocessing import BLOOD_LEVEL, preprocess_image
from barocard_scoring.images.segmentation import PIXEL_SPACING_MM, Segmentation
from barocard_scoring.images.types import LATEST_LOCATOR, LOCATOR_NETWORK
from barocard_scoring.models.network_inputs import encode_inputs
from barocard_scoring.schema.parsing import extract_columns, parse_columns
from common import get_data_directory, print_header, print_row, run_studies
from images import make_synthetic_cohort
from networks import Workload
from scripts.locator.network import VentricleUNet
from server_setup import (
    DIRECTORY,
    REGISTRY,
    build_upload,
    decode_estimates,
    measure_milliseconds,
    run_server,
)

SLICE_COUNT = 12
REPEAT_COUNT = 15
INSTANCE_NUMBER_TAG, TRIGGER_TIME_TAG = "0020|0013", "0018|1060"


def write_study(directory):
    """Write a real stack as 240 DICOM files of 256 × 256, with a real file's header."""
    data_directory = get_data_directory()
    stacks = map(nibabel.load, sorted(data_directory.glob("stacks/SCD???????.nii.gz")))
    stack = next(stack for stack in stacks if stack.shape[2] == SLICE_COUNT)
    voxels = np.asarray(stack.dataobj).repeat(2, axis=0).repeat(2, axis=1)
    affine = np.diag([-1, -1, 1, 1]) @ stack.affine  # DICOM's axes are left and back
    spacings = np.linalg.norm(affine[:3, :2], axis=0)

    dataset = pydicom.dcmread(min(data_directory.glob("cine/dicom/SCD0000401/*")))
    dataset.ImageOrientationPatient = (affine[:3, :2] / spacings).T.ravel().round(6).tolist()
    dataset.PixelSpacing = (spacings[::-1] / 2).round(6).tolist()
    directory.mkdir()
    for number, (slice_index, frame_index) in enumerate(np.ndindex(voxels.shape[2:]), 1):
        dataset.ImagePositionPatient = (affine @ [0, 0, slice_index, 1])[:3].round(4).tolist()
        dataset.InstanceNumber, dataset.TriggerTime = number, 45 * frame_index
        pixels = voxels[:, :, slice_index, frame_index].T.astype(np.int16, order="C")
        dataset.set_pixel_data(pixels, "MONOCHROME2", 16)
        dataset.save_as(directory / f"IM{number}")


class EagerSegmenter:
    """The shipped locator's weights in PyTorch, with batch norms folded and frames in one batch."""

    def __init__(self):
        self.network = VentricleUNet().eval()
        for block in self.network.modules():
            if isinstance(block, torch.nn.Sequential) and isinstance(block[0], torch.nn.Conv2d):
                block[1] = torch.nn.Identity()

        graph = onnx.load(
            files("barocard_scoring.images") / f"networks/{LOCATOR_NETWORK}.onnx"
        ).graph
        parameters = {
            tensor.name: torch.nn.Parameter(torch.tensor(to_array(tensor)), requires_grad=False)
            for tensor in graph.initializer
        }
        for node in graph.node:
            if node.op_type == "Conv":
                _, weight_name, bias_name = node.input
                layer = self.network.get_submodule(weight_name.removesuffix(".weight"))
                layer.weight, layer.bias = parameters[weight_name], parameters[bias_name]

    def segment(self, cines, size, center_mm):
        views = [cine.resample_frames(size, size * PIXEL_SPACING_MM, center_mm) for cine in cines]
        views = np.concatenate(views)
        probabilities = self.network(torch.from_numpy(views[:, None])).sigmoid().numpy()
        return Segmentation(views, probabilities[:, 0], probabilities[:, 1])


def read_slices(directory):
    """Read every file with SimpleITK. Return the slices of the most frequent orientation."""
    stacks = defaultdict(lambda: defaultdict(list))
    for path in directory.rglob("IM*"):
        image = SimpleITK.ReadImage(path, imageIO="GDCMImageIO")
        axes = np.reshape(image.GetDirection(), (3, 3)).T
        position = round(axes[2] @ image.GetOrigin(), 1)
        stacks[tuple(axes[2].round(2))][position].append(image)

    slices = []
    for _, images in sorted(max(stacks.values(), key=len).items()):
        images.sort(key=lambda image: int(image.GetMetaData(INSTANCE_NUMBER_TAG)))
        frames = np.concatenate(list(map(SimpleITK.GetArrayViewFromImage, images)))
        steps = (np.reshape(images[0].GetDirection(), (3, 3)) * images[0].GetSpacing()).T[1::-1]
        times = [float(image.GetMetaData(TRIGGER_TIME_TAG)) for image in images]
        slices.append(LazySlice(len(frames), partial(select_frames, frames, steps, times)))
    return slices


def select_frames(frames, steps, trigger_times_ms, frame_index):
    if frame_index is None:
        return Cine(frames.astype(np.float32), steps, trigger_times_ms)
    return Cine(frames[[frame_index]].astype(np.float32), steps)


def encode_record(model, record):
    names = [feature.name for feature in model.features]
    return parse_columns(model.features, extract_columns(names, [record]), 1)


@torch.inference_mode()
def predict_with_peer(model, network, segmenter, record, directory):
    _, cine, ventricle = locate_ventricle(read_slices(directory), segmenter)
    center_mm, diastole, systole = ventricle.phases
    frame_count = len(cine.frames)
    between = (diastole + (systole - diastole) % frame_count // 2) % frame_count
    settings = model.preprocessing
    views = cine.resample_frames(
        settings.size, settings.field_of_view_mm, center_mm, [diastole, between, systole]
    )
    pixels = np.clip(views * (255 * BLOOD_LEVEL / ventricle.blood_intensity), 0, 255).round()

    values = encode_record(model, record)
    arrays = encode_inputs(model.features, model.inputs, values) | {"image": pixels[None]}
    inputs = {name: torch.from_numpy(array) for name, array in arrays.items()}
    baseline, weights, _ = network(**inputs)
    multipliers = network.network.head.get_multipliers(inputs["cells"])
    return float(baseline + (weights * multipliers).sum())


def predict_without_http(model, record, directory):
    image = preprocess_image(list_image_files(directory), model.preprocessing)
    result = model.score(encode_record(model, record), image.pixels[None])
    model.check_image(image, result.distances[0])
    return result.scores.estimate[0]


def predict_by_http(upload):
    return decode_estimates(upload())[0]


def requests():
    """Alternate between the three, after checking that their estimates agree."""
    data = make_synthetic_cohort(60)
    trainer = Workload(data, "compact", epochs=1).trainer
    fitted = [member.fit() for member in trainer.members]
    model = trainer.export_model(fitted)
    wrapper, _ = trainer.wrap_networks([member.network for member in fitted])
    assert model.preprocessing.finder == LATEST_LOCATOR
    REGISTRY.promote(REGISTRY.publish(model, "plr"))
    record = json.loads((data.directory / "record.json").read_text())
    predict = partial(predict_with_peer, model, wrapper, EagerSegmenter(), record)

    write_study(DIRECTORY / "study")
    studies = {
        "240 files of 256 × 256": DIRECTORY / "study",
        "A whole Siemens study": get_data_directory() / "study",
    }
    print_header("Study", "The peer, ms", "barocard, ms", "barocard by HTTP, ms")
    with run_server("barocard") as client:
        for label, directory in studies.items():
            upload = build_upload(client, json.dumps(record), directory.rglob("IM*"))
            jobs = [
                partial(predict, directory),
                partial(predict_without_http, model, record, directory),
                partial(predict_by_http, upload),
            ]
            estimates = [job() for job in jobs]
            assert np.ptp(estimates) < 0.2, estimates

            runs = [list(map(measure_milliseconds, jobs)) for _ in range(REPEAT_COUNT)]
            peer_ms, *barocard_ms = map(median, zip(*runs, strict=True))
            cells = (f"{duration:.0f} ({peer_ms / duration:.1f}×)" for duration in barocard_ms)
            print_row(label, f"{peer_ms:.0f}", *cells)


if __name__ == "__main__":
    run_studies(requests)
