import importlib.util
import io
import socket
import sys
import zipfile

import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image

from metaprox.datasets import load_images
from metaprox.errors import InputError

pytestmark = pytest.mark.usefixtures("cache")
HAS_TENSORFLOW = importlib.util.find_spec("tensorflow") is not None
NAMES = ["zebra", "ant", "moth", "bee", "yak", "cat"]
INK = np.random.default_rng(0).random((6, 3, 8, 8)) > 0.5


class MetaproxGlyphs(tfds.core.GeneratorBasedBuilder):
    """Like TFDS's Omniglot: 1-bit PNGs, unsorted labels, and a split that repeats another."""

    VERSION = tfds.core.Version("1.0.0")
    # TFDS's own search for this needs a package of the tensorflow extra.
    code_path = tfds.core.Path(__file__)

    def _info(self):
        features = {"picture": tfds.features.Image(), "kind": tfds.features.ClassLabel(names=NAMES)}
        return tfds.core.DatasetInfo(
            builder=self,
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("picture", "kind"),
        )

    def _split_generators(self, dl_manager):
        drawings = {"train": (0, 1), "test": (2,), "small": (0,)}
        splits = {split: self._generate_examples(chosen) for split, chosen in drawings.items()}
        return splits | {"hidden": self._generate_examples((1,), labelled=False)}

    def _generate_examples(self, drawings, labelled=True):
        for label in range(len(NAMES)):
            for drawing in drawings:
                png = io.BytesIO()
                Image.fromarray(INK[label, drawing]).save(png, "PNG")
                example = {"picture": png.getvalue(), "kind": label if labelled else -1}
                yield f"{label}/{drawing}", example


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setattr(socket, "getaddrinfo", lambda *args: pytest.fail("TFDS looked up a host"))
    monkeypatch.setattr(socket.socket, "connect", lambda *args: pytest.fail("TFDS went online"))


def load(path, name="metaprox_glyphs"):
    return load_images(f"tfds/{name}", path=path, size=8, channels=1)


def test_a_dataset_is_prepared_pooled_and_split_by_class(tmp_path, by_class, builds, monkeypatch):
    dataset = load(tmp_path / "tfds")
    classes = by_class(dataset.train, dataset.validation, dataset.test)
    assert sorted(classes) == sorted(NAMES)
    for name, ink in zip(NAMES, INK, strict=True):
        assert sorted(map(bytes, classes[name])) == sorted(map(bytes, ink * np.uint8(255)))
    monkeypatch.delattr(tfds, "builder")
    assert load(tmp_path / "tfds").fingerprint == dataset.fingerprint
    assert len(builds) == 1


@pytest.mark.parametrize(
    "published",
    [
        {"train": (0, 1), "val": (2, 3), "test": (4, 5)},
        {"train": (0, 2, 3, 5), "small": (0,), "test": (1, 4)},
        {"train": (1, 2, 4, 5), "validation": (1, 2), "test": (0, 3)},
    ],
)
def test_published_class_splits_are_kept(tmp_path, monkeypatch, published):
    def splits(builder, *_, **__):
        examples = list(builder._generate_examples((0, 1)))
        return {s: [x for x in examples if x[1]["kind"] in own] for s, own in published.items()}

    monkeypatch.setattr(MetaproxGlyphs, "_split_generators", splits)
    dataset = load(tmp_path)
    for name, split in (("test", dataset.test), ("val", dataset.validation)):
        if name in published:
            assert set(split.names) == {NAMES[label] for label in published[name]}
    assert len({*dataset.train.names, *dataset.validation.names, *dataset.test.names}) == 6


def test_a_platform_without_array_record_is_told_so(tmp_path, monkeypatch):
    MetaproxGlyphs(data_dir=tmp_path, file_format="array_record").download_and_prepare()
    monkeypatch.setitem(sys.modules, "array_record", None)
    with pytest.raises(InputError, match="that package is not installed"):
        load(tmp_path)


def test_a_damaged_shard_is_refused(tmp_path):
    load(tmp_path / "tfds")
    (shard,) = tmp_path.rglob("*-train.array_record*")
    shard.write_bytes(shard.read_bytes()[:100])
    with pytest.raises(InputError, match="metaprox_glyphs"):
        load(tmp_path / "tfds")


def test_an_unknown_name(tmp_path):
    with pytest.raises(InputError, match="neither in the TFDS catalogue"):
        load(tmp_path, "no_such_dataset")


@pytest.mark.skipif(not HAS_TENSORFLOW, reason="TFRecord files need the tensorflow extra")
def test_tfrecord_gives_the_same_dataset(tmp_path):
    MetaproxGlyphs(data_dir=tmp_path / "tfrecord", file_format="tfrecord").download_and_prepare()
    assert load(tmp_path / "tfrecord").fingerprint == load(tmp_path / "array_record").fingerprint


@pytest.mark.skipif(not HAS_TENSORFLOW, reason="TFDS's Omniglot needs the tensorflow extra")
def test_the_catalogues_omniglot_builder(tmp_path, real_data, monkeypatch, by_class, read_images):
    def first_drawings(name):
        with zipfile.ZipFile(real_data / "omniglot" / f"images_{name}.zip") as archive:
            members = [member for member in archive.namelist() if member.endswith("_01.png")]
            archive.extractall(tmp_path / name, members)
        return tmp_path / name

    small = first_drawings("background_small1")
    folders = {"train": first_drawings("background"), "eval": first_drawings("evaluation")}
    folders |= {"small1": small, "small2": small}
    monkeypatch.setattr(tfds.download.DownloadManager, "download_and_extract", lambda *_: folders)
    dataset = load(tmp_path / "tfds", "omniglot")
    classes = by_class(dataset.train, dataset.validation, dataset.test)
    assert [len(images) for images in classes.values()] == [1] * 1623
    raw = folders["eval"] / "images_evaluation/Angelic/character01/0965_01.png"
    np.testing.assert_array_equal(classes["Angelic_0"], read_images(raw, dataset.preprocessing))


@pytest.mark.skipif(HAS_TENSORFLOW, reason="TensorFlow is installed")
def test_preparing_without_tensorflow_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setattr(
        MetaproxGlyphs, "_split_generators", lambda *_, **__: importlib.import_module("tensorflow")
    )
    with pytest.raises(InputError, match=r"pip install .*\[tensorflow\]"):
        load(tmp_path)
