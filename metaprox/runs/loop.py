"""The host loop: advance, log, validate, save."""

import math
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ml_collections import ConfigDict
from tqdm.auto import tqdm

from metaprox.core.types import Metrics
from metaprox.runs.hosts import gather, on_first_host
from metaprox.runs.interrupts import DeferredSignals, Interrupted
from metaprox.runs.member import Member
from metaprox.runs.program import Program
from metaprox.training import TrainState


class _Leg(NamedTuple):
    """One call of the program: the members that it advances, by index, and by how many steps."""

    members: list[int]
    steps: int


def train_members(members: Sequence[Member], program: Program, signals: DeferredSignals) -> None:
    """Trains members that share `program` until each has finished or diverged.

    Only the first host has `members`; the others take the steps that it asks for.
    """
    states = on_first_host(lambda: [member.checkpoint.last for member in members])
    leg = on_first_host(_next_leg, members, program.width)
    bar = tqdm(
        total=sum(member.config.train.steps for member in members),
        initial=sum(member.step for member in members),
        unit="step",
        mininterval=1,
        disable=not (members and leg),
    )

    def record(advanced: Mapping[int, tuple[TrainState, Metrics]], seconds: float) -> _Leg | None:
        for index, (state, metrics) in advanced.items():
            member, before = members[index], members[index].step
            _record(member, state, metrics, seconds / len(advanced))
            bar.total -= (member.config.train.steps - before) if member.diverged else 0
            bar.set_postfix(_summary(members), refresh=False)
            bar.update(member.step - before)
        return _next_leg(members, program.width)

    with bar:
        while leg:
            started = time.perf_counter()
            advanced = program.advance({index: states[index] for index in leg.members}, leg.steps)
            for index, (state, _) in advanced.items():
                states[index] = state
            leg = on_first_host(record, advanced, time.perf_counter() - started)
            if number := max(gather(signals.number)):
                raise Interrupted(number, on_first_host(_save, members))


def _periods(train: ConfigDict) -> tuple[int, int]:
    """The steps between validations, and between checkpoints."""
    validate_every = train.validate_every or math.ceil(train.steps / 5)
    return validate_every, train.checkpoint_every or validate_every


def _next_leg(members: Sequence[Member], width: int) -> _Leg | None:
    """Takes the members that are furthest behind to the next step where something is due."""
    train = members[0].config.train
    steps = {index: member.step for index, member in enumerate(members) if not member.diverged}
    step = min(steps.values(), default=train.steps)
    if step >= train.steps:
        return None
    due = ((step // period + 1) * period for period in (train.log_every, *_periods(train)))
    behind = [index for index in steps if steps[index] == step]
    return _Leg(behind[:width], min(train.steps, *due) - step)


def _record(member: Member, state: TrainState, metrics: Metrics, seconds: float) -> None:
    member.accept(state, metrics, seconds)
    if member.diverged:
        return
    validate_every, checkpoint_every = _periods(member.config.train)
    last = member.step == member.config.train.steps
    if last or member.step % validate_every == 0:
        member.validate()
    # The row comes first: resuming drops a row without a checkpoint, but cannot redo the reverse.
    member.log()
    if last or member.step % checkpoint_every == 0:
        member.save()


def _save(members: Sequence[Member]) -> int:
    started = [member for member in members if member.step]
    for member in started:
        member.save()
    return max((member.step for member in started), default=0)


def _summary(members: Sequence[Member]) -> dict[str, float | None]:
    if len(members) > 1:
        return {"members": len(members), "diverged": sum(bool(m.diverged) for m in members)}
    row, best = members[0].row, members[0].checkpoint.progress.best_mean
    shown = {"loss": row.get("query_loss", row.get("support_loss")), "best_validation": best}
    return {name: value for name, value in shown.items() if value is not None}
