"""The benchmark's results as Markdown tables."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from metaprox.reports import markdown_table
from speed.timing import STEP_LIMIT_SECONDS
from speed.workloads import WORKLOADS

Measurements = dict[str, dict[str, Any]]

RELU = "metaprox, with ReLU"
_SUMMARY = ("ms", "Fastest peer", "Its ms", "Speed-up", "Over the fastest PyTorch peer")
_DETAILS = ("Median ms", "Range", "Samples", "Compile s", "Peak MB", "Step MB", "Difference")


def markdown(results: dict[str, Any]) -> str:
    """A summary, how time grows, the start-up times, and then every measurement."""
    machine, measured = results["machine"], results["workloads"]
    versions = ", ".join(f"{name} {number}" for name, number in machine["versions"].items())
    names = [name for name in WORKLOADS if name in measured]
    summary = (
        row
        for name in names
        if "_10x_" not in name
        for row in _summary(name, measured[name], machine["gflops"])
    )
    details = (
        _details(name, who, result) for name in names for who, result in measured[name].items()
    )
    start_up = ((f"`{label}`", f"{value:.2f}") for label, value in results["start_up"].items())
    sections = [
        "## Against the fastest peer and the arithmetic floor",
        f"{machine['processor']}, {machine['cores']} cores, device `{machine['device']}`, "
        f"{machine['gflops']:.0f} GFLOP/s in a float32 matrix product; {versions}.",
        markdown_table(("Workload", *_SUMMARY, "Time / floor"), summary),
        *_cost_of_competition(measured.get("conv_lwta", {})),
        "## Ten times the work",
        markdown_table(("Workload", "Contender", "Time, as a multiple"), _growth(measured)),
        "## Start-up",
        "Training is timed until its first step is logged.",
        markdown_table(("Command", "Seconds"), start_up, markup=True),
        "## Every measurement",
        markdown_table(("Workload", "Contender", *_DETAILS), details),
    ]
    return "\n\n".join(sections) + "\n"


def _summary(name: str, measured: Measurements, gflops: float) -> Iterable[Sequence[str]]:
    times = {who: result["step_ms"] for who, result in measured.items() if "step_ms" in result}
    peers = [who for who in times if not who.startswith("metaprox")]
    floor = WORKLOADS[name].operations() / gflops / 1e6
    for who, ms in times.items():
        if peers and who == "metaprox":
            best = min(peers, key=times.__getitem__)
            torch = min((times[peer] for peer in peers if peer != "plain JAX"), default=math.nan)
            ratios = f"{times[best] / ms:.2f}", f"{torch / ms:.2f}", f"{ms / floor:.1f}"
            yield name, _ms(ms), best, _ms(times[best]), *ratios


def _cost_of_competition(measured: Measurements) -> Iterable[str]:
    if RELU in measured:
        ratio = measured["metaprox"]["step_ms"] / measured[RELU]["step_ms"]
        yield f"`conv_lwta` takes {ratio:.2f} times as long as the same network with ReLU."


def _growth(measured: dict[str, Measurements]) -> Iterable[Sequence[str]]:
    for name, contenders in measured.items():
        base, grown, _ = name.partition("_10x_")
        for who, result in contenders.items():
            before = measured.get(base, {}).get(who, {})
            if grown and "step_ms" in result and "step_ms" in before:
                yield name, who, f"{result['step_ms'] / before['step_ms']:.1f}"


def _details(name: str, who: str, result: dict[str, Any]) -> Sequence[str]:
    if "step_ms" not in result:
        return name, who, f"stopped; the limit is {STEP_LIMIT_SECONDS} s a step", *[""] * 6
    return (
        name,
        who,
        _ms(result["step_ms"]),
        f"{_ms(result['fastest_ms'])} to {_ms(result['slowest_ms'])}",
        f"{result['samples']:.0f}",
        f"{result['compile_seconds']:.1f}" if result["compile_seconds"] else "",
        f"{result['peak_mb']:.0f}",
        f"{result['step_mb']:.0f}",
        f"{result['difference']:.0e}" if "difference" in result else "",
    )


def _ms(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"
