import re
import subprocess
import sys
from pathlib import Path


def test_the_accelerator_check_runs_on_a_cpu(tmp_path):
    flags = ["--presets=omniglot:reptile,sinusoid:learned_prior", "--workloads=sinusoid"]
    flags += ["--departures=no unroll", "--members=2", "--small", f"--output={tmp_path}/page.md"]
    command = [sys.executable, "-m", "speed.accelerator", *flags]
    folder = Path(__file__).parents[2] / "experiments"
    ended = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert ended.returncode == 0, ended.stderr
    page = (tmp_path / "page.md").read_text()
    assert re.search(r"\| sinusoid \| [\d.]+ \| .* \| not run \| [\d.]+ \|", page)
    assert "| 2 members |" in page
