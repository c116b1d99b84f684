"""A small 2-D U-Net that segments the left ventricle's cavity and wall, and its ONNX export."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

CHANNEL_COUNTS = (16, 32, 64, 96)
OUTPUT_STRIDE = 2 ** len(CHANNEL_COUNTS)


def _build_convolution(
    input_channels: int, output_channels: int, *, kernel_size: int = 3, stride: int = 1
) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(
            input_channels, output_channels, kernel_size, stride, (kernel_size - 1) // 2, bias=False
        ),
        nn.BatchNorm2d(output_channels),
        nn.ReLU(),
    )


class VentricleUNet(nn.Module):
    """Map frames (batch, 1, rows, columns) to logits of cavity and wall (batch, 2, rows, columns).

    Frames are non-negative, on any scale, with sides that are multiples of `OUTPUT_STRIDE`. No
    convolution runs at full resolution: contours are smooth, so interpolated logits suffice.
    """

    def __init__(self) -> None:
        super().__init__()
        stem = nn.Sequential(
            _build_convolution(1, CHANNEL_COUNTS[0], kernel_size=6, stride=2),
            _build_convolution(CHANNEL_COUNTS[0], CHANNEL_COUNTS[0]),
        )
        self.encoders = nn.ModuleList([stem])
        self.projections = nn.ModuleList()
        self.decoders = nn.ModuleList()
        for fine_channels, coarse_channels in pairwise(CHANNEL_COUNTS):
            encoder = nn.Sequential(
                _build_convolution(fine_channels, coarse_channels, stride=2),
                _build_convolution(coarse_channels, coarse_channels),
            )
            self.encoders.append(encoder)
            self.projections.insert(0, nn.Conv2d(coarse_channels, fine_channels, 1))
            self.decoders.insert(0, _build_convolution(fine_channels, fine_channels))
        self.bottleneck = _build_convolution(CHANNEL_COUNTS[-1], CHANNEL_COUNTS[-1])
        self.head = nn.Conv2d(CHANNEL_COUNTS[0], 2, 1)

    def forward(self, frames: Tensor) -> Tensor:
        """Segment a batch of frames into cavity and wall."""
        features = _standardize_frames(frames)
        skip_connections = []
        for encoder in self.encoders:
            features = encoder(features)
            skip_connections.append(features)

        features = features + self.bottleneck(skip_connections.pop())
        for projection, decoder in zip(self.projections, self.decoders, strict=True):
            upsampled = functional.interpolate(projection(features), scale_factor=2.0)
            features = decoder(upsampled + skip_connections.pop())
        return functional.interpolate(self.head(features), scale_factor=2.0, mode="bilinear")


def _standardize_frames(frames: Tensor) -> Tensor:
    """Standardize the square root of each frame, which limits the influence of bright fat."""
    roots = frames.sqrt()
    centered = roots - roots.mean(dim=(2, 3), keepdim=True)
    variance = (centered * centered).mean(dim=(2, 3), keepdim=True)
    return centered / (variance + 1e-12).sqrt()


def export_network(network: VentricleUNet) -> bytes:
    """Serialize `network` as ONNX, with the input `frames` and the output `logits`."""
    batch_size = torch.export.Dim("batch_size")
    side = OUTPUT_STRIDE * torch.export.Dim("side", min=2, max=64)
    program = torch.onnx.export(
        network.cpu().eval(),
        (torch.rand(2, 1, 64, 64),),
        input_names=["frames"],
        output_names=["logits"],
        dynamic_shapes=({0: batch_size, 2: side, 3: side},),
        verbose=False,
    )
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with the paths of the training machine
    return bytes(model.SerializeToString())
