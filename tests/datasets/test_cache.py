import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from metaprox.datasets import load_images
from metaprox.errors import InputError


@pytest.fixture
def folder(tmp_path, write_classes, cache):
    write_classes(tmp_path / "data", "abcdefghi")
    return tmp_path / "data"


def load(folder, **options):
    return load_images("images", path=folder, **options)


def test_a_dataset_is_decoded_once_for_each_preprocessing_and_split(folder, builds):
    options = [{}, {"size": 8}, {"invert": True}, {"split_seed": 1}, {"min_classes": 3}]
    fingerprints = [load(folder, **chosen).fingerprint for chosen in options * 2]
    assert len(builds) == len(set(fingerprints)) == len(options)


def test_the_fingerprint_follows_the_pixels_not_the_files(folder, tmp_path):
    original = load(folder).fingerprint
    copy = shutil.copytree(folder, tmp_path / "copy")
    Image.open(copy / "a/0.png").save(copy / "a/0.bmp")
    (copy / "a/0.png").unlink()
    assert load(copy).fingerprint == original
    pixels = np.array(Image.open(copy / "a/0.bmp"))
    pixels[0, 0, 0] ^= 1
    Image.fromarray(pixels).save(copy / "a/0.bmp")
    assert load(copy).fingerprint != original


def test_a_changed_source_replaces_the_cache_and_spares_open_maps(folder, cache, write_classes):
    old = load(folder)
    pixels = np.array(old.train.images)
    write_classes(folder, "abcdefghi", count=4, seed=1)
    assert set(load(folder).train.counts) == {4}
    assert len(list(cache.glob("*/*/manifest.json"))) == 1
    np.testing.assert_array_equal(old.train.images, pixels)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("train.u8", lambda content: content[:-1]),
        ("test.u8", lambda content: content[::-1]),
        ("manifest.json", lambda content: content[:50]),
        ("manifest.json", lambda content: b"[]"),
        ("manifest.json", lambda content: content.replace(b"[3, 3", b"[2, 4")),
        ("manifest.json", lambda content: content.replace(b'"version": ', b'"version": 9')),
    ],
)
def test_a_damaged_cache_is_rebuilt(folder, cache, builds, name, damage):
    first = load(folder)
    pixels = np.array(first.test.images)
    (path,) = cache.glob(f"*/*/{name}")
    path.write_bytes(damage(path.read_bytes()))
    os.utime(path, (0, 0))
    second = load(folder)
    assert (len(builds), second.fingerprint) == (2, first.fingerprint)
    np.testing.assert_array_equal(second.test.images, pixels)


def test_a_copied_cache_is_still_used(folder, cache, builds, tmp_path, monkeypatch):
    load(folder)
    shutil.copytree(cache, tmp_path / "moved", copy_function=shutil.copyfile)
    monkeypatch.setenv("METAPROX_CACHE", str(tmp_path / "moved"))
    load(folder)
    assert len(builds) == 1


def test_a_failed_build_leaves_no_data(folder, cache):
    (folder / "a/9.png").write_text("damaged")
    with pytest.raises(InputError):
        load(folder)
    assert [path for path in cache.glob("*/*") if path.suffix != ".lock"] == []


def test_a_killed_build_is_cleared(folder, cache):
    fingerprint = load(folder).fingerprint
    (built,) = (path.parent for path in cache.glob("*/*/manifest.json"))
    draft = built.rename(built.with_name(f".{built.name}"))
    assert load(folder).fingerprint == fingerprint
    assert not draft.exists()


def test_simultaneous_loads_decode_once(folder, builds):
    with ThreadPoolExecutor(4) as pool:
        fingerprints = {dataset.fingerprint for dataset in pool.map(load, [folder] * 4)}
    assert len(fingerprints) == len(builds) == 1


def test_two_processes_agree_and_import_nothing_heavy(folder):
    script = (
        "import sys; from metaprox.datasets import load_images;"
        "print(load_images('images', path=sys.argv[1]).fingerprint,"
        "*{'jax', 'h5py', 'pandas', 'pooch', 'tensorflow_datasets'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, folder]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    assert [each.communicate()[0].strip() for each in processes] == [load(folder).fingerprint] * 2


def test_an_unusable_cache_folder_says_what_to_do(folder, cache, monkeypatch):
    cache.write_text("a file in the way")
    with pytest.raises(InputError, match="METAPROX_CACHE"):
        load(folder)
    cache.unlink()
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=10))
    with pytest.raises(InputError, match=r"10 are free.*METAPROX_CACHE"):
        load(folder)
