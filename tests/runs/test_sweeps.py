import shutil
import signal

import pytest

import metaprox
from metaprox import InputError, RunError, Trainer
from metaprox.runs import stepping, sweeps
from metaprox.runs.interrupts import Interrupted
from metaprox.runs.stepping import Stepper
from metaprox.store.run_folder import RunFolder
from tests.runs.small_runs import PRESET, assert_same_run, config, contents, read

pytestmark = pytest.mark.usefixtures("no_plots")
RATE = "train.learning_rate"
SELDOM = {"train.checkpoint_every": 6}


def test_members_equal_their_solo_runs_beside_one_that_diverges(tmp_path, unbroken):
    outcomes = metaprox.sweep(config(SELDOM), tmp_path, {RATE: [1e25, 0.01], "seed": [1, 0]})
    diverged = {name for name, outcome in outcomes.items() if isinstance(outcome, RunError)}
    assert diverged == {f"seed={seed},{RATE}=1e+25" for seed in (0, 1)}
    assert_same_run(tmp_path / f"seed=0,{RATE}=0.01", unbroken)
    assert outcomes[f"seed=1,{RATE}=0.01"]["mean"] != read(unbroken)["mean"]
    metaprox.train(config(SELDOM | {"seed": 1}), tmp_path / "solo")
    assert_same_run(tmp_path / f"seed=1,{RATE}=0.01", tmp_path / "solo")
    assert read(tmp_path, "sweep.json")["members"][f"seed=1,{RATE}=0.01"] == {RATE: 0.01, "seed": 1}


def test_vmapped_members_are_traced_once_and_equal_solo_runs(tmp_path, unbroken, monkeypatch):
    run, traces = Trainer.run, []
    monkeypatch.setattr(Trainer, "run", lambda *a, **k: traces.append(1) or run(*a, **k))
    # Three members make two chunks, the second one padded; after a divergence, one chunk.
    vmapped = config(SELDOM | {"train.member_chunk": 2})
    outcomes = metaprox.sweep(vmapped, tmp_path, {RATE: [1e25, 0.01, 0.02]})
    assert len(traces) == 1
    assert [isinstance(outcome, RunError) for outcome in outcomes.values()] == [True, False, False]
    assert_same_run(tmp_path / f"{RATE}=0.01", unbroken, tolerance=1e-4)


def test_a_repeat_finishes_only_what_is_missing(tmp_path, unbroken, monkeypatch):
    grid, advance, advanced = {RATE: [1e25, 0.02, 0.01]}, Stepper.advance, []

    def counting(self, states, steps, **ahead):
        advanced.extend([steps] * bool(steps))
        if steps and len(advanced) == 4:
            signal.raise_signal(signal.SIGTERM)
        return advance(self, states, steps, **ahead)

    monkeypatch.setattr(Stepper, "advance", counting)
    with pytest.raises(Interrupted):
        metaprox.sweep(config(SELDOM), tmp_path, grid)
    metaprox.sweep(config(SELDOM), tmp_path, grid)
    assert sum(advanced) == 2 + 6 + 6
    assert_same_run(tmp_path / f"{RATE}=0.01", unbroken)

    shutil.rmtree(tmp_path / f"{RATE}=0.01")
    before = contents(tmp_path / f"{RATE}=0.02") | contents(tmp_path / f"{RATE}=1e+25")
    outcomes = metaprox.sweep(config(SELDOM), tmp_path, grid)
    assert sum(advanced) == 2 + 6 + 6 + 6
    assert before.items() <= contents(tmp_path).items()
    assert str(outcomes[f"{RATE}=1e+25"]) == "Diverged at step 2."
    assert outcomes[f"{RATE}=0.02"] == read(tmp_path / f"{RATE}=0.02")


def test_each_group_trains_with_its_own_static_keys(tmp_path):
    outcomes = metaprox.sweep(config(SELDOM), tmp_path, {"train.steps": [1, 2]})
    assert [results["step"] for results in outcomes.values()] == [1, 2]


def test_only_floats_and_seeds_share_a_program():
    grid = {"seed": [0, 1], "learner.inner_steps": [1, 2], "train.clip_norm": [None, 1, 2.5]}
    groups = sweeps.plan_sweep(PRESET, grid)
    assert sorted(map(len, groups)) == [2, 2, 4, 4]
    for group in groups:
        kinds = {(m.config.learner.inner_steps, m.config.train.clip_norm is None) for m in group}
        assert len(kinds) == 1


def test_members_stay_inside_the_folder_under_different_names():
    (first,), (second,) = sweeps.plan_sweep(PRESET, {"learner.frozen": ["../a", "..|a"]})
    assert first.name != second.name
    assert "/" not in first.name


@pytest.mark.parametrize(("free", "width"), [(None, 1), (1, 1), (2**40, 2)])
def test_members_are_vmapped_as_far_as_an_accelerator_holds_them(free, width, monkeypatch):
    monkeypatch.setattr(stepping, "_free_device_bytes", lambda: free)
    assert Stepper([config()] * 2, sweeps.load_data(config())).width == width


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({}, "needs a key"),
        ({"seed": range(101), RATE: range(1, 101)}, "not 10,100"),
        ({RATE: ["0.1", "1e-1"]}, "twice"),
        ({RATE: [0.1, -1]}, "must be more than 0"),
        ({"sead": [0]}, "Did you mean seed"),
        ({"data.family": ["finn", "square"]}, "family must be one of"),
        ({"learner.frozen": [None, "tail"]}, "matches none"),
    ],
)
def test_a_bad_grid_is_refused_before_anything_is_made(grid, message, tmp_path):
    with pytest.raises(InputError, match=message):
        metaprox.sweep(config(), tmp_path / "sweep", grid)
    assert not (tmp_path / "sweep").exists()


def test_a_folder_that_is_busy_or_holds_something_else_is_refused(tmp_path, finished):
    folder, short = tmp_path / "sweep", config({"train.steps": 1})
    metaprox.sweep(short, folder, {"seed": [0]})
    before = contents(tmp_path)
    with pytest.raises(InputError, match="holds a single run"):
        metaprox.sweep(short, finished, {"seed": [0]})
    with pytest.raises(InputError, match="holds a sweep over seed"):
        metaprox.sweep(short, folder, {RATE: [0.1]})
    with pytest.raises(InputError, match="another config"):
        metaprox.sweep(short, folder, {"seed": [1, 0]}, {RATE: 0.5})
    with pytest.raises(InputError, match=r"holds sweep\.json"):
        metaprox.train(short, folder)
    with RunFolder(folder).locked(), pytest.raises(InputError, match="Another process"):
        metaprox.sweep(short, folder, {"seed": [1]})
    assert contents(tmp_path) == before
