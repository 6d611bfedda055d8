"""`metaprox train`, `evaluate`, `sweep` and `trust`."""

import dataclasses
import math
import os
import re
import sys
from typing import Any

from absl import flags
from ml_collections import ConfigDict

from metaprox.cli.arguments import Arguments, Command, Flag, parse_grid, parse_settings
from metaprox.cli.startup import join_hosts, split_cpu, start_jax
from metaprox.configs import load_config
from metaprox.configs.loading import from_file
from metaprox.configs.measured import measurement
from metaprox.configs.overrides import override_all
from metaprox.configs.presets import is_record, preset
from metaprox.configs.user_code import own_code, short_name
from metaprox.errors import InputError, RunError, require_extra
from metaprox.store.buckets import is_url
from metaprox.store.run_folder import RunFolder, trust
from metaprox.store.sweep_folder import SweepFolder

_CLUSTERS = ("slurm", "gcetpu", "gketpu", "ompi", "k8s")
_WORKDIR = {"workdir": Flag("The folder of the run or sweep, or a bucket's gs:// or s3:// URL.")}
_TRAIN_FLAGS = {
    "config": Flag("DATASET[:OPTION,...] (see `metaprox presets`), or a .py file's get_config()."),
    **_WORKDIR,
    "cluster": Flag("Find other hosts through this.", "enum", options={"enum_values": _CLUSTERS}),
    "coordinator": Flag("Several hosts, without --cluster: the HOST:PORT of process 0."),
    "processes": Flag("With --coordinator: their number.", "integer", options={"lower_bound": 1}),
    "process": Flag("With --coordinator: this one's index.", "integer", options={"lower_bound": 0}),
}
_SWEEP_FLAGS = _TRAIN_FLAGS | {
    "grid": Flag("KEY=V1,V2;KEY=V1,V2", "multi_string"),
    "methods": Flag("Compare these on equal terms. The first is the reference.", "list"),
    "seeds": Flag("Fresh seeds in a comparison; 3.", "integer", options={"lower_bound": 1}),
    "dry_run": Flag("Check and list the members, and stop.", "bool", False),
    "slurm": Flag("Submit Slurm jobs with these settings, such as partition=gpu,time=60."),
    "members_per_job": Flag(
        "With --slurm: the most members in one job. By default, all that share a program.",
        "integer",
        options={"lower_bound": 1},
    ),
}


def _split_cpu(*configs: ConfigDict) -> None:
    devices = max(config.train.devices or 0 for config in configs)
    split_cpu(devices, spare_threads=any(map(own_code, configs)))


def _start(values: flags.FlagValues, *configs: ConfigDict) -> bool:
    """Starts JAX, joins any other hosts, and returns whether this process prints the results."""
    meeting = {name: values[name].value for name in ("coordinator", "processes", "process")}
    if any(value is not None for value in meeting.values()):
        if values.cluster or None in meeting.values():
            raise InputError("Give --cluster, or all of --coordinator, --processes and --process.")
        if values.process >= values.processes:
            raise InputError(f"--process must be below --processes, which is {values.processes}.")
        if not re.fullmatch(r".+:\d+", values.coordinator):
            raise InputError(f"--coordinator must be HOST:PORT, not {values.coordinator!r}.")
    if values.cluster == "slurm" and "SLURM_STEP_NODELIST" not in os.environ:
        raise InputError("--cluster=slurm is for a command that srun starts.")
    start_jax()
    if values.cluster or values.coordinator:
        join_hosts(cluster=values.cluster, **meeting)
    else:
        _split_cpu(*configs)
    from metaprox.runs.hosts import is_first_host

    return is_first_host()


def _train(arguments: Arguments) -> None:
    if source := arguments.flags.config:
        config = load_config(source, arguments.overrides)
        if notice := _duration(source, config):
            print(notice, file=sys.stderr)
    else:
        config = _stored_config(arguments)
    prints = _start(arguments.flags, config)
    from metaprox.runs import train

    results = train(config, arguments.flags.workdir)
    if prints:
        _print_results(results)


def _stored_config(arguments: Arguments) -> ConfigDict:
    """With its own config, a run resumes even after its preset has changed."""
    if not ((folder := RunFolder(arguments.flags.workdir)).path / "config.json").is_file():
        raise InputError(
            f"--config is missing, and {arguments.flags.workdir} holds no run to resume. "
            f"Usage: metaprox train {TRAIN.usage}"
        )
    config = folder.config()
    override_all(config, arguments.overrides)
    return config


def _duration(source: str, config: ConfigDict) -> str | None:
    if measured := measurement(config):
        minutes = math.ceil(measured["seconds"] / 60)
        return f"This preset took about {minutes} min on one core of an {measured['processor']}."
    if ".py" in source:
        return None
    if "paper" in re.split("[:,]", source):
        return "A published schedule can take hours or days on a CPU."
    if is_record(source) and config.train.steps >= preset(source).train.steps:
        return "This preset takes up to two hours on a CPU core. Name a method for a shorter one."
    return None


def _evaluate(arguments: Arguments) -> None:
    start_jax()
    split_cpu()
    from metaprox.runs import evaluate_run

    given = arguments.flags
    _print_results(evaluate_run(given.workdir, arguments.overrides, on=given.on))


def _trust(arguments: Arguments) -> None:
    names = trust(arguments.paths[0])
    print("\n  ".join(["Trusted:", *names]) if names else "There is no own code to trust.")


def _sweep(arguments: Arguments) -> int:
    values, grid = arguments.flags, parse_grid(";".join(arguments.flags.grid or ()))
    if not (values.workdir or values.dry_run):
        raise InputError(f"--workdir is missing. Usage: metaprox sweep {SWEEP.usage}")
    if values.slurm is None and values.members_per_job:
        raise InputError("--members_per_job needs --slurm.")
    if values.slurm is not None and (values.cluster or values.coordinator):
        raise InputError("For several hosts a job, set nodes or ntasks_per_node in --slurm.")
    if values.slurm is not None and (is_url(values.workdir) or values.methods or not grid):
        raise InputError("--slurm takes a --grid without --methods, and a folder that nodes share.")
    if values.methods or not grid:
        return _compare(values, grid, arguments.overrides)
    if values.seeds:
        raise InputError("--seeds is for a comparison. In a grid, give seed=0,1,2.")
    from metaprox.runs import sweeps

    groups = sweeps.plan_sweep(values.config, grid, arguments.overrides)
    configs = [group[0].config for group in groups]
    if values.dry_run:
        start_jax()
        if values.slurm is None and not (values.cluster or values.coordinator):
            _split_cpu(*configs)
            sweeps.check_devices(groups)
        sweeps.check_sweep(SweepFolder(values.workdir) if values.workdir else None, groups)
        for number, group in enumerate(groups, 1):
            print(f"Program {number}:", *(member.name for member in group), sep="\n  ")
        return 0
    if values.slurm is not None:
        require_extra("slurm", "submitit")
        from metaprox.cli.slurm import submit

        submit(values.workdir, groups, parse_settings(values.slurm), values.members_per_job)
        return 0
    prints = _start(values, *configs)
    outcomes = sweeps.sweep(values.config, values.workdir, grid, arguments.overrides)
    if prints:
        _print_outcomes(outcomes, values.workdir)
    return int(all(isinstance(outcome, RunError) for outcome in outcomes.values()))


def _compare(
    values: flags.FlagValues, grid: dict[str, list[str]], overrides: dict[str, str]
) -> int:
    from metaprox.runs.comparisons import Comparison, Entry

    if values.methods:
        # A key of the grid is for every method, or as METHOD:KEY for one.
        names = {short_name(method): method for method in values.methods}
        keys = [key.rpartition(":")[::2] for key in grid]
        if strangers := {owner for owner, _ in keys} - {"", *names}:
            raise InputError(f"The grid names {min(strangers)}, which is not among --methods.")
        grids = {
            name: {k: x for (of, k), x in zip(keys, grid.values(), strict=True) if of in ("", name)}
            for name in names
        }
        entries = {name: Entry(method, grid=grids[name] or None) for name, method in names.items()}
        comparison = Comparison(config=values.config, entries=entries)
    else:
        comparison = from_file(values.config, "get_comparison")
        if not isinstance(comparison, Comparison):
            raise InputError(
                "Give --grid, or --methods, or for --config a file whose get_comparison() returns "
                f"a metaprox.Comparison. Usage: metaprox sweep {SWEEP.usage}"
            )
    changes = {"overrides": {**comparison.overrides, **overrides}}
    comparison = dataclasses.replace(comparison, seeds=values.seeds or comparison.seeds, **changes)
    prints = _start(values, *(config for config, _ in comparison.plan().values()))
    if values.dry_run:
        for name, (_, own) in comparison.checked().items():
            tried = " ".join(f"{key}={','.join(map(str, x))}" for key, x in own.items())
            print(f"{name}: {tried or 'nothing to tune'}")
    elif (text := comparison.run(values.workdir)) and prints:
        print(text)
    return 0


def _print_outcomes(outcomes: dict[str, Any], workdir: str) -> None:
    from metaprox.runs.results import describe_score

    for name, outcome in outcomes.items():
        if isinstance(outcome, RunError):
            print(f"{name}: {outcome}")
        else:
            # Test scores stay out of sight until `report` has chosen on validation.
            score = describe_score(outcome["validation"])
            print(f"{name}: validation {outcome['metric']} {score}")
    print(f"For the winner's test score: metaprox report {workdir}")


def _print_results(results: dict[str, Any]) -> None:
    from metaprox.runs.results import describe, describe_score

    print(describe(results))
    if results.get("ci95_over_tasks"):
        print(f"For these test tasks alone, over episodes, it is ± {results['ci95']:.2g}")
    if over_classes := results.get("ci95_over_classes"):
        units = "alphabets" if "within_alphabet" in results["episode_options"] else "classes"
        count = results["test_classes"]
        print(f"For other {units} than the {count} tested, the interval is ± {over_classes:.2g}")
    if "coverage" in results:
        print(f"90% intervals: coverage {results['coverage']:.3f}, width {results['width']:.4g}")
    elif "nll" in results:
        print(f"NLL {results['nll']:.4g}, Brier {results['brier']:.4g}, ECE {results['ece']:.4g}")
    scores = [f"{name} {describe_score(score)}" for name, score in results["baselines"].items()]
    # A stored result's baselines may have no interval over tasks.
    by_task = any("ci95_over_tasks" in score for score in results["baselines"].values())
    note = " (± over episodes)" if results.get("ci95_over_tasks") and not by_task else ""
    print(f"On the same episodes{note}: {', '.join(scores)}")
    if winners := results["beaten_by"]:
        print(f"{results['method']} lost to {' and '.join(winners)} on these episodes.")


TRAIN = Command(
    usage="--config=PRESET --workdir=DIR [--config.KEY=VALUE ...]",
    summary="Trains or resumes a run, then tests it. Resuming needs only --workdir.",
    run=_train,
    flags=_TRAIN_FLAGS,
    required=("workdir",),
    overrides=True,
)
EVALUATE = Command(
    usage="--workdir=DIR [--on=DATASET] [--config.eval.KEY=VALUE ...]",
    summary="Tests a run again, with other episodes, another protocol or another dataset.",
    run=_evaluate,
    flags=_WORKDIR | {"on": Flag("Another dataset to test on; --config.data.KEY sets its keys.")},
    required=("workdir",),
    overrides=True,
)
TRUST = Command(
    usage="DIR",
    summary="Lets the own code of a run, or of all runs in a folder, run when you open it.",
    run=_trust,
    paths=(1, 1),
)
SWEEP = Command(
    usage="--config=PRESET --workdir=DIR --grid='KEY=A,B;...'|--methods=A,B [--config.KEY=...]",
    summary="Trains what is missing of a grid of runs, or tunes and compares methods.",
    run=_sweep,
    flags=_SWEEP_FLAGS,
    required=("config",),
    overrides=True,
)
