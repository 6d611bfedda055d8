import json

import pytest


@pytest.fixture(scope="session")
def reference(tiny_encoders):
    return json.loads((tiny_encoders / "reference.json").read_bytes())


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("METAPROX_CACHE", str(tmp_path / "cache"))
