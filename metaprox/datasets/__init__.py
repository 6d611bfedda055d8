"""Image datasets on the host: the benchmarks and one's own, decoded once and memory-mapped."""

from metaprox.datasets.folders import list_images, read_class_folder, read_images
from metaprox.datasets.inspection import inspect_images
from metaprox.datasets.loading import load_images
from metaprox.datasets.types import ImageClasses, ImageDataset, Preprocessing

__all__ = [
    "ImageClasses",
    "ImageDataset",
    "Preprocessing",
    "inspect_images",
    "list_images",
    "load_images",
    "read_class_folder",
    "read_images",
]
