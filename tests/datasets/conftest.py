import io
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from metaprox.datasets.images.cache import write_dataset
from metaprox.datasets.images.decoding import decode_all
from metaprox.datasets.images.examples import unlabelled_pictures


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("METAPROX_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def builds(monkeypatch):
    """The source of every dataset that gets decoded."""
    sources = []

    def recording(*args, **options):
        sources.append(options["source"])
        write_dataset(*args, **options)

    monkeypatch.setattr("metaprox.datasets.images.cache.write_dataset", recording)
    return sources


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("METAPROX_TEST_DATA"):
        pytest.skip("METAPROX_TEST_DATA does not name the folder with Omniglot and CIFAR-100")
    return Path(os.environ["METAPROX_TEST_DATA"])


@pytest.fixture(scope="session")
def encode():
    def encode(pixels, kind="PNG"):
        stream = io.BytesIO()
        Image.fromarray(pixels).save(stream, kind)
        return stream.getvalue()

    return encode


@pytest.fixture(scope="session")
def read_images():
    """An image, or a folder of them, as prediction decodes it."""
    return lambda path, preprocessing: np.array(
        list(decode_all(unlabelled_pictures(path), preprocessing))
    )


@pytest.fixture(scope="session")
def write_classes(encode):
    """Writes a folder of random images per class, and returns their pixels by class."""

    def write(root, names, *, count=3, size=32, seed=0):
        random = np.random.default_rng(seed)
        classes = {
            name: random.integers(0, 256, (count, size, size, 3), np.uint8) for name in names
        }
        for name, images in classes.items():
            (root / name).mkdir(parents=True, exist_ok=True)
            for index, image in enumerate(images):
                (root / name / f"{index}.png").write_bytes(encode(image))
        return classes

    return write


@pytest.fixture(scope="session")
def by_class():
    """The images of each class of the given splits."""

    def by_class(*splits):
        return {
            name: images
            for split in splits
            for name, images in zip(
                split.names, np.split(split.images, np.cumsum(split.counts)[:-1]), strict=True
            )
        }

    return by_class
