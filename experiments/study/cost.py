"""What a study's missing measurements will cost, from a few steps of each on this device."""

import collections

import jax

from metaprox.configs import config_digest
from metaprox.runs import Rehearsal, rehearse
from study.lab import Lab

_SMALL = {"seed": 0, "train.validation_episodes": 25}


def hours_by_preset(lab: Lab) -> dict[str, float]:
    """The time to train, validate and test what `lab` has found missing, without compilation."""
    hours: dict[str, float] = collections.defaultdict(float)
    timed: dict[str, Rehearsal] = {}
    counted = set()
    for job in (job for job in lab.missing.values() if lab.selects(job.trained)):
        small = lab.config(job.trained | job.test | _SMALL)
        if (digest := config_digest(small)) not in timed:
            timed[digest] = rehearse(small)
        config, speed = lab.config(job.trained | job.test), timed[digest]
        seconds = config.eval.episodes * speed.episode_seconds
        # One run serves all of its tests.
        if (run := config_digest(lab.config(job.trained))) not in counted:
            counted.add(run)
            train = config.train
            validations = train.steps // train.validate_every if train.validate_every else 5
            seconds += train.steps * speed.step_seconds
            seconds += validations * train.validation_episodes * speed.episode_seconds
        hours[job.trained.preset] += job.runs * seconds / 3600
    return hours


def print_cost(lab: Lab) -> None:
    """Prints those hours, and their sum."""
    print("Timing a few steps of each missing run.", flush=True)
    hours = hours_by_preset(lab)
    for preset, each in hours.items():
        print(f"{each:9.2f} h  {preset}")
    device = jax.devices()[0].device_kind
    print(f"{sum(hours.values()):9.2f} h  expected in all, on this {device}", flush=True)
