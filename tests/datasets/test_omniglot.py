import shutil
import zipfile

import numpy as np
import pytest

from metaprox.datasets import load_images
from metaprox.datasets.images import omniglot
from metaprox.datasets.images.decoding import decode_all
from metaprox.datasets.images.download import Publisher
from metaprox.datasets.images.splits import published_split
from metaprox.datasets.images.types import SPLITS, Preprocessing
from metaprox.errors import InputError

NUMBERS = {f"Alphabet_{n}/character01": n for n in (1, 2, 3, 4, 5, 6, 964, 965, 966)}


@pytest.fixture(autouse=True)
def downloads(monkeypatch, cache, tmp_path):
    """Counts the downloads, which deliver the small copy."""
    calls = []

    def download(publisher):
        calls.append(publisher)
        return shutil.copytree(tmp_path / "zips", publisher.folder, dirs_exist_ok=True)

    monkeypatch.setattr(Publisher, "download", download)
    return calls


@pytest.fixture
def zips(tmp_path, monkeypatch, encode):
    """Nine characters of two drawings in the publisher's layout, standing for the whole set."""
    names = list(NUMBERS)
    lists = dict(zip(SPLITS, (names[:5], names[5:7], names[7:]), strict=True))
    monkeypatch.setattr(omniglot, "published_split", lambda name: lists)
    monkeypatch.setattr(omniglot, "_DRAWINGS", 2)
    (tmp_path / "zips").mkdir()
    for index, (name, number) in enumerate(NUMBERS.items()):
        part = "images_background" if number <= 964 else "images_evaluation"
        with zipfile.ZipFile(tmp_path / "zips" / f"{part}.zip", "a") as archive:
            for drawing in (1, 2):
                paper = np.ones((105, 105), bool)
                paper[:50, : 30 + 5 * index + drawing] = False
                archive.writestr(f"{part}/{name}/{number:04d}_{drawing:02d}.png", encode(paper))
    return tmp_path / "zips"


def test_zips_their_contents_or_both_give_one_dataset(zips, tmp_path, read_images):
    dataset = load_images("omniglot", path=zips)
    assert dataset.train.images.shape == (10, 28, 28, 1)
    assert (dataset.train.images[0, 0, 0], dataset.train.images[0, -1, -1]) == (255, 0)
    for archive in list(zips.iterdir()):
        shutil.unpack_archive(archive, zips / "unpacked")
    for path in (zips, zips / "unpacked"):
        assert load_images("omniglot", path=path).fingerprint == dataset.fingerprint
    raw = zips / "unpacked/images_evaluation/Alphabet_965/character01/0965_01.png"
    np.testing.assert_array_equal(read_images(raw, dataset.preprocessing), dataset.test.images[:1])


def test_an_incomplete_copy_is_refused(zips, tmp_path):
    (zips / "images_evaluation.zip").unlink()
    with pytest.raises(InputError, match="Alphabet_965/character01 has 0"):
        load_images("omniglot", path=zips)
    (zips / "images_background.zip").write_bytes(b"PK")
    with pytest.raises(InputError, match=r"images_background\.zip cannot be read"):
        load_images("omniglot", path=zips)
    (zips / "images_background.zip").unlink()
    with pytest.raises(InputError, match=r"neither images_background\.zip"):
        load_images("omniglot", path=zips)


def test_without_a_path_it_is_downloaded_once(zips, downloads):
    assert load_images("omniglot").fingerprint == load_images("omniglot").fingerprint
    assert len(downloads) == 1


def test_nothing_is_downloaded_once_a_copy_is_known(zips, downloads):
    fingerprint = load_images("omniglot", path=zips).fingerprint
    assert load_images("omniglot", split="lake", size=14).test.images.shape == (4, 14, 14, 1)
    shutil.rmtree(zips)
    assert load_images("omniglot").fingerprint == fingerprint
    assert not downloads


def test_lakes_split_with_too_many_ways(zips):
    with pytest.raises(InputError, match="too few for 6 ways"):
        load_images("omniglot", path=zips, split="lake", min_classes=6)


def real_splits(real_data, split):
    path = real_data / "omniglot"
    read = omniglot.parse(path, omniglot.find_files(path), split=split)
    return {part: read(part) for part in SPLITS}


def test_real_vinyals_split(real_data):
    splits = real_splits(real_data, "vinyals")
    for part, raw in splits.items():
        assert raw.labels == [
            n for n in sorted(published_split("omniglot_vinyals")[part]) for _ in range(20)
        ]
        assert all(f"/{n}/" in p.name for n, p in zip(raw.labels, raw.pictures, strict=True))
    pictures = splits["test"].pictures[::100]
    images = np.stack(list(decode_all(pictures, Preprocessing(size=28, channels=1, invert=True))))
    assert 0.05 < images.mean() / 255 < 0.12
    assert len(np.unique(images)) > 200


def test_real_lake_split_keeps_alphabets_apart(real_data):
    splits = real_splits(real_data, "lake")
    alphabets = [{name.split("/")[0] for name in raw.labels} for raw in splits.values()]
    assert [len(names) for names in alphabets] == [25, 5, 20]
    assert len(set().union(*alphabets)) == 50
    assert len(splits["test"].labels) == 659 * 20
    assert all("images_evaluation" in picture.name for picture in splits["test"].pictures)
