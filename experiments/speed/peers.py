"""Times metaprox against PyTorch, higher, TorchOpt and plain JAX on the same meta-steps.

    pip install --group benchmark
    cd experiments
    python -m speed.peers [--workloads=sinusoid,cifar_maml] [--output=PATH] [--rerun]

Run it on an idle Linux machine. It saves after every workload and skips those that it already has.
`docs/speed.md` gives the method.
"""

import json
from pathlib import Path
from typing import Any

from absl import app, flags

from speed import machine, report
from speed.rounds import disagreements, measure, new_process
from speed.workloads import WORKLOADS

_CHOICES = [*WORKLOADS, "start_up"]
SELECTED = flags.DEFINE_list("workloads", _CHOICES, "What to measure.")
flags.register_validator(SELECTED, lambda names: set(names) <= set(_CHOICES), f"Use {_CHOICES}.")
OUTPUT = flags.DEFINE_string(
    "output", str(Path(__file__).parents[1] / "results" / "speed.json"), "The tables go beside it."
)
RERUN = flags.DEFINE_bool("rerun", False, "Measure again what the output already holds.")

FORMAT_VERSION = 1


def contenders(workload: str) -> list[str]:
    """Who is timed on `workload`."""
    if "10x" in workload:
        return ["metaprox", "torch.func vmap"]
    ours = ["metaprox", "metaprox, one core", *[report.RELU] * (workload == "conv_lwta")]
    if WORKLOADS[workload].method == "policy":
        return [*ours, "PyTorch, all tasks", "PyTorch, one task at a time"]
    if not WORKLOADS[workload].steps:
        return [*ours, "PyTorch"]
    return [*ours, "torch.func loop", "torch.func vmap", "higher", "TorchOpt", "plain JAX"]


def load(output: Path) -> dict[str, Any]:
    """The results so far, which must come from this kind of machine."""
    with new_process() as process:
        here = process.submit(machine.describe).result()
    if not output.exists():
        return {"version": FORMAT_VERSION, "machine": here, "workloads": {}, "start_up": {}}
    results = json.loads(output.read_text())
    if any(results["machine"][key] != here[key] for key in here if key != "gflops"):
        raise app.UsageError(f"{output} is from another machine or library. Give a new --output.")
    return results


def save(results: dict[str, Any], output: Path) -> None:
    """Writes the JSON file and its tables."""
    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_text(json.dumps(results, indent=1) + "\n")
    output.with_suffix(".md").write_text(report.markdown(results))


def main(_: list[str]) -> None:
    """Measures what is selected and missing."""
    output = Path(OUTPUT.value)
    results = load(output)
    for name in WORKLOADS:
        if name in SELECTED.value and (RERUN.value or name not in results["workloads"]):
            measured = measure({name: contenders(name)})[name]
            print(
                name, {who: result.get("step_ms") for who, result in measured.items()}, flush=True
            )
            results["workloads"][name] = measured
            save(results, output)
    if "start_up" in SELECTED.value and (RERUN.value or not results["start_up"]):
        results["start_up"] = machine.start_up_seconds()
        save(results, output)
    if wrong := disagreements(results["workloads"]):
        raise SystemExit("\n".join(wrong))


if __name__ == "__main__":
    app.run(main)
