"""Image datasets on the host: the benchmarks and one's own, decoded once and memory-mapped."""

from metaprox.datasets.loading import load_images
from metaprox.datasets.types import ImageClasses, ImageDataset, Preprocessing

__all__ = ["ImageClasses", "ImageDataset", "Preprocessing", "load_images"]
