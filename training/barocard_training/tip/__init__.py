"""TIP, the image-and-table network of Du et al. (2024), with the RegScore paper's heads."""
