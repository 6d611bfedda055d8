import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import metaprox
from metaprox import InputError, RunError
from metaprox.cli.main import main
from metaprox.runs import interrupts
from metaprox.runs.checkpoints import Checkpoints
from metaprox.runs.scoring import Scorer
from metaprox.runs.stepping import Stepper
from metaprox.store.folder import Folder
from tests.runs.small_runs import (
    assert_same_run,
    checkpoint_steps,
    config,
    contents,
    read,
    rows,
    words,
)

pytestmark = pytest.mark.usefixtures("no_plots")


def before_call(monkeypatch, owner, name, number, action):
    """Runs `action` just before call `number` of a method."""
    method, calls = getattr(owner, name), []

    def wrapped(*arguments, **options):
        calls.append(name)
        if len(calls) == number:
            action()
        return method(*arguments, **options)

    monkeypatch.setattr(owner, name, wrapped)


def test_a_running_process_keeps_others_out_until_it_is_killed(tmp_path):
    longer, folder = {"train.steps": 20}, tmp_path / "killed"
    with subprocess.Popen([sys.executable, "-m", "metaprox", *words("train", folder, longer)]) as p:
        try:
            while not checkpoint_steps(folder):
                assert p.poll() is None
                time.sleep(0.01)
            p.send_signal(signal.SIGSTOP)
            with pytest.raises(InputError, match="Another process is using"):
                metaprox.train(config(longer), folder)
            with pytest.raises(InputError, match="Another process is using"):
                metaprox.evaluate_run(folder)
        finally:
            p.kill()
    assert max(checkpoint_steps(folder)) < 20
    for run in (folder, tmp_path / "unbroken"):
        metaprox.train(config(longer | {"train.checkpoint_every": 20}), run)
    assert_same_run(folder, tmp_path / "unbroken")


def test_a_kill_at_any_change_to_the_folder_loses_nothing(tmp_path, unbroken, monkeypatch):
    # What `kill -9` leaves is the folder as it is at that moment, so a copy stands in for it.
    folder, copies = tmp_path / "run", {}

    def copying(function):
        def wrapped(*arguments, **options):
            steps = (folder / "checkpoints").glob("*")
            # Moments inside one unfinished or half-deleted checkpoint are all alike.
            names = frozenset(p.name for p in (*folder.glob("*"), *steps))
            moment = names, (folder / "metrics.jsonl").exists() and len(rows(folder))
            if folder.exists() and moment not in copies:
                copies[moment] = copy = tmp_path / f"moment-{len(copies)}"
                subprocess.run(["cp", "-r", folder, copy], capture_output=True, check=False)
            return function(*arguments, **options)

        return wrapped

    with monkeypatch.context() as patch:
        for owner, name in ((Path, "replace"), (os, "rename"), (os, "rmdir"), (Folder, "append")):
            patch.setattr(owner, name, copying(getattr(owner, name)))
        metaprox.train(config(), folder)
    seen = " ".join(name for names, _ in copies for name in names)
    assert all(part in seen for part in (".partial", "checkpoint-tmp", ".old"))
    for copy in copies.values():
        metaprox.train(config(), copy)
        assert_same_run(copy, unbroken)


def test_a_row_cut_short_is_written_again(tmp_path, unbroken):
    metaprox.train(config({"train.steps": 4}), tmp_path)
    Folder(tmp_path).append("metrics.jsonl", b'{"step": 6, "supp')
    metaprox.train(config(), tmp_path)
    assert_same_run(tmp_path, unbroken)


@pytest.mark.parametrize(
    ("number", "owner", "name", "call", "step"),
    [
        pytest.param(signal.SIGTERM, Stepper, "advance", 2, 2, id="SIGTERM in training"),
        pytest.param(signal.SIGINT, Stepper, "advance", 2, 2, id="Ctrl-C in training"),
        pytest.param(signal.SIGTERM, Checkpoints, "save", 1, 4, id="in a save"),
        pytest.param(signal.SIGINT, Checkpoints, "save", 2, 6, id="in the last save"),
        pytest.param(signal.SIGTERM, Scorer, "baselines", 1, 6, id="in the test"),
    ],
)
def test_a_signal_saves_first(
    number, owner, name, call, step, tmp_path, unbroken, monkeypatch, capsys
):
    def send_twice():
        signal.raise_signal(number)
        signal.raise_signal(number)

    usual = signal.getsignal(number)
    command = words("train", tmp_path, {"train.checkpoint_every": 4})
    before_call(monkeypatch, owner, name, call, send_twice)
    assert main(command) == 128 + number
    assert f"Stopped by {number.name} and saved at step {step}." in capsys.readouterr().err
    assert max(checkpoint_steps(tmp_path)) == rows(tmp_path)[-1]["step"] == step
    assert not (tmp_path / "results.json").exists()
    assert signal.getsignal(number) == usual
    assert main(command) == 0
    assert_same_run(tmp_path, unbroken)


def test_a_second_ctrl_c_stops_at_once(monkeypatch):
    monkeypatch.setattr(interrupts, "_ECHO_SECONDS", -1)
    with interrupts.DeferredSignals() as signals:
        signal.raise_signal(signal.SIGINT)
        with pytest.raises(KeyboardInterrupt, match="resumes from the last checkpoint"):
            signal.raise_signal(signal.SIGINT)
        signals.number = 0


def test_a_signal_that_nothing_acted_on_is_not_lost():
    events = []
    usual = signal.signal(signal.SIGTERM, lambda *_: events.append("signal"))
    try:
        with interrupts.DeferredSignals():
            signal.raise_signal(signal.SIGTERM)
            events.append("end")
    finally:
        signal.signal(signal.SIGTERM, usual)
    assert events == ["end", "signal"]


@pytest.mark.parametrize(
    ("owner", "name", "call", "file", "saved"),
    [
        (Checkpoints, "save", 3, "checkpoints/6", [2, 4]),
        (Folder, "append", 3, "metrics.jsonl", [2]),
        (Scorer, "baselines", 1, "calibration.json", [4, 6]),
    ],
)
def test_a_full_disk_gives_one_message_and_loses_nothing(
    owner, name, call, file, saved, tmp_path, unbroken, monkeypatch, capsys, caplog
):
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50, usual[1]))

    before_call(monkeypatch, owner, name, call, fill_disk)
    try:
        status = main(words("train", tmp_path))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert status == 1
    assert f"Cannot write {tmp_path / file}: File too large." in capsys.readouterr().err
    assert not caplog.text
    assert checkpoint_steps(tmp_path) == saved
    assert main(words("train", tmp_path)) == 0
    assert_same_run(tmp_path, unbroken)
    assert sorted(os.listdir(tmp_path / "checkpoints")) == ["4", "6"]  # noqa: PTH208


def test_a_disk_that_fills_inside_orbax_is_named_too(finished, monkeypatch):
    def fail(*_):
        raise ValueError("RESOURCE_EXHAUSTED: Failed writing to a file [os_error_code='28']")

    monkeypatch.setattr("orbax.checkpoint.Checkpointer.save", fail)
    with pytest.raises(RunError, match="checkpoints/8: No space left on device"):
        metaprox.train(config({"train.steps": 8}), finished)
    assert checkpoint_steps(finished) == [4, 6]
    assert not (finished / "diverged.json").exists()


def truncate(checkpoint):
    for file in filter(Path.is_file, checkpoint.rglob("*")):
        os.truncate(file, file.stat().st_size // 2)


def flip_bits(checkpoint):
    for file in checkpoint.glob("last/**/d/*"):
        data = bytearray(file.read_bytes())
        data[len(data) // 2] ^= 1
        file.write_bytes(data)


def lose_a_part(checkpoint):
    shutil.rmtree(checkpoint / "best")


@pytest.mark.parametrize("damage", [truncate, flip_bits, lose_a_part])
def test_a_damaged_last_checkpoint_is_named_and_redone(damage, finished, unbroken, caplog):
    damage(finished / "checkpoints/6")
    with pytest.raises(InputError, match=r"6 is damaged\. To redo its steps: metaprox train"):
        metaprox.load_run(finished)
    metaprox.train(config(), finished)
    assert caplog.messages == [
        f"The checkpoint {finished}/checkpoints/6 is damaged. Using that of step 4."
    ]
    assert len(list(finished.glob("checkpoints/6.damaged-*"))) == 1
    assert_same_run(finished, unbroken)


def test_with_every_checkpoint_damaged_nothing_is_overwritten(finished):
    truncate(finished / "checkpoints")
    before = contents(finished)
    with pytest.raises(InputError, match=r"Every checkpoint in .* is damaged"):
        metaprox.train(config({"train.steps": 8}), finished)
    assert contents(finished) == before
    assert read(finished)["step"] == 6
