"""Writes the manual's table of speed, from the measurements in `results` beside this file.

cd experiments && python -m speed.table && python ../docs/generate.py
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from metaprox.reports import markdown_table

RAW = Path(__file__).with_name("results")
PAGE = Path(__file__).parents[1] / "results" / "speed.md"

Row = tuple[str, float, str, float, str]  # What, our figure, the other's name and figure, the unit.


def meta_steps(workloads: dict[str, dict[str, Any]]) -> Iterator[Row]:
    """Each form of metaprox beside the fastest PyTorch in the same precision and instructions."""
    for option in ("", "bfloat16", "AVX2"):
        for name, measured in workloads.items():
            times = {who: result["step_ms"] for who, result in measured.items() if result}
            alike = {who: ms for who, ms in times.items() if _option(who) == option}
            peers = [who for who in alike if not who.startswith(("metaprox", "plain JAX"))]
            if peers and "_10x_" not in name:
                label, ours = (f"{x}, {option}".rstrip(", ") for x in (f"`{name}`", "metaprox"))
                best = min(peers, key=alike.__getitem__)
                yield label, alike[ours], best, alike[best], "ms"
                if option == "bfloat16":
                    yield label, alike[ours], "metaprox, float32", times["metaprox"], "ms"


def _option(contender: str) -> str:
    return next((each for each in ("bfloat16", "AVX2") if contender.endswith(each)), "")


def markdown() -> str:
    """The machine, and a row for each comparison."""
    raw = {file.stem: json.loads(file.read_text()) for file in RAW.glob("*.json")}
    machine, sweep = raw["peers"]["machine"], raw["sweep"]
    rows = [*meta_steps(raw["peers"]["workloads"])]
    for name, times in raw["encoders"]["ms"].items():
        best = min((who for who in times if who != "metaprox"), key=times.__getitem__)
        rows.append((f"`{name.rpartition('/')[2]}`", times["metaprox"], best, times[best], "ms"))
    rows += raw["prediction"]["rows"]
    separate = sweep["separate_seconds"]["shared_cache"]
    rows.append(("A sweep of 32", sweep["sweep_seconds"], "32 commands", separate, "s"))
    cells = (
        (what, f"{_short(ours)} {unit}", who, f"{_short(theirs)} {unit}", f"{theirs / ours:.2f}")
        for what, ours, who, theirs, unit in rows
    )
    versions = raw["encoders"]["versions"] | raw["prediction"]["versions"] | machine["versions"]
    listed = ", ".join(f"{name} {number}" for name, number in sorted(versions.items()))
    header = ("Work", "metaprox", "Beside", "Its time", "Speed-up")
    return f"{machine['processor']}; {listed}.\n\n{markdown_table(header, cells, markup=True)}\n"


def _short(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


if __name__ == "__main__":
    PAGE.write_text(markdown(), encoding="utf-8")
