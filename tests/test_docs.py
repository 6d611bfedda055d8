import re
import runpy
from pathlib import Path

import pytest

import metaprox

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "BUILD_NOTES.md", *sorted(ROOT.glob("docs/*.md"))]


def python_blocks(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


def test_generated_pages_are_current():
    for page, contents in runpy.run_path(ROOT / "docs/generate.py")["PAGES"].items():
        assert (ROOT / "docs" / page).read_text(encoding="utf-8") == contents()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_readme_example_runs(capsys):
    (example,) = python_blocks("README.md")
    exec(example.replace("steps=2000", "steps=20"), {})
    assert float(re.search(r"mean=([\d.]+)", capsys.readouterr().out)[1]) < 4.25


def test_manual_learner_and_model_work(tmp_path, monkeypatch, tiny):
    for block in python_blocks("docs/own-learner.md"):
        (tmp_path / block.split()[1]).write_text(block)
    monkeypatch.syspath_prepend(tmp_path)
    runpy.run_path(tmp_path / "test_capped.py")["test_capped_reptile"]()

    own_model = {"model.name": f"{tmp_path / 'net.py'}:build"}
    config = metaprox.load_config(str(tmp_path / "config.py"), tiny | own_model)
    results = metaprox.train(config, tmp_path / "run")
    assert results["parameters"] == (1 + 1) * 8 + (8 + 1) * 8 + (8 + 1)
