"""Which devices a run uses, and for what."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh
from ml_collections import ConfigDict

from metaprox.errors import InputError

# A device needs so many values of a task's first feature map to repay the exchanges, and a row
# for so many channels of the widest layer, since every device reads all the weights.
_VALUES_PER_DEVICE, _CHANNELS_PER_ROW = 400_000, 8


class Layout(NamedTuple):
    """A `mesh`, or `None` for one device, and whether it shares `members` or `rows` as well."""

    mesh: Mesh | None = None
    members: bool = False
    rows: bool = False


def choose_layout(
    config: ConfigDict, input_shape: list[int], episode: Mapping[str, int], members: int = 1
) -> Layout:
    """`train.devices`, or else every accelerator, or as many cores as there is work for."""
    train, devices = config.train, usable_devices(config.train.devices)
    if jax.default_backend() != "cpu" or jax.process_count() > 1:
        return Layout(mesh_of(devices), members >= len(devices) > 1)
    for_rows = _devices_for_rows(config, input_shape, episode)
    for_one_run = max(math.ceil(train.tasks / (train.task_chunk or 1)), for_rows)
    devices = devices[: train.devices or max(members, for_one_run)]
    # Members need no communication, so devices share those when there are enough of them.
    if members >= len(devices):
        return Layout(mesh_of(devices), members=len(devices) > 1)
    return Layout(mesh_of(devices), rows=for_rows >= len(devices))


def usable_devices(requested: int | None) -> list[jax.Device]:
    """The `requested` number of devices, by default all."""
    devices = jax.devices()
    if requested and requested > len(devices):
        raise InputError(f"train.devices is {requested}, but JAX finds {len(devices)}.")
    if requested and requested < len(devices) and jax.process_count() > 1:
        raise InputError("Several hosts use all their devices, so leave train.devices unset.")
    return devices[:requested]


def mesh_of(devices: list[jax.Device]) -> Mesh | None:
    """`None` for one device."""
    # `jax.make_mesh` would give explicit axes, which vmapped convolutions do not support.
    return Mesh(np.array(devices), "devices") if len(devices) > 1 else None


def _devices_for_rows(
    config: ConfigDict, input_shape: list[int], episode: Mapping[str, int]
) -> int:
    model, learner = config.model, config.learner
    if model.name not in ("conv4", "resnet12") or model.get("tuned_blocks"):
        return 1
    each = episode["shots"] + (0 if "inner_steps" in learner else episode["queries"])
    rows = learner.get("inner_batch_size") or episode.get("ways", 1) * each
    strided = model.name == "conv4" and model.downsample == "stride"
    values = rows * math.prod(input_shape[:2]) * model.widths[0] // (4 if strided else 1)
    return max(1, min(values // _VALUES_PER_DEVICE, rows * _CHANNELS_PER_ROW // max(model.widths)))
