import subprocess
import sys

import metaprox
from metaprox.cli import describing
from metaprox.cli.main import main
from metaprox.configs import measured
from metaprox.configs.methods import METHODS
from metaprox.configs.presets import FAMILIES


def test_a_preset_shows_a_score_only_while_it_is_what_was_measured(monkeypatch, capsys):
    score = {"metric": "mse", "mean": 0.25, "ci95": 0.01, "episodes": 99, "protocol": "support"}
    score["processor"] = "Xeon"
    digest = measured.config_digest(metaprox.preset("sinusoid:maml"))
    record = {
        "sinusoid:maml": score | {"seconds": 7, "config": digest},
        "sinusoid:anil": score | {"seconds": 8, "config": "an earlier one"},
    }
    for module in (measured, describing):
        monkeypatch.setattr(module, "measurements", lambda: record)
    assert main(["presets"]) == 0
    output = capsys.readouterr().out
    lines = {line.split()[0]: line for line in output.splitlines() if line}
    assert "mse 0.2500 ± 0.0100 (99 episodes, support) in 7 s on Xeon" in lines["sinusoid:maml"]
    assert lines["sinusoid:anil"].endswith("unmeasured")
    assert set(FAMILIES) <= set(lines)
    assert all(method in output for method in METHODS)


def test_one_preset_shows_its_keys_without_loading_jax():
    script = "import sys; from metaprox.cli.main import main; main(); print('jax' in sys.modules)"
    command = [sys.executable, "-c", script, "presets", "omniglot:reptile,20w5s"]
    output = subprocess.check_output(command, text=True)
    assert "ways: 20" in output
    assert "name: reptile" in output
    assert output.endswith("False\n")
