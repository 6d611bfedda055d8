import shutil
from collections import Counter

import numpy as np
import pytest

from metaprox.datasets import load_images
from metaprox.datasets.images import cifar
from metaprox.datasets.images.files import list_files
from metaprox.datasets.images.splits import published_split
from metaprox.errors import InputError

NAMES = sorted(name for names in published_split("cifar_fs").values() for name in names)
PIXELS = np.random.default_rng(0).integers(0, 256, (2, 100, 32, 32, 3), np.uint8)


@pytest.fixture
def binary(tmp_path, monkeypatch, cache):
    """The publisher's binary version with two images in each class."""
    monkeypatch.setattr(cifar, "_PER_CLASS", 2)
    folder = tmp_path / "data" / "cifar-100-binary"
    folder.mkdir(parents=True)
    (folder / "fine_label_names.txt").write_text("\n".join(NAMES) + "\n\n")
    for name, images in zip(("train.bin", "test.bin"), PIXELS, strict=True):
        records = [
            bytes([0, label]) + b"".join(images[label, ..., c].tobytes() for c in range(3))
            for label in reversed(range(100))
        ]
        (folder / name).write_bytes(b"".join(records))
    return folder


def packed(binary, kind):
    return shutil.make_archive(binary.parents[1] / binary.name, kind, binary.parent)


@pytest.mark.parametrize("name", ["cifar_fs", "fc100"])
def test_both_files_are_pooled_and_split_by_class(binary, by_class, name):
    dataset = load_images(name, path=binary)
    for split, names in published_split(name).items():
        classes = by_class(getattr(dataset, split))
        assert list(classes) == sorted(names)
        for label, images in classes.items():
            assert set(map(bytes, images)) == set(map(bytes, PIXELS[:, NAMES.index(label)].copy()))


def test_every_form_has_the_same_fingerprint(binary, tmp_path, encode):
    for part, images in zip(("train", "test"), PIXELS, strict=True):
        for name, image in zip(NAMES, images, strict=True):
            (tmp_path / "png" / part / name).mkdir(parents=True)
            (tmp_path / "png" / part / name / "0.png").write_bytes(encode(image))
    png_zip = shutil.make_archive(tmp_path / "png", "zip", tmp_path / "png")
    paths = [binary, packed(binary, "gztar"), packed(binary, "zip"), tmp_path / "png", png_zip]
    assert len({load_images("cifar_fs", path=path).fingerprint for path in paths}) == 1


@pytest.mark.parametrize(("cut", "message"), [(1, "truncated"), (3074, "apple has 1")])
def test_a_short_file_is_refused(binary, cut, message):
    (binary / "test.bin").write_bytes((binary / "test.bin").read_bytes()[:-cut])
    with pytest.raises(InputError, match=message):
        load_images("cifar_fs", path=binary)


def test_a_cut_archive_and_a_missing_file_are_named(binary):
    archive = packed(binary, "gztar")
    with open(archive, "r+b") as stream:  # noqa: PTH123
        stream.truncate(400_000)
    with pytest.raises(InputError, match=r"cifar-100-binary\.tar\.gz"):
        load_images("cifar_fs", path=archive)
    (binary / "train.bin").unlink()
    with pytest.raises(InputError, match=r"lacks train\.bin"):
        load_images("cifar_fs", path=binary)


def test_the_real_classes_are_the_listed_ones(real_data):
    found = Counter(file.parts[-2] for file in list_files(real_data / "cifar100.zip"))
    for name in ("cifar_fs", "fc100"):
        assert found == {label: 600 for names in published_split(name).values() for label in names}
