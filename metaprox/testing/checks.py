"""What the trainer and the evaluation rely on a learner to do."""

import contextlib
import functools
from collections.abc import Callable, Iterator

import chex
import jax
import numpy as np

from metaprox.core.losses import row_loss
from metaprox.core.types import Episode, Learner, TaskSource
from metaprox.testing import episodes as alter
from metaprox.testing.probe import Outcome, Probe, difference, distances


def check_learner(
    learner: Learner, tasks: TaskSource, *, equivariant: bool = False, tolerance: float = 1e-3
) -> None:
    """Runs all of `LearnerChecks`, and raises an `AssertionError` at the first that fails.

    For example, `check_learner(my_learner(mlp([8], outputs=1)), Sinusoids(shots=5, queries=5))`.

    Args:
        learner: Built on a small network. One with batch normalisation reveals the most.
        tasks: Any source of tasks that it can learn, with at least 2 queries.
        equivariant: Also require that permuting the labels permutes the outputs exactly, or that
            negating regression targets negates them, as with methods that learn no head.
        tolerance: The relative difference that counts as rounding.
    """
    checks = LearnerChecks(learner, tasks, tolerance=tolerance)
    checks.jit()
    checks.gradients()
    checks.shots()
    checks.vmap()
    checks.padding()
    checks.queries()
    checks.labels(equivariant=equivariant)


class LearnerChecks:
    """The checks of `check_learner`, to call one by one. They share their compilations."""

    def __init__(self, learner: Learner, tasks: TaskSource, *, tolerance: float = 1e-3) -> None:
        self._probe = Probe(learner, tasks)
        self._tolerance = tolerance

    def jit(self) -> None:
        """All four functions compile, and what they return has the right shapes."""
        outcome = self._plain
        shape, targets = outcome.predictions.shape[1:], self._probe.episodes[0].query.targets
        _require(
            shape[1 : 3 if self._probe.episodes[0].query.sequential else None] == targets.shape,
            f"predict must give [samples, {len(targets)}, {targets.shape[1]}], not {list(shape)}.",
        )
        _require(np.isfinite(outcome.predictions).all(), "The predictions are not finite.")
        returned = jax.tree.map(lambda x: x[0], outcome.state)
        with _failing_as("meta_loss must hand back a state like meta.state"):
            chex.assert_trees_all_equal_shapes_and_dtypes(self._probe.meta.state, returned)

    def gradients(self) -> None:
        """The meta-gradient is finite, and not zero."""
        leaves = jax.tree.leaves_with_path(self._plain.gradient)
        broken = [jax.tree_util.keystr(path) for path, x in leaves if not np.isfinite(x).all()]
        _require(
            not broken,
            f"The meta-gradient is not finite at {', '.join(broken)}. The usual cause is a root of "
            "zero, as in a norm.",
        )
        _require(
            any(x.any() for _, x in leaves),
            "The meta-gradient is zero: no path leads from meta.params to the loss.",
        )

    def shots(self) -> None:
        """The same `Meta` adapts to a support set of another size, and uses its further rows."""
        run = self._probe.together if self._agrees_padded_under_vmap else self._probe.each
        with _failing_as("The learner fails when the number of shots changes"):
            more = run(self._altered(alter.with_more_shots)).predictions
        _require(
            np.isfinite(more).all() and difference(more, self._plain.predictions) > 1e-6,
            "With more shots the predictions must change, and stay finite.",
        )

    def vmap(self) -> None:
        """Tasks give the same results under `vmap` as one at a time, so chunks of any size do."""
        if self._agrees_padded_under_vmap:
            return
        with _failing_as("The learner fails under vmap"):
            together = self._probe.together(self._probe.episodes)
        self._require_same(together, self._plain, "Running under vmap")

    def padding(self) -> None:
        """Masked rows change nothing.

        Added rows may shift which noise a row gets. So a learner whose results depend on the key
        need only be blind to the values in those rows.
        """
        if self._agrees_padded_under_vmap:
            return
        probe, expected = self._probe, self._plain
        if difference(probe.each(probe.episodes, seed=1), expected) > 0:
            expected = probe.each(self._altered(functools.partial(alter.with_padding, filler=3)))
        padded = probe.each(self._altered(alter.with_padding))
        self._require_same(padded, expected, "Padding, which Batch.mask marks,")

    def queries(self) -> None:
        """A query's prediction depends neither on the other queries nor on its place."""
        count = self._probe.queries
        changes = {"the other queries": np.zeros(count, int), "their order": np.arange(count)[::-1]}
        for name, rows in changes.items():
            altered = self._altered(functools.partial(alter.with_queries, rows=rows))
            error = difference(
                self._probe.each(altered).predictions, self._plain.predictions[:, :, rows]
            )
            _require(
                error <= self._tolerance,
                f"A query's prediction changes by {error:.2g} with {name}. Normalise by the "
                "support set, and apply the model with train=False.",
            )

    def labels(self, *, equivariant: bool = False) -> None:
        """Of two labellings of the same rows, adapting on one favours that one."""
        original = self._altered(alter.with_support_as_queries)
        permuted = list(map(alter.relabelled, original))
        first, second = (self._probe.each(x).predictions.mean(1) for x in (original, permuted))
        matched = _loss(first, original) + _loss(second, permuted)
        crossed = _loss(first, permuted) + _loss(second, original)
        _require(
            matched < crossed - 1e-6 * abs(crossed),
            f"Predictions do not follow the support set's labels: the loss is {matched:.4g} on "
            f"the labels adapted to, and {crossed:.4g} on permuted ones.",
        )
        if equivariant:
            expected = np.roll(first, 1, axis=-1) if original[0].query.categorical else -first
            error = difference(second, expected)
            _require(
                error <= self._tolerance,
                f"Permuting the labels does not just permute the outputs: {error:.2g} remains.",
            )

    @functools.cached_property
    def _plain(self) -> Outcome:
        with _failing_as("The learner fails under jit"):
            return self._probe.each(self._probe.episodes)

    @functools.cached_property
    def _agrees_padded_under_vmap(self) -> bool:
        """One compilation that settles two checks. If it disagrees, each looks for the cause."""
        plain = self._plain
        try:
            padded = self._probe.together(self._altered(alter.with_padding))
        except Exception:
            return False
        return all(error <= self._tolerance for error in self._errors(padded, plain))

    def _altered(self, change: Callable[[Episode], Episode]) -> list[Episode]:
        return list(map(change, self._probe.episodes))

    @functools.cached_property
    def _rounding(self) -> list[np.ndarray]:
        """How far rounding moves each array of an outcome.

        It can be far: Adam takes full steps on a gradient that is only rounding error, such as
        that of a bias before batch normalisation.
        """
        return list(map(distances, self._probe.nudged(), self._plain))

    def _errors(self, actual: Outcome, expected: Outcome) -> list[float]:
        return [
            difference(first, second, allowance=10 * rounding)
            for first, second, rounding in zip(actual, expected, self._rounding, strict=True)
        ]

    def _require_same(self, actual: Outcome, expected: Outcome, cause: str) -> None:
        for name, error in zip(Outcome._fields, self._errors(actual, expected), strict=True):
            _require(
                error <= self._tolerance,
                f"{cause} changes the {name} by {error:.2g}; the tolerance is {self._tolerance}.",
            )


def _loss(outputs: np.ndarray, episodes: list[Episode]) -> float:
    targets = np.stack([episode.query.targets for episode in episodes])
    real = np.stack([episode.query.mask for episode in episodes])
    return float(np.mean(row_loss(outputs[real], targets[real]), dtype=float))


def _require(condition: bool | np.bool_, message: str) -> None:
    # An `assert` statement would vanish under `python -O`.
    if not condition:
        raise AssertionError(message)


@contextlib.contextmanager
def _failing_as(message: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise AssertionError(f"{message}: {error}") from error
