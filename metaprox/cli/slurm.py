"""`metaprox sweep --slurm`: a sweep as an array of Slurm jobs, through submitit."""

import shutil
import signal
from collections.abc import Mapping, Sequence
from typing import Any

import submitit

from metaprox.cli.startup import join_hosts, split_cpu, start_jax
from metaprox.configs.user_code import own_code
from metaprox.errors import InputError, RunError
from metaprox.runs.results import finished_results
from metaprox.runs.sweeps import Group, diverged_members, open_sweep, run_group
from metaprox.store.sweep_folder import SweepFolder

_DEFAULTS = {"job_name": "metaprox", "time": 60, "stderr_to_stdout": True}
_MOST_TIME_LIMITS = 20


def submit(
    workdir: str, groups: Sequence[Group], settings: Mapping[str, Any], members_per_job: int | None
) -> None:
    """Submits the members that are missing, one job per group or per `members_per_job` of it."""
    if not shutil.which("sbatch"):
        raise InputError("--slurm needs Slurm's sbatch, which is not on the PATH.")
    folder = SweepFolder(workdir)
    executor = _executor(folder, settings)
    parts: list[Group] = []
    with open_sweep(folder, groups):
        for group in groups:
            missing, size = _missing(folder, group), members_per_job or len(group)
            parts += [missing[start : start + size] for start in range(0, len(missing), size)]
    if not parts:
        print(f"Nothing is missing. For the results: metaprox report {workdir}")
        return
    try:
        jobs = executor.map_array(_Job(), [folder] * len(parts), parts)
    except submitit.core.utils.FailedJobError as error:
        raise RunError(f"Slurm refused the jobs: {str(error).strip().splitlines()[-1]}") from None
    for job, part in zip(jobs, parts, strict=True):
        print(f"Job {job.job_id}:", *(member.name for member in part), sep="\n  ")
    print(f"The logs are in {executor.folder}. For the results: metaprox report {workdir}")


def _executor(folder: SweepFolder, settings: Mapping[str, Any]) -> submitit.SlurmExecutor:
    for key in ("time", "nodes", "ntasks_per_node"):
        if not isinstance(settings.get(key, 1), int):
            unit = " of minutes" if key == "time" else ""
            raise InputError(f"In --slurm, {key} is a whole number{unit}, not {settings[key]!r}.")
    executor = submitit.SlurmExecutor(folder.path / "slurm", max_num_timeout=_MOST_TIME_LIMITS)
    try:
        executor.update_parameters(**(_DEFAULTS | dict(settings)))
    except (ValueError, TypeError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"--slurm takes submitit's Slurm parameters. {cause}") from None
    return executor


def _missing(folder: SweepFolder, group: Group) -> Group:
    diverged = diverged_members(folder, group)
    return [
        member
        for member in group
        if member.name not in diverged
        and not finished_results(member.config, folder.run(member.name))
    ]


class _Job(submitit.helpers.Checkpointable):
    """Trains some members. Run again with the same arguments, it resumes them."""

    def __call__(self, folder: SweepFolder, group: Group) -> None:
        # submitit would requeue at once on Slurm's warning, and ignore SIGTERM. Save first.
        warning = signal.Signals[f"SIG{submitit.JobEnvironment.USR_SIG}"]
        warned = []

        def stop(number: int, frame: object) -> None:
            warned.append(number)
            signal.raise_signal(signal.SIGTERM)

        signal.signal(signal.SIGTERM, signal.default_int_handler)
        requeue: Any = signal.signal(warning, stop)
        try:
            start_jax()
            if submitit.JobEnvironment().num_tasks > 1:
                join_hosts(cluster="slurm")
            else:
                config = group[0].config
                split_cpu(config.train.devices, spare_threads=bool(own_code(config)))
            run_group(folder, group)
        except KeyboardInterrupt as interrupt:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Requeueing sends another.
            print(str(interrupt) or "Stopped.")
            # On SIGTERM alone, Slurm itself decides: it requeues after pre-emption, not `scancel`.
            if warned:
                requeue(warning, None)
            raise SystemExit(128 + signal.SIGTERM) from None
