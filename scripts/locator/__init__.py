"""Training of the left-ventricle segmentation network that `barocard_scoring.images` ships."""
