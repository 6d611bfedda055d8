import shutil

import pytest
from PIL import Image

from metaprox.cli.main import main


@pytest.fixture
def data(tmp_path):
    for index in range(12):
        (tmp_path / f"images/c{index // 2}").mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), index).save(tmp_path / f"images/c{index // 2}/{index}.png")
    shutil.make_archive(tmp_path / "images", "zip", tmp_path / "images")
    rows = "".join(f"s{index % 3},p{index % 4},{index}.5\n" for index in range(12))
    (tmp_path / "trial.csv").write_text(f"site,plot,crop\n{rows}")
    return tmp_path


@pytest.mark.parametrize("name", ["images", "images.zip"])
def test_describes_images(data, name, capsys):
    assert main(["inspect", str(data / name)]) == 0
    assert "12 readable images in 6 classes" in capsys.readouterr().out


def test_describes_a_table_by_the_given_task_column(data, capsys):
    assert main(["inspect", str(data / "trial.csv"), "--task_column=plot"]) == 0
    report = capsys.readouterr().out
    assert "Tasks by 'plot'" in report
    assert "Tasks by 'site'" not in report


@pytest.mark.parametrize(
    ("name", "more", "message"),
    [
        ("absent", [], "does not exist"),
        ("images/c0/0.png", [], "is one image"),
        ("images", ["--task_column=site"], "is for a table"),
        ("trial.csv", ["--task_column=farm"], "no column 'farm'"),
    ],
)
def test_a_mistake_exits_2(data, name, more, message, capsys):
    assert main(["inspect", str(data / name), *more]) == 2
    assert message in capsys.readouterr().err
