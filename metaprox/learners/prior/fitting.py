"""Fits one process to one target of whole tasks, by its marginal likelihood."""

import dataclasses
import math

import numpy as np
import scipy.linalg

from metaprox.core.groups import Groups
from metaprox.learners.prior import process
from metaprox.learners.prior.evidence import Evidence, Slab
from metaprox.learners.prior.likelihoods import Sites
from metaprox.learners.prior.process import Hyper, Setting, Terms

_SLAB_ROWS = 800
_BLOCK_ROWS = (16, 48)
_CLIMBED_SLABS = 10
_MOST_ROWS = 30_000
_SWEEPS = 4
_RATE = 0.15
_BLENDED_TASKS = 5


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Fitter:
    """Fits processes with these `terms`, drawn towards `start`, to the one target of `groups`."""

    groups: Groups
    setting: Setting
    terms: Terms
    start: Hyper
    rng: np.random.Generator

    def fit(self, tasks: np.ndarray, *, steps: int, hyper: Hyper | None = None) -> Hyper:
        """The prior for a new task, given `tasks`. From `hyper`, it goes on more gently."""
        rate = _RATE / 2 if hyper else _RATE
        hyper = self._climb(hyper or self.start, tasks, steps, rate)
        total = self._total(hyper, tasks)
        lower = np.linalg.cholesky(total[:-1, :-1])
        root = scipy.linalg.solve_triangular(lower, np.eye(len(lower)), lower=True).T
        return {"hyper": hyper, "mean": root @ (root.T @ total[:-1, -1]), "root": root}

    def _climb(self, hyper: Hyper, tasks: np.ndarray, steps: int, rate: float) -> Hyper:
        """Adam's steps towards the likeliest hyperparameters, each on one slab of `tasks`."""
        size = self._block_size(tasks)
        tasks = self.rng.permutation(tasks)[: _CLIMBED_SLABS * _SLAB_ROWS // size]
        if not (slabs := self._slabs(self.groups.blocks(self.rng, tasks, size), 1)):
            return hyper
        sites = [Sites.first(self.setting.signs(slab.targets)) for slab in slabs]
        leeway = {name: width for name, width in process.leeway(self.terms).items() if width}
        momentum, power = dict.fromkeys(leeway, 0.0), dict.fromkeys(leeway, 0.0)
        for step in range(steps):
            turn = step % len(slabs)
            evidence = self._evidence(hyper, slabs[turn], sites[turn])
            gradient, sites[turn], hyper = evidence.gradient(), evidence.sites(), dict(hyper)
            for name, width in leeway.items():
                # In units of its leeway, one rate suits all, and the prior is a standard normal.
                pull = (hyper[name] - self.start[name]) / width
                slope = len(slabs) * width * gradient[name] + pull
                momentum[name] = 0.7 * momentum[name] + 0.3 * slope
                power[name] = 0.85 * power[name] + 0.15 * slope**2
                direction = momentum[name] / (np.sqrt(power[name]) + 0.3)
                hyper[name] = hyper[name] - rate * min(1, 2 - 2 * step / steps) * width * direction
        return hyper

    def _total(self, hyper: Hyper, tasks: np.ndarray) -> np.ndarray:
        """`Evidence.total` of the rows of `tasks`, or of a sample of `_MOST_ROWS` of them."""
        size = self._block_size(tasks)
        tasks = self.rng.permutation(tasks)[: _MOST_ROWS // size]
        pieces = np.minimum(
            -(-self.groups.counts[tasks] // size), _MOST_ROWS // size // (len(tasks) or 1)
        )
        total = np.eye(process.shared_size(hyper) + 1)
        for count in np.unique(pieces):
            rows = self.groups.blocks(self.rng, tasks[pieces == count], count * size)
            for slab in self._slabs(rows.reshape(-1, size, count).mT.reshape(-1, size), count):
                sites = Sites.first(self.setting.signs(slab.targets))
                for _ in range(_SWEEPS if self.setting.binary else 1):
                    evidence = self._evidence(hyper, slab, sites, total)
                    sites = evidence.sites()
                total = evidence.total
        return total

    def _evidence(
        self, hyper: Hyper, slab: Slab, sites: Sites, known: np.ndarray | None = None
    ) -> Evidence:
        return Evidence(hyper, self.setting, slab, sites, known=known, smooth=self.terms.smooth)

    def _block_size(self, tasks: np.ndarray) -> int:
        """The rows of a task that are taken together. Their cost is cubic."""
        room = np.clip(_SLAB_ROWS // (len(tasks) or 1), *_BLOCK_ROWS)
        return math.ceil(min(np.quantile(self.groups.counts, 0.95), room))

    def _slabs(self, rows: np.ndarray, pieces: int) -> list[Slab]:
        count = math.ceil(rows.size / _SLAB_ROWS)
        return [
            Slab(
                self.groups.inputs[part].astype(float),
                self.groups.targets[part, 0].astype(float),
                part >= 0,
                np.full(len(part), pieces),
            )
            for part in (rows[index::count] for index in range(count))
        ]


def spread_out(groups: Groups, rng: np.random.Generator) -> np.ndarray:
    """Landmarks among the inputs, each drawn by its squared distance from the others (k-means++).

    They are stored with the model, so each is the mean of nearby rows of several tasks. The rows of
    one task would give away whatever is constant in it.
    """
    rows = rng.integers(len(groups.inputs), size=1024)
    points, tasks = groups.inputs[rows].astype(float), groups.counts.cumsum().searchsorted(rows + 1)
    distances, chosen = np.full(len(points), 1e9), []
    for _ in range(process.LANDMARKS):
        drawn = points[np.argmax(distances / rng.exponential(size=len(points)))]
        own = np.square(points - drawn).sum(-1)
        nearest = own.argsort()
        first_of_each = np.sort(np.unique(tasks[nearest], return_index=True)[1])
        chosen.append(points[nearest[first_of_each[:_BLENDED_TASKS]]].mean(0))
        distances = np.minimum(distances, own)
    return np.stack(chosen)
