"""From a comparison to the lines that a study keeps."""

import sys
import types
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest

import fingerprints
import metaprox
import retire
from metaprox import Comparison, Entry
from study import rows

RATE = "learner.inner_learning_rate"


@pytest.fixture(scope="module")
def comparison(tiny):
    rates = {"calm": 0.009, "wild": 1e30}
    return Comparison(
        config="sinusoid:reptile",
        entries={name: Entry("reptile", {RATE: rate}, {}) for name, rate in rates.items()},
        overrides=tiny | {"train.steps": 8, "learner.test_steps": 4, "eval.queries": 5},
        seeds=[0, 4],
    )


@pytest.fixture(scope="module")
def workdir(tmp_path_factory):
    return str(tmp_path_factory.mktemp("study"))


@pytest.fixture(scope="module")
def lines(comparison, workdir):
    return list(rows.measure_all(comparison, workdir, None))


def test_kept_lines_give_the_score_of_each_config_trained_alone(
    comparison, lines, tmp_path, monkeypatch
):
    monkeypatch.setattr(rows, "RESULTS", tmp_path)
    with pytest.raises(metaprox.InputError, match="has not been run"):
        rows.kept("mine")
    rows.keep("mine", iter(lines))
    found, (config, _) = rows.kept("mine"), comparison.plan()["calm"]
    alone = metaprox.train(metaprox.load_config(config, {"seed": 4}), tmp_path / "alone")
    assert list(found["calm"].runs.seed) == [0, 4]
    assert found["calm"].scores[-1].mean() == pytest.approx(alone["mean"], rel=1e-4)
    assert str(found["wild"]) == "diverged"


def test_a_measure_gets_each_finished_run(comparison, workdir, lines):
    def measure(run):
        return {"same": rows.tested(run), "fewer": rows.tested(run, shots=2)}

    for line, own in zip(rows.measure_all(comparison, workdir, measure), lines[:2], strict=False):
        np.testing.assert_allclose(line["same"]["scores"], own["scores"], rtol=1e-4)
        assert line["fewer"]["scores"] != own["scores"]


def test_a_study_is_outdated_by_another_file_or_other_code(
    comparison, workdir, lines, tmp_path, monkeypatch
):
    def is_outdated(**changes):
        study = types.SimpleNamespace(get_comparison=lambda: replace(comparison, **changes))
        monkeypatch.setitem(sys.modules, "mine", study)
        return retire.is_outdated("mine")

    monkeypatch.setattr(rows, "RESULTS", tmp_path)
    rows.keep("mine", iter(lines))
    entries = comparison.entries
    assert not is_outdated()
    assert is_outdated(seeds=[0]) and is_outdated(entries=entries | {"more": entries["calm"]})
    assert is_outdated(overrides=comparison.overrides | {"train.steps": 9})
    real = fingerprints.fingerprint
    monkeypatch.setattr(fingerprints, "fingerprint", lambda config: 1.01 * np.array(real(config)))
    assert is_outdated()
    with pytest.raises(metaprox.InputError, match="Use a new folder"):
        list(rows.measure_all(comparison, workdir, None))


def test_fewer_seeds_in_the_same_folder_leave_the_others_out(comparison, workdir, lines):
    calm, wild = rows.measure_all(replace(comparison, seeds=[4]), workdir, None)
    assert (calm, wild["seed"]) == (lines[1], 4)
    assert "1 of 1" in Path(workdir, "comparison.md").read_text(encoding="utf-8")


def test_beside_an_accelerator_a_fingerprint_comes_from_a_cpu_process(
    comparison, lines, monkeypatch
):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(fingerprints, "_known", {})
    monkeypatch.delattr(fingerprints, "rehearse")
    assert fingerprints.is_current(lines[0]["fingerprint"], comparison.plan()["calm"][0])
