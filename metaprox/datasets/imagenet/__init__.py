"""mini-ImageNet and tieredImageNet, in the forms in which people hold them."""

from metaprox.datasets.imagenet.loading import load

__all__ = ["load"]
