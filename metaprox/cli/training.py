"""`metaprox train`, `evaluate` and `sweep`."""

import math
import sys
from typing import Any

from absl import flags

from metaprox.cli.arguments import Arguments, Command, parse_grid
from metaprox.cli.startup import start_jax
from metaprox.configs import load_config
from metaprox.configs.measured import measurement
from metaprox.errors import RunError


def _workdir_flag(values: flags.FlagValues) -> None:
    flags.DEFINE_string("workdir", None, "The folder of the run or sweep.", flag_values=values)


def _train_flags(values: flags.FlagValues) -> None:
    about = "DATASET[:OPTION,...] (see `metaprox presets`), or a .py file with get_config()."
    flags.DEFINE_string("config", None, about, flag_values=values)
    _workdir_flag(values)


def _sweep_flags(values: flags.FlagValues) -> None:
    _train_flags(values)
    flags.DEFINE_string("grid", None, "KEY=V1,V2;KEY=V1,V2.", flag_values=values)
    flags.DEFINE_bool("dry_run", False, "List the members and stop.", flag_values=values)


def _train(arguments: Arguments) -> None:
    config = load_config(arguments.flags.config, arguments.overrides)
    if measured := measurement(config):
        minutes = math.ceil(measured["seconds"] / 60)
        print(f"This preset takes about {minutes} min on one CPU core.", file=sys.stderr)
    start_jax()
    from metaprox.runs import train

    _print_results(train(config, arguments.flags.workdir))


def _evaluate(arguments: Arguments) -> None:
    start_jax()
    from metaprox.runs import evaluate_run

    _print_results(evaluate_run(arguments.flags.workdir, arguments.overrides))


def _sweep(arguments: Arguments) -> int:
    source, grid = arguments.flags.config, parse_grid(arguments.flags.grid)
    start_jax()
    from metaprox.runs import sweeps

    if arguments.flags.dry_run:
        for number, group in enumerate(sweeps.plan_sweep(source, grid, arguments.overrides), 1):
            print(f"Program {number}:", *(member.name for member in group), sep="\n  ")
        return 0
    outcomes = sweeps.sweep(source, arguments.flags.workdir, grid, arguments.overrides)
    for name, outcome in outcomes.items():
        if isinstance(outcome, RunError):
            print(f"{name}: {outcome}")
        else:
            # Test scores stay out of sight until `report` has chosen on validation.
            print(f"{name}: validation {outcome['metric']} {_interval(outcome['validation'])}")
    print(f"For the winner's test score: metaprox report {arguments.flags.workdir}")
    return int(all(isinstance(outcome, RunError) for outcome in outcomes.values()))


def _print_results(results: dict[str, Any]) -> None:
    from metaprox.runs.results import describe

    print(describe(results))
    if "coverage" in results:
        print(f"90% intervals: coverage {results['coverage']:.3f}, width {results['width']:.4g}")
    else:
        print(f"NLL {results['nll']:.4g}, Brier {results['brier']:.4g}, ECE {results['ece']:.4g}")
    scores = [f"{name} {_interval(score)}" for name, score in results["baselines"].items()]
    print(f"On the same episodes: {', '.join(scores)}")


def _interval(score: dict[str, float]) -> str:
    return f"{score['mean']:.4g} ± {score['ci95']:.2g}"


TRAIN = Command(
    usage="--config=PRESET --workdir=DIR [--config.KEY=VALUE ...]",
    summary="Trains or resumes a run, then tests it.",
    run=_train,
    define_flags=_train_flags,
    required=("config", "workdir"),
    overrides=True,
)
EVALUATE = Command(
    usage="--workdir=DIR [--config.eval.KEY=VALUE ...]",
    summary="Tests a run again, with other episodes or another protocol.",
    run=_evaluate,
    define_flags=_workdir_flag,
    required=("workdir",),
    overrides=True,
)
SWEEP = Command(
    usage="--config=PRESET --workdir=DIR --grid='KEY=V1,V2;KEY=V1,V2' [--config.KEY=VALUE ...]",
    summary="Trains what is missing of a grid of runs.",
    run=_sweep,
    define_flags=_sweep_flags,
    required=("config", "workdir", "grid"),
    overrides=True,
)
