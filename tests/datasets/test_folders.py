import dataclasses
import json
import shutil
import unicodedata
import zipfile

import numpy as np
import pytest

from metaprox.datasets import Preprocessing, load_images
from metaprox.datasets.images import files
from metaprox.datasets.images.decoding import decode_all, try_decoding
from metaprox.datasets.images.examples import as_labelled, labelled_pictures, unlabelled_pictures
from metaprox.errors import InputError

pytestmark = pytest.mark.usefixtures("cache")
NAMES = ["bus", "café", "car", "test", "train", "猫"]


@pytest.fixture
def folder(tmp_path, write_classes):
    write_classes(tmp_path / "data", NAMES)
    return tmp_path / "data"


def zipped(folder, rename=str):
    with zipfile.ZipFile(folder.with_suffix(".zip"), "w") as archive:
        for path in sorted(folder.rglob("*.png"), reverse=True):
            archive.writestr(rename(path.relative_to(folder).as_posix()), path.read_bytes())
    return folder.with_suffix(".zip")


def names_of(dataset):
    return [list(split.names) for split in (dataset.train, dataset.validation, dataset.test)]


def test_each_class_keeps_its_own_images_in_one_split(tmp_path, write_classes, by_class):
    written = write_classes(tmp_path / "data", NAMES)
    written |= write_classes(tmp_path / "data", ["large"], count=7, seed=1)
    dataset = load_images("images", path=tmp_path / "data")
    assert sorted(name for names in names_of(dataset) for name in names) == sorted(written)
    np.testing.assert_equal(by_class(dataset.train, dataset.validation, dataset.test), written)
    assert isinstance(dataset.train.images, np.memmap)


def test_prediction_sees_the_pixels_that_training_saw(folder, by_class, read_images):
    dataset = load_images("images", path=folder, size=12, channels=1, invert=True)
    preprocessing = Preprocessing(
        **json.loads(json.dumps(dataclasses.asdict(dataset.preprocessing)))
    )
    trained = by_class(dataset.train, dataset.validation, dataset.test)
    support = labelled_pictures(folder)
    images = np.array(list(decode_all(support.pictures, preprocessing)))
    for name in NAMES:
        np.testing.assert_array_equal(images[np.array(support.labels) == name], trained[name])
    np.testing.assert_array_equal(read_images(folder / "bus", preprocessing), trained["bus"])


@pytest.mark.parametrize(
    "rename",
    [
        str,
        "My photos/2024/{}".format,
        "./{}".format,
        "/{}".format,
        lambda name: name.replace("/", "\\"),
        lambda name: name.replace(".png", ".PNG"),
        lambda name: unicodedata.normalize("NFD", name),
    ],
)
def test_a_zip_equals_its_folder(folder, rename):
    archive = load_images("images", path=zipped(folder, rename))
    assert archive.fingerprint == load_images("images", path=folder).fingerprint


def test_zip_names_without_the_utf8_flag(tmp_path, write_classes):
    write_classes(tmp_path / "data", ["QQQQQ", "tea"], count=1, size=2)
    archive = zipped(tmp_path / "data")
    content = archive.read_bytes()
    archive.write_bytes(content.replace(b"QQQQQ", "café".encode()))
    assert labelled_pictures(archive).labels == ["café", "tea"]
    archive.write_bytes(content.replace(b"QQQQQ", "cafés".encode("cp437")))
    with pytest.raises(InputError, match=r"not UTF-8\. Unpack it"):
        labelled_pictures(archive)


def test_strays_and_system_files_change_nothing(folder, builds, caplog):
    clean = load_images("images", path=folder).fingerprint
    strays = ["README.txt", "bus/.DS_Store", "bus/._0.png", "bus/Thumbs.db", "preview.png"]
    for name in [*strays, "__MACOSX/bus/0.png", ".ipynb_checkpoints/0.png", "empty/notes.md"]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("not an image")
    (folder / "bus" / "loop").symlink_to(folder)
    assert load_images("images", path=folder).fingerprint == clean
    assert len(builds) == 1
    assert "preview.png" in caplog.text
    assert load_images("images", path=zipped(folder)).fingerprint == clean


def test_queries_are_an_image_a_folder_or_a_zip(folder):
    def listed(path):
        return [picture.name for picture in unlabelled_pictures(path)]

    (folder / "bus" / "._0.png").touch()
    (folder / "bus" / "notes.txt").touch()
    for root in (folder, zipped(folder)):
        assert listed(root) == [str(root / name / f"{i}.png") for name in NAMES for i in range(3)]
    assert listed(str(folder / "bus" / "1.png")) == [str(folder / "bus" / "1.png")]
    (folder / "empty").mkdir()
    with pytest.raises(InputError, match="holds no images"):
        listed(folder / "empty")


def test_nested_folders(tmp_path, write_classes):
    write_classes(tmp_path / "data", ["Greek/alpha", "Greek/beta", "cats", "cats/more"], size=2)
    labels = labelled_pictures(tmp_path / "data").labels
    assert labels == ["Greek/alpha"] * 3 + ["Greek/beta"] * 3 + ["cats"] * 6


def test_split_folders_are_kept(tmp_path, write_classes):
    write_classes(tmp_path / "data", ["Train/a", "Train/b", "val/c", "val/d", "TEST/e", "TEST/f"])
    dataset = load_images("images", path=tmp_path / "data")
    assert names_of(dataset) == [["a", "b"], ["c", "d"], ["e", "f"]]


def test_a_missing_split_comes_out_of_train(tmp_path, write_classes):
    write_classes(tmp_path / "data", [*map("train/{}".format, "abcde"), "test/y", "test/z"])
    train, validation, test = names_of(load_images("images", path=tmp_path / "data"))
    assert (sorted(train + validation), len(validation), test) == (list("abcde"), 2, ["y", "z"])


def test_splits_of_the_same_classes_are_pooled(tmp_path, write_classes, caplog):
    write_classes(tmp_path / "data", [f"{s}/{name}" for s in ("train", "test") for name in NAMES])
    dataset = load_images("images", path=tmp_path / "data")
    assert sorted(name for names in names_of(dataset) for name in names) == NAMES
    assert dataset.test.counts.tolist() == [6, 6]
    assert "pooled" in caplog.text


def test_a_class_in_two_splits_is_named(tmp_path, write_classes):
    write_classes(tmp_path / "data", ["train/a", "train/leak", "test/leak", "test/z"])
    with pytest.raises(InputError, match="more than one split: leak"):
        load_images("images", path=tmp_path / "data")


def test_too_few_classes_says_what_to_do(folder):
    with pytest.raises(InputError, match=r"need 15.*at most 2 ways"):
        load_images("images", path=folder, min_classes=5)


@pytest.mark.parametrize("name", ["broken.jpg", "IMG_1.HEIC", "IMG_1.dng"])
def test_an_unreadable_image_is_named(folder, name):
    (folder / "car" / name).write_bytes(b"\0\0\0\x18ftypheic")
    with pytest.raises(InputError, match=f"car/{name}"):
        load_images("images", path=folder)


def test_a_broken_link_is_named(folder):
    (folder / "car" / "gone.png").symlink_to(folder / "nowhere")
    with pytest.raises(InputError, match=r"gone\.png"):
        load_images("images", path=folder)


def test_paths_that_are_no_dataset(folder):
    cut = zipped(folder)
    cut.write_bytes(cut.read_bytes()[:5000])
    tar = shutil.make_archive(folder, "tar", folder)
    for path, message in [
        (folder / "absent", "does not exist"),
        (folder / "bus", "no class folders"),
        (cut, r"data\.zip cannot be read"),
        (tar, "unpack it"),
        (None, "Set data.path"),
    ]:
        with pytest.raises(InputError, match=message):
            load_images("images", path=path)


def test_an_archive_never_writes_outside_its_folder(folder, tmp_path):
    archive = zipped(folder, "../escaped/{}".format)
    before = set(tmp_path.rglob("*"))
    with pytest.raises(InputError, match="points outside"):
        load_images("images", path=archive)
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("limit", ["MAX_FILES", "MAX_ARCHIVE_BYTES"])
def test_an_archive_past_a_limit_is_refused_before_decoding(folder, monkeypatch, builds, limit):
    monkeypatch.setattr(files, limit, 10)
    with pytest.raises(InputError, match="limit of 10 "):
        load_images("images", path=zipped(folder))
    assert not builds


def test_folders_that_merge_or_vanish_are_named(tmp_path, write_classes, caplog):
    write_classes(tmp_path, ["birds/robin", "birds/wren", "fish/cod"])
    assert len(set(labelled_pictures(tmp_path).labels)) == 3 and not caplog.text
    (tmp_path / "fish/eel").mkdir()
    (tmp_path / "fish/eel/1.mov").write_bytes(b"film")
    assert len(set(labelled_pictures(tmp_path).labels)) == 3
    assert "no classes: fish/eel." in caplog.text
    shutil.copy(next(tmp_path.glob("fish/cod/*")), tmp_path / "birds")
    with pytest.raises(InputError, match="birds holds images beside the folders robin, wren"):
        labelled_pictures(tmp_path)


def test_a_picture_without_an_extension_counts_and_a_raw_twin_does_not(folder):
    shutil.copy(folder / "car/0.png", folder / "bus/scan")
    for name in ("bus/0.CR2", "bus/clip.mov"):
        (folder / name).write_bytes(b"other")
    assert labelled_pictures(folder).labels.count("bus") == 4
    results = list(
        try_decoding(unlabelled_pictures(folder / "bus"), Preprocessing(size=4, channels=1))
    )
    assert [isinstance(result, InputError) for result in results] == [1, 0, 0, 0, 1, 0]
    assert "0.CR2 is a camera's raw file" in str(results[0])


@pytest.mark.parametrize(
    "forms",
    [
        ("train/{}", "test/{}"),
        ("val/{}", "test/{}"),
        ("Training Set/{}", "test_set/{}"),
        ("seg_train/seg_train/{}", "seg_test/seg_test/{}"),
        ("{}/train", "{}/test"),
    ],
)
def test_a_support_set_pools_its_split_folders(tmp_path, write_classes, forms):
    write_classes(tmp_path, [form.format(name) for form in forms for name in "ab"], size=2)
    write_classes(tmp_path, [forms[1].format("c")], size=2)
    assert "".join(labelled_pictures(tmp_path).labels) == "aaaaaabbbbbbccc"


@pytest.mark.parametrize(
    ("extra", "message"), [("more/a", "images in more, beside"), ("test/B", "'b' and 'B'")]
)
def test_a_folder_that_splits_would_lose_or_double_is_refused(
    tmp_path, write_classes, extra, message
):
    write_classes(tmp_path, ["train/a", "train/b", "test/a", extra], size=2)
    with pytest.raises(InputError, match=message):
        labelled_pictures(tmp_path)


def test_a_missing_label_beside_an_array_is_no_class():
    images = np.arange(4, dtype=np.uint8)[:, None, None] * np.ones((4, 8, 8), np.uint8)
    known = as_labelled((images, [7, None, float("nan"), 8]))
    assert known.labels == ["7", "8"]
    assert [picture.read().max() for picture in known.pictures] == [0, 3]
