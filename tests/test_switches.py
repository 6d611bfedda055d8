"""An accelerator's forms give the CPU's answers."""

import dataclasses
import os
import subprocess
import sys

import jax
import numpy as np
import pytest

import metaprox
from metaprox import Batch, InputError
from metaprox.core.minibatches import minibatches
from metaprox.runs.stepping import Stepper
from metaprox.switches import is_on
from metaprox.tasks.sampling import distinct
from tests.runs.small_runs import assert_same_run, config


def with_and_without_loops(monkeypatch, function):
    for value in ("off", "on"):
        monkeypatch.setenv("METAPROX_LOOP_FREE", value)
        yield np.asarray(jax.jit(lambda: function())())


@pytest.mark.parametrize("count", [2, 5, 16, 33])
def test_loop_free_draws_are_the_same_draws(count, monkeypatch):
    populations = np.tile([1, 3, count, count + 1, 500], (20, 1))
    found = with_and_without_loops(
        monkeypatch, lambda: distinct(jax.random.key(count), populations, count)
    )
    np.testing.assert_array_equal(*found)


@pytest.mark.parametrize(("real", "balanced"), [(12, False), (7, True), (2, False)])
def test_loop_free_minibatches_are_the_same_rows(real, balanced, monkeypatch):
    batch = Batch.from_labels(np.arange(1, 13), np.arange(12) % 3, classes=3)
    batch = dataclasses.replace(batch, mask=np.arange(12)[::-1] < real)

    def rows():
        at = minibatches(batch, jax.random.key(0), steps=9, size=5, balanced=balanced)
        chosen = jax.vmap(at)(np.arange(9))
        return chosen.inputs * chosen.mask

    np.testing.assert_array_equal(*with_and_without_loops(monkeypatch, rows))


def test_a_resident_state_runs_ahead_and_ends_the_same(tmp_path, monkeypatch):
    settings = config({"train.validate_every": 6, "train.checkpoint_every": 2})
    metaprox.train(settings, tmp_path / "plain")
    launch, events = Stepper._launch, []
    monkeypatch.setenv("METAPROX_RESIDENT", "on")
    monkeypatch.setattr(Stepper, "_launch", lambda *x: events.append("steps") or launch(*x))
    metaprox.train(settings, tmp_path / "ahead", callback=lambda *_: events.append("row"))
    assert events == ["steps"] * 3 + ["row", "steps", "row", "row"]
    assert_same_run(tmp_path / "ahead", tmp_path / "plain")
    stopped = metaprox.train(settings, tmp_path / "stopped", callback=lambda *_: True)
    assert stopped["step"] == 2


def test_xla_knows_the_flags_of_graphs():
    script = """
import os, jax, jaxlib
from metaprox.cli import start_jax
start_jax()
assert ("WHILE" in os.environ["XLA_FLAGS"]) == (jaxlib.version.__version_info__ < (0, 12))
jax.numpy.ones(2).sum()
"""
    environment = os.environ | {"METAPROX_GRAPHS": "on"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


def test_a_switch_is_on_or_off(monkeypatch):
    assert is_on("unroll", platform="gpu") and not is_on("unroll")
    monkeypatch.setenv("METAPROX_UNROLL", "1")
    with pytest.raises(InputError, match="METAPROX_UNROLL must be one of on, off"):
        is_on("unroll")
