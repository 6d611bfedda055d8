"""The host loop: advance, log, validate, save."""

import math
import time
from collections.abc import Sequence

from tqdm.auto import tqdm

from metaprox.runs.data import Data
from metaprox.runs.interrupts import Interrupted, deferred_signals
from metaprox.runs.member import Member
from metaprox.runs.program import Program
from metaprox.runs.results import evaluate_split


def train_members(members: Sequence[Member], program: Program, data: Data) -> None:
    """Trains members that share `program` until each has finished or diverged.

    A member that resumed further on than the others waits until they reach it.
    """
    train = members[0].config.train
    validate_every = train.validate_every or math.ceil(train.steps / 5)
    checkpoint_every = train.checkpoint_every or validate_every

    def unfinished() -> list[Member]:
        return [m for m in members if m.diverged_at is None and m.step < train.steps]

    start = min(member.step for member in members)
    bar = tqdm(
        total=train.steps, initial=start, unit="step", mininterval=1, disable=not unfinished()
    )
    with bar, deferred_signals() as signals:
        while waiting := unfinished():
            step = min(member.step for member in waiting)
            periods = (train.log_every, validate_every, checkpoint_every)
            stop = min(train.steps, *((step // period + 1) * period for period in periods))
            started = time.perf_counter()
            advanced = program.advance([m.checkpoint.last for m in members], stop - step)
            seconds = (time.perf_counter() - started) / len(members)

            for member, (state, metrics) in zip(members, advanced, strict=True):
                if member not in waiting or member.step != step:
                    continue
                member.accept(state, metrics, seconds)
                if member.diverged_at is not None:
                    continue
                if stop % validate_every == 0 or stop == train.steps:
                    learner = program.learner(member.config)
                    member.validated(
                        evaluate_split(member.config, data, learner, state.meta, "validation")
                    )
                member.log()
                if stop % checkpoint_every == 0 or stop == train.steps:
                    member.save()

            bar.set_postfix(_summary(members), refresh=False)
            bar.update(stop - step)
            if signals:
                for member in waiting:
                    member.save()
                raise Interrupted(signals[0], stop)


def _summary(members: Sequence[Member]) -> dict[str, float | None]:
    if len(members) > 1:
        return {
            "members": len(members),
            "diverged": sum(m.diverged_at is not None for m in members),
        }
    row, best = members[0].row, members[0].checkpoint.progress.best_mean
    shown = {"loss": row.get("query_loss", row.get("support_loss")), "best_validation": best}
    return {name: value for name, value in shown.items() if value is not None}
