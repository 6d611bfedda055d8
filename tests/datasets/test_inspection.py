import shutil

import pytest
from PIL import Image

from metaprox.datasets import load_images
from metaprox.datasets.images.inspection import inspect_images
from metaprox.errors import InputError


def test_the_report_names_every_problem(tmp_path, write_classes):
    write_classes(tmp_path / "data", "abcdefghij", count=4)
    (tmp_path / "data/a/0.png").write_text("damaged")
    (tmp_path / "data/b/extra.jpg").touch()
    (tmp_path / "data/notes.txt").touch()
    Image.open(tmp_path / "data/c/0.png").save(tmp_path / "data/d/copy.bmp")
    for path in (
        tmp_path / "data",
        shutil.make_archive(tmp_path / "data", "zip", tmp_path / "data"),
    ):
        report = inspect_images(path)
        assert "40 readable images in 10 classes" in report
        assert "least 3, median 4, most 5" in report
        assert "Unreadable files: 2" in report
        assert all(name in report for name in ("a/0.png", "b/extra.jpg", "notes.txt"))
        assert "c/0.png = d/copy.bmp (in different classes)" in report
        assert "3-way 2-shot with 1 query per class (smallest classes: a)" in report


@pytest.mark.parametrize(
    "names",
    [list("abcdefghijk"), [*map("train/{}".format, "abcdefg"), *map("test/{}".format, "wxyz")]],
)
def test_the_largest_episode_is_the_largest_that_loads(tmp_path, write_classes, cache, names):
    write_classes(tmp_path / "data", names, size=4)
    assert "Largest episode: 3-way" in inspect_images(tmp_path / "data")
    load_images("images", path=tmp_path / "data", min_classes=3)
    with pytest.raises(InputError):
        load_images("images", path=tmp_path / "data", min_classes=4)


@pytest.mark.parametrize(("names", "count", "cause"), [("ab", 3, "few"), ("abcdef", 1, "2 images")])
def test_a_dataset_too_small_for_any_episode(tmp_path, write_classes, names, count, cause):
    write_classes(tmp_path, names, count=count)
    assert cause in inspect_images(tmp_path).split("Largest episode: none.")[1]
