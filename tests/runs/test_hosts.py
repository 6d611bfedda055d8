"""Two real processes that meet over loopback. Run as a script, this file is one of them."""

import errno
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import metaprox
from metaprox.cli.main import main
from metaprox.runs import results
from metaprox.runs.stepping import Stepper
from tests.runs.small_runs import assert_same_run, checkpoint_steps, config, words


def host(folder, port, process):
    """Runs several commands, as joining and compiling are slow, and records their statuses."""
    joining = [f"--coordinator=127.0.0.1:{port}", "--processes=2", f"--process={process}"]
    seldom, statuses = {"train.checkpoint_every": 100}, {}
    results._write_plots = lambda *_: None
    advance = Stepper.advance

    def signalled(program, states, steps, **ahead):
        if steps and process == 1:
            signal.raise_signal(signal.SIGTERM)
        return advance(program, states, steps, **ahead)

    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Stepper, "advance", signalled)
        statuses["signal"] = main([*words("train", folder / "shared", seldom), *joining])
    statuses["whole"] = main(words("train", folder / f"only-{process}", seldom))
    statuses["other config"] = main(words("train", folder / "shared", {"seed": 1}))
    statuses["hosts differ"] = main(words("train", folder / "never", {"seed": process}))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "replace", full)
        statuses["full disk"] = main(words("train", folder / "full"))
    grid = "--grid=train.learning_rate=1e25,0.02,0.01"
    sweep = words("sweep", folder / "sweep", seldom, without=["train.learning_rate"])
    statuses["sweep"] = main([*sweep, grid])
    (folder / f"statuses-{process}.json").write_text(json.dumps(statuses))


def test_two_hosts_agree_on_everything_and_equal_one(tmp_path, unbroken, no_plots):
    metaprox.train(config({"train.steps": 2}), tmp_path / "shared")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    environment = {key: value for key, value in os.environ.items() if "proxy" not in key.lower()}
    environment |= {"JAX_COORDINATOR_BIND_ADDRESS": f"127.0.0.1:{port}", "JAX_PLATFORMS": "cpu"}
    logs = [tmp_path / f"{process}.log" for process in range(2)]
    hosts = []
    try:
        for process, log in enumerate(logs):
            with log.open("w") as file:
                command = [sys.executable, "-m", "tests.runs.test_hosts", tmp_path, port, process]
                options = {"stdout": file, "stderr": file, "cwd": Path(__file__).parents[2]}
                hosts.append(subprocess.Popen(map(str, command), env=environment, **options))
        codes = [process.wait(timeout=600) for process in hosts]
    finally:
        for process in hosts:
            process.kill()
    first, second = (log.read_text() for log in logs)
    assert codes == [0, 0], first + second

    expected = {"signal": 143, "whole": 0, "other config": 2, "hosts differ": 2}
    for process, log in enumerate((first, second)):
        statuses = json.loads((tmp_path / f"statuses-{process}.json").read_text())
        assert statuses == expected | {"full disk": 1, "sweep": 0}, log
        for message in ("saved at step 4", "seed was 0", "processes differ", "No space left"):
            assert message in log
    assert "test episodes" in first
    assert "test episodes" not in second
    assert not (tmp_path / "only-1").exists()
    assert not (tmp_path / "never").exists()
    assert_same_run(tmp_path / "only-0", unbroken, tolerance=1e-4)
    assert_same_run(tmp_path / "sweep/train.learning_rate=0.01", unbroken, tolerance=1e-4)

    # This run began on one device, went on on two, and now ends on one.
    assert checkpoint_steps(tmp_path / "shared") == [2, 4]
    metaprox.train(config(), tmp_path / "shared")
    assert_same_run(tmp_path / "shared", unbroken, tolerance=1e-4)


if __name__ == "__main__":
    host(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
