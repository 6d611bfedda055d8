import pytest

from metaprox.datasets import load_images
from metaprox.errors import InputError


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("omniglott", {}, "Choose from omniglot"),
        ("omniglot", {"split": "random"}, "vinyals or lake"),
        ("cifar_fs", {"split": "lake"}, "no split 'lake'"),
        ("images", {"channel_order": "bgr"}, "no channel_order"),
        ("tiered_imagenet", {"channel_order": "gbr"}, "rgb or bgr"),
        ("images", {"size": 0}, "size must be"),
        ("images", {"channels": 4}, "1 or 3"),
        ("tfds/../x", {}, "not of the form"),
    ],
)
def test_bad_options_are_named(cache, tmp_path, name, options, message):
    with pytest.raises(InputError, match=message):
        load_images(name, path=tmp_path, **options)
