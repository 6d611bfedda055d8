import json
import shutil

import pytest


@pytest.fixture(scope="session")
def reference(tiny_encoders):
    return json.loads((tiny_encoders / "reference.json").read_bytes())


@pytest.fixture
def model(tiny_encoders, tmp_path):
    """A tiny BERT to edit. Each letter is a token, and its limit is 140."""
    return shutil.copytree(tiny_encoders / "bert", tmp_path / "model")


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("METAPROX_CACHE", str(tmp_path / "cache"))
