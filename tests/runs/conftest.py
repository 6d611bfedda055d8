import shutil

import pytest

import metaprox
from metaprox.runs import results
from tests.runs import small_runs


@pytest.fixture(scope="session")
def unbroken(tmp_path_factory):
    """The folder of the small run, which nothing interrupted. Tests only read it."""
    folder = tmp_path_factory.mktemp("unbroken")
    metaprox.train(small_runs.config(), folder)
    return folder


@pytest.fixture
def finished(unbroken, tmp_path):
    """A copy of that folder."""
    return shutil.copytree(unbroken, tmp_path / "finished")


@pytest.fixture
def no_plots(monkeypatch):
    """Drawing takes longer than all the rest of a small run."""
    monkeypatch.setattr(results, "_write_plots", lambda *_: None)
