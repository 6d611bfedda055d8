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

from speed import machine, table
from speed.rounds import faults, measure, new_process
from speed.workloads import WORKLOADS

_CHOICES = [*WORKLOADS, "start_up"]
SELECTED = flags.DEFINE_list("workloads", _CHOICES, "What to measure.")
flags.register_validator(SELECTED, lambda names: set(names) <= set(_CHOICES), f"Use {_CHOICES}.")
OUTPUT = flags.DEFINE_string("output", str(table.RAW / "peers.json"), "The file to write.")
RERUN = flags.DEFINE_bool("rerun", False, "Measure again what the output already holds.")

FORMAT_VERSION = 2
# The workloads whose runs take hours, and so are also timed in mixed precision.
LONG = ("mini_imagenet_prox", "resnet12_protonets", *(x for x in WORKLOADS if "record" in x))


def contenders(workload: str) -> list[str]:
    """Who is timed on `workload`."""
    if "10x" in workload:
        return ["metaprox", "torch.func vmap"]
    method, ours = WORKLOADS[workload].method, ["metaprox"]
    if method == "policy":
        return [*ours, "PyTorch, all tasks", "PyTorch, one task at a time"]
    main, peers = "PyTorch", ["PyTorch"]
    if WORKLOADS[workload].steps:
        main = "TorchOpt"
        peers = ["torch.func loop", "torch.func vmap", "higher", "TorchOpt", "plain JAX"]
    if method != "maml":  # What `torch.compile` makes has no second derivative.
        peers.append(f"{main}, compiled")
    if workload in LONG:
        peers += [f"{who}, bfloat16" for who in ("metaprox", main, f"{main}, compiled")]
    if workload == "omniglot_reptile":
        peers += [f"{who}, AVX2" for who in ("metaprox", "torch.func vmap", main)]
    return ours + peers + ["metaprox, with ReLU"] * (workload == "conv_lwta")


def load(output: Path) -> dict[str, Any]:
    """The results so far, which must come from this kind of machine."""
    with new_process() as process:
        here = process.submit(machine.describe).result()
    if not output.exists():
        return {"version": FORMAT_VERSION, "machine": here, "workloads": {}, "start_up": {}}
    results = json.loads(output.read_text())
    if results["machine"] != here:
        raise app.UsageError(f"{output} is from another machine or library. Give a new --output.")
    return results


def save(results: dict[str, Any], output: Path) -> None:
    """Writes the JSON file."""
    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_text(json.dumps(results, indent=1) + "\n")


def main(_: list[str]) -> None:
    """Measures what is selected and missing."""
    output = Path(OUTPUT.value)
    results = load(output)
    for name in WORKLOADS:
        if name in SELECTED.value and (RERUN.value or name not in results["workloads"]):
            measured = measure({name: contenders(name)}, at_once=machine.cores())[name]
            print(
                name, {who: result.get("step_ms") for who, result in measured.items()}, flush=True
            )
            results["workloads"][name] = measured
            save(results, output)
    if "start_up" in SELECTED.value and (RERUN.value or not results["start_up"]):
        results["start_up"] = machine.start_up_seconds()
        save(results, output)
    if wrong := faults(results["workloads"]):
        raise SystemExit("\n".join(wrong))


if __name__ == "__main__":
    app.run(main)
