import numpy as np
import pytest
from PIL import Image

import metaprox
from metaprox.datasets import load_images
from metaprox.kinds.copies import find_originals, keeping, on_disk
from metaprox.kinds.loading import load_data

SMALL = {"data.ways": 2, "data.image_size": 16, "train.queries": 1, "eval.queries": 1}


def picture(random):
    coarse = Image.fromarray(random.integers(256, size=(4, 4, 3), dtype="u1"))
    return coarse.resize((64, 64), Image.Resampling.BILINEAR)


def write(root, *, different, copies):
    random = np.random.default_rng(0)
    for label in range(8):
        (folder := root / f"class {label}").mkdir()
        for index in range(different):
            (image := picture(random)).save(folder / f"{index}.png")
        for index in range(copies):
            image.save(folder / f"copy {index}.{['png', 'bmp'][index % 2]}")
    return root


def load(root, **changes):
    config = metaprox.load_config("images:protonets", SMALL | {"data.path": str(root)} | changes)
    return config, load_data(config)


def leaks(config, data):
    episodes = data.episodes(config, "test", 100).map(lambda _, block: block)
    support, query = (x.inputs.reshape(100, 2, -1) for x in (episodes.support, episodes.query))
    return (support[:, :, None] == query[:, None]).all(-1).sum()


@pytest.mark.parametrize("encoded", [False, True])
def test_no_copy_is_both_a_support_row_and_a_query(tmp_path, caplog, tiny_encoders, encoded):
    root = write(tmp_path, different=2, copies=3)
    encoder = {"model.encoder": str(tiny_encoders / "vit"), "data.image_size": None}
    config, data = load(root, **encoder if encoded else {})
    assert leaks(config, data) == 0
    assert data.options == {"copies_dropped": 3 * len(data.held_out["test"])}
    assert "Leaving out 24 copies" in caplog.text
    assert leaks(*load(root, **{"data.drop_copies": False})) > 20


def test_a_class_of_nothing_but_copies_is_refused(tmp_path):
    with pytest.raises(metaprox.InputError, match=r"Without their copies.*class \d \(1\)"):
        load(write(tmp_path, different=1, copies=3))


def test_a_copy_under_another_label_and_a_resaved_one_are_left_out(tmp_path, caplog):
    root = write(tmp_path, different=3, copies=0)
    load(root)
    assert not caplog.text
    original = Image.open(root / "class 0/0.png")
    original.save(root / "class 5/stray.png")
    Image.open(root / "class 2/0.png").resize((50, 50)).save(
        root / "class 2/b.jpg", quality=97, subsampling=0
    )
    config, _ = load(root)
    assert "two labels: class 0 and class 5" in caplog.text
    assert "1 copies of other images, in: class 2." in caplog.text
    dataset = load_images("images", path=root, size=16)
    splits = {split: getattr(dataset, split) for split in ("train", "validation", "test")}
    kept = {}
    for split, mask in find_originals(config, splits).items():
        kept |= zip(splits[split].names, keeping(splits[split], mask).counts, strict=True)
    assert kept == {f"class {label}": 3 - (label == 0) for label in range(8)}


def test_rows_reach_the_disk_even_if_the_cache_cannot_be_written(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("METAPROX_CACHE", str(tmp_path / "file" / "cache"))
    rows = np.arange(6.0).reshape(3, 2)
    np.testing.assert_array_equal(on_disk(iter(rows), rows.dtype, (2,)), rows)
