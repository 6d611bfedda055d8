"""Run folders with own code. None of these trains, so the functions need not be real learners."""

import json
import py_compile
import shutil
from pathlib import Path

import pytest

import metaprox
from metaprox import InputError, trust
from metaprox.cli.main import main
from metaprox.configs.edits import put
from metaprox.configs.user_code import find_function
from metaprox.store.card import DataCard
from metaprox.store.run_folder import RunFolder

CARD = DataCard(kind="own", fingerprint="1", input_shape=[1], outputs=1, categorical=False)
FILES = {
    "mine.py": """
import model
from os import system

def rule():
    import tools.scale
    return model.BASE * tools.scale.FACTOR
""",
    "model.py": "BASE = 2",
    "tools/__init__.py": "",
    "tools/scale.py": "from .deep.value import FACTOR",
    "tools/deep/value.py": "FACTOR = 3",
    "private.py": "",
}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "me"))
    for name, text in FILES.items():
        Path("project", name).parent.mkdir(parents=True, exist_ok=True)
        Path("project", name).write_text(text)


def naming(name, key="learner.name"):
    config = metaprox.preset("sinusoid:maml")
    put(config, key, name)
    return config


def started(config, path="run"):
    folder = RunFolder(path)
    folder.check_fits(config, CARD)
    folder.claim(config, CARD)
    return folder


def answer(path):
    return find_function(RunFolder(path).config().learner.name)()


def test_each_run_brings_the_neighbours_that_its_file_imports():
    config = naming("project/mine.py:rule")
    first, twin = started(config, "first"), started(config, "twin")
    Path("project/tools/deep/value.py").write_text("FACTOR = 5")
    second = started(config, "second")
    assert first.code_fingerprints() == twin.code_fingerprints() != second.code_fingerprints()
    with pytest.raises(InputError, match=r"mine\.py has changed .* or a file that it imports"):
        started(config, "first")
    shutil.rmtree("project")
    shutil.move("first", "moved")
    assert (answer("moved"), answer("second")) == (6, 10)
    assert not list(Path("moved").rglob("private.py"))
    started(RunFolder("moved").config(), "moved")


def test_a_config_file_imports_its_neighbours_too():
    code = (
        "import metaprox, model\nget_config = lambda: metaprox.preset('sinusoid', shots=model.BASE)"
    )
    Path("project/config.py").write_text(code)
    assert metaprox.load_config("project/config.py").data.shots == 2


def test_an_edited_package_is_told_apart_and_neither_resumed_nor_opened(monkeypatch):
    monkeypatch.syspath_prepend("project")
    config = naming("tools.scale:FACTOR")
    first = started(config)
    assert first.config().learner.name == "tools.scale:FACTOR"
    Path("project/tools/deep/value.py").write_text("FACTOR = 5")
    assert started(config, "second").code_fingerprints() != first.code_fingerprints()
    with pytest.raises(InputError, match=r"tools\.scale has changed"):
        started(config)
    with pytest.raises(InputError, match="not the code that it was trained with"):
        answer("run")
    trust("run")
    assert first.config().learner.name == "tools.scale:FACTOR"


@pytest.mark.parametrize("key", ["data.name", "model.name", "learner.name", "train.callback"])
@pytest.mark.parametrize("name", ["project/mine.py:rule", "os:getcwd"])
def test_another_users_code_runs_only_once_it_is_trusted(key, name, tmp_path, monkeypatch):
    folder = started(naming(name, key), "shared/run")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "you"))
    with pytest.raises(InputError, match=f"not run or trusted.*metaprox trust {folder.path}"):
        find_function(folder.config()[key])
    with pytest.raises(InputError, match="not run or trusted"):
        started(folder.config(), "again")
    assert main(["trust", "shared"]) == 0
    assert find_function(folder.config()[key])()


@pytest.mark.parametrize("file", ["learner.py", "learner.imports/model.py"])
def test_an_edit_to_the_folders_code_ends_the_trust(file):
    started(naming("project/mine.py:rule"))
    Path("run/code", file).write_text("raise SystemExit")
    with pytest.raises(InputError, match="not run or trusted"):
        answer("run")


def test_trust_covers_one_function_and_no_compiled_file():
    folder = started(naming("project/mine.py:rule"))
    Path("other.py").write_text("raise SystemExit")
    cached = py_compile.compile("run/code/learner.imports/model.py")
    unchecked = py_compile.PycInvalidationMode.UNCHECKED_HASH
    py_compile.compile("other.py", cached, invalidation_mode=unchecked)
    assert answer("run") == 6
    folder.write(
        "config.json",
        json.loads(json.dumps(folder.read("config.json")).replace(":rule", ":system")),
    )
    with pytest.raises(InputError, match="not run or trusted"):
        answer("run")


def test_a_folder_without_recorded_fingerprints_gets_those_of_its_copies():
    config = naming("project/model.py:BASE")
    folder = started(config)
    identity = folder.read("run.json")
    recorded = identity.pop("code")
    folder.write("run.json", identity)
    assert folder.code_fingerprints() == recorded
    started(config)


def test_another_programs_lock_file_is_left_whole():
    Path("project/.lock").write_text("mine")
    with pytest.raises(InputError, match="another program"), RunFolder("project").locked():
        pass
    assert Path("project/.lock").read_text() == "mine"
