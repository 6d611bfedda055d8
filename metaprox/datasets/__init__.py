"""Data on the host, a subpackage for each kind. The names here are those of images."""

from metaprox.datasets.images.loading import load_images
from metaprox.datasets.images.types import ImageClasses, ImageDataset, Preprocessing

__all__ = ["ImageClasses", "ImageDataset", "Preprocessing", "load_images"]
