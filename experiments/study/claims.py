"""What a paper claims, and when a table may judge it."""

import dataclasses
import math
from collections.abc import Sequence

from study.measurements import NOT_RUN, Measurement, Pair, gain, shared_seeds

HELD, FAILED, UNTOLD = "held", "did not hold", "could not be told"
SHORT_RUN, LOW_BASELINE, FEW_SEEDS = "short run", "baseline too low", "too few seeds"
SEEDS = 3


@dataclasses.dataclass(frozen=True, kw_only=True)
class Claim:
    """That one gain is more than a threshold, or less.

    Attributes:
        text: The claim in words.
        pairs: The gain is of each pair's first over its second, averaged over the pairs.
        baselines: Measurements with their published figures. Unless each is near its own, the runs
            are not good enough to test the paper, and the claim gets no verdict.
        threshold: In points of accuracy, or in error.
        less: The claim is that the gain is below `threshold`.
    """

    text: str
    pairs: Sequence[Pair]
    baselines: Sequence[tuple[Measurement, float]]
    threshold: float = 0.0
    less: bool = False

    def evidence(self) -> str:
        """The gain, with the interval that the verdict rests on."""
        if not (found := gain(*self.pairs)):
            return ""
        # Both end at the interval's second significant digit.
        digits = max(1 - math.floor(math.log10(found.ci95)), 0) if found.ci95 > 1e-6 else 2
        return f"{found.mean:+z.{digits}f} ± {found.ci95:.{digits}f}"

    def verdict(self, *, published_budget: bool) -> str:
        """One of the constants of this file, or `NOT_RUN`."""
        found = gain(*self.pairs)
        if found is None or not all(baseline.seeds for baseline, _ in self.baselines):
            return NOT_RUN
        if not all(baseline.is_near(published) for baseline, published in self.baselines):
            return LOW_BASELINE if published_budget else SHORT_RUN
        if shared_seeds(*self.pairs) < SEEDS:
            return FEW_SEEDS
        if abs(found.mean - self.threshold) <= found.ci95:
            return UNTOLD
        return HELD if (found.mean < self.threshold) == self.less else FAILED
