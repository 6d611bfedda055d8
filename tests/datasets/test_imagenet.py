"""Small files in the formats that mini-ImageNet and tieredImageNet are passed around in."""

import pickle
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

from metaprox.datasets import load_images
from metaprox.datasets.images.splits import published_split
from metaprox.errors import InputError

pytestmark = pytest.mark.usefixtures("cache")
WORDS = {"train": "train", "validation": "val", "test": "test"}
LABELS = np.array([1, 0, 1, 0, 1], np.int32)
PIXELS = dict(
    zip(WORDS, np.random.default_rng(0).integers(0, 256, (3, 5, 84, 84, 3), np.uint8), strict=True)
)


def dump(path, content, protocol=2):
    path.write_bytes(pickle.dumps(content, protocol))


def ravi_csv(root, word, wnids, images, encode):
    (root / "images").mkdir(exist_ok=True)
    rows = ["filename,label"]
    for row, (label, image) in enumerate(zip(LABELS, images, strict=True)):
        (root / "images" / f"{wnids[label]}{row:08d}.jpg").write_bytes(encode(image))
        rows.append(f"{wnids[label]}{row:08d}.jpg,{wnids[label]}")
    (root / f"{word}.csv").write_text("\ufeff" + "\r\n".join(rows) + "\r\n,\r\n")


def split_folders(root, word, wnids, images, encode):
    for row, (label, image) in enumerate(zip(LABELS, images, strict=True)):
        (root / word / wnids[label]).mkdir(parents=True, exist_ok=True)
        (root / word / wnids[label] / f"{row}.JPEG").write_bytes(encode(image))


def csv_with_folders(root, word, wnids, images, encode):
    split_folders(root, word, wnids, images, encode)
    rows = [f"{word}\\{wnids[label]}/{row}.JPEG,{wnids[label]}" for row, label in enumerate(LABELS)]
    (root / f"{word}.csv").write_text("\n".join(["filename,label", *rows]))


def csv_of_classes(root, word, wnids, *rest):
    split_folders(root, "data", wnids, *rest)
    (root / f"{word}.csv").write_text("".join(f"{wnid},n00000001\n" for wnid in wnids))


def flat_folders(root, word, *rest):
    split_folders(root, "data", *rest)


def ren_cache(root, word, wnids, images, encode):
    rows = {wnid: np.flatnonzero(label == LABELS).tolist() for label, wnid in enumerate(wnids)}
    dump(root / f"mini-imagenet-cache-{word}.pkl", {"image_data": images, "class_dict": rows})


def learn2learn_cache(root, word, wnids, images, encode):
    rows = {wnid.encode(): np.flatnonzero(label == LABELS) for label, wnid in enumerate(wnids)}
    name = f"mini-imagenet-cache-{word.replace('val', 'validation')}.pkl"
    dump(root / name, {b"image_data": images, b"class_dict": rows}, protocol=5)


def gidaris(root, word, wnids, images, encode):
    name = "miniImageNet_category_split_{}.pickle".format
    content = {"data": images, "labels": (LABELS + 64).tolist()}
    dump(root / name("train_phase_train" if word == "train" else word), content)
    dump(root / name("train_phase_test"), {"data": PIXELS["train"], "labels": [0] * 5})


def torchmeta_mini(root, word, wnids, images, encode):
    with h5py.File(root / f"{word}_data.hdf5", "w") as file:
        for label, wnid in enumerate(wnids):
            file[f"datasets/{wnid}"] = images[label == LABELS]


def torchmeta_tiered(root, word, wnids, images, encode):
    with h5py.File(root / f"{word}_data.hdf5", "w") as file:
        for label in (0, 1):
            chosen = images[label == LABELS]
            name = f"datasets/{word} animal {label}"
            stored = file.create_dataset(name, len(chosen), h5py.vlen_dtype(np.uint8))
            for row, image in enumerate(chosen):
                stored[row] = np.frombuffer(encode(image), np.uint8)


def ren_labels(root, word, wnids):
    names = [f"{word} animal {label}" for label in (0, 1)]
    dump(root / f"{word}_labels.pkl", {"label_specific": LABELS, "label_specific_str": names})
    for name, lines in (("class_names.txt", names), ("synsets.txt", wnids)):
        with (root / name).open("a") as stream:
            stream.writelines(f"{line}\n" for line in lines)


def ren_pngs(root, word, wnids, images, encode):
    ren_labels(root, word, wnids)
    pngs = [np.frombuffer(encode(image), np.uint8)[:, None] for image in images]
    dump(root / f"{word}_images_png.pkl", pngs)


def ren_npz(root, word, wnids, images, encode):
    ren_labels(root, word, wnids)
    np.savez(root / f"{word}_images.npz", images=images[..., ::-1])


def metaoptnet(root, word, wnids, images, encode):
    dump(root / f"{word}_labels.pkl", {"labels": list(LABELS)})
    np.savez_compressed(root / f"{word}_images.npz", images=images[..., ::-1])


@pytest.fixture
def written(tmp_path, encode):
    def written(write, name="mini_imagenet"):
        (tmp_path / "data").mkdir()
        for split, word in WORDS.items():
            write(tmp_path / "data", word, published_split(name)[split][:2], PIXELS[split], encode)
        return tmp_path / "data"

    return written


@pytest.mark.parametrize(
    ("name", "write", "has_wnids"),
    [
        ("mini_imagenet", ravi_csv, True),
        ("mini_imagenet", split_folders, True),
        ("mini_imagenet", flat_folders, True),
        ("mini_imagenet", ren_cache, True),
        ("mini_imagenet", learn2learn_cache, True),
        ("mini_imagenet", gidaris, False),
        ("mini_imagenet", torchmeta_mini, True),
        ("mini_imagenet", csv_with_folders, True),
        ("tiered_imagenet", ravi_csv, True),
        ("tiered_imagenet", csv_with_folders, True),
        ("tiered_imagenet", csv_of_classes, True),
        ("tiered_imagenet", split_folders, True),
        ("tiered_imagenet", torchmeta_tiered, False),
        ("tiered_imagenet", ren_pngs, True),
        ("tiered_imagenet", ren_npz, True),
        ("tiered_imagenet", metaoptnet, False),
    ],
)
def test_every_format_gives_the_same_classes_in_rgb(written, caplog, name, write, has_wnids):
    root = written(write, name)
    dataset = load_images(name, path=root)
    for split, pixels in PIXELS.items():
        classes = getattr(dataset, split)
        np.testing.assert_array_equal(classes.images, pixels[[1, 3, 0, 2, 4]])
        assert classes.counts.tolist() == [2, 3]
        assert (list(classes.names) == published_split(name)[split][:2]) == has_wnids
    assert "train has 2 classes and 5 images" in caplog.text
    archive = shutil.make_archive(root, "zip", root.parent, root.name)
    assert load_images(name, path=archive).fingerprint == dataset.fingerprint


def test_a_csv_saved_with_semicolons(written):
    root = written(ravi_csv)
    fingerprint = load_images("mini_imagenet", path=root).fingerprint
    (root / "val.csv").write_bytes((root / "val.csv").read_bytes().replace(b",", b"; "))
    assert load_images("mini_imagenet", path=root).fingerprint == fingerprint


def test_the_channel_order_can_be_set(written):
    root = written(ren_npz, "tiered_imagenet")
    default = load_images("tiered_imagenet", path=root)
    as_stored = load_images("tiered_imagenet", path=root, channel_order="rgb")
    np.testing.assert_array_equal(as_stored.test.images[..., ::-1], default.test.images)


def test_a_python_2_pickle_loads(written):
    root = written(ren_cache)
    # Python 2 wrote the array's bytes as a str, and NumPy's module had another name.
    (root / "mini-imagenet-cache-test.pkl").write_bytes(
        b"\x80\x02}(U\nimage_datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\n"
        b"K\x00\x85U\x01b\x87R(K\x01(K\x01K\x01K\x01K\x03tcnumpy\ndtype\nU\x02u1K\x00K\x01\x87R"
        b"(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89U\x03\xff\x80\x01tb"
        b"U\nclass_dict}U\x03old]K\x00asu."
    )
    test = load_images("mini_imagenet", path=root).test
    assert (test.names, test.images[0, 0, 0].tolist()) == (("old",), [255, 128, 1])


def test_a_pickle_cannot_run_code(written, tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    root = written(ren_cache)
    dump(root / "mini-imagenet-cache-train.pkl", Touch())
    with pytest.raises(InputError, match="only arrays and plain containers"):
        load_images("mini_imagenet", path=root)
    assert not (tmp_path / "touched").exists()


def cut(path):
    path.write_bytes(path.read_bytes()[:2000])


@pytest.mark.parametrize(
    ("write", "name", "damage"),
    [
        (ren_cache, "mini-imagenet-cache-val.pkl", cut),
        (ren_cache, "mini-imagenet-cache-val.pkl", Path.unlink),
        (ren_cache, "mini-imagenet-cache-val.pkl", lambda path: dump(path, [1, 2])),
        (torchmeta_mini, "test_data.hdf5", cut),
        (ren_npz, "test_images.npz", cut),
        (ren_npz, "test_images.npz", lambda path: np.savez(path, images=PIXELS["test"][:4])),
        (ren_npz, "test_images.npz", lambda path: np.savez(path, images=PIXELS["test"] / 255)),
        (ren_pngs, "val_labels.pkl", Path.unlink),
        (ravi_csv, "images/n0153282900000001.jpg", Path.unlink),
        (ravi_csv, "val.csv", lambda path: path.write_text("")),
        (ravi_csv, "val.csv", lambda path: path.write_text("a,b\n1,2\n")),
    ],
)
def test_a_damaged_or_missing_file_is_named(written, write, name, damage):
    root = written(write)
    damage(root / name)
    with pytest.raises(InputError, match=Path(name).name):
        load_images("mini_imagenet", path=root)


def test_a_training_class_among_the_test_classes_is_refused(written):
    root = written(split_folders)
    shutil.copytree(root / "train/n01532829", root / "test/n01532829")
    with pytest.raises(InputError, match="both train and test: n01532829"):
        load_images("mini_imagenet", path=root)


def test_an_unknown_layout_lists_the_known_ones(tmp_path):
    with pytest.raises(InputError, match="no known form"):
        load_images("mini_imagenet", path=tmp_path)
