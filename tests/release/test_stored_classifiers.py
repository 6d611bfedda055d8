"""A release's saved classifiers still open, and answer alike."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import metaprox

ARCHIVES = sorted(Path(__file__).with_name("stored").glob("classifiers-*.zip"))
assert ARCHIVES


@pytest.mark.parametrize("name", ["text", "photos"])
@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.stem)
def test_a_saved_classifier_predicts_what_it_did(archive, name, tmp_path, monkeypatch):
    shutil.unpack_archive(archive, tmp_path)
    monkeypatch.chdir(tmp_path)
    about = Path(f"runs/{name}/classifier.json")
    about.write_text(about.read_text().replace("/moved", str(tmp_path)))
    query = json.loads(Path("questions.json").read_text())[name]
    found = metaprox.load_classifier(about.parent).predict(query)
    expected = pd.read_csv(f"{name}-answers.csv").filter(regex="^(p_|novelty)")
    assert len(expected.columns) == 4
    pd.testing.assert_frame_equal(found[expected.columns], expected, atol=2e-3)
