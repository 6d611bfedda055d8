"""Sinusoid regression."""

import dataclasses
import math

import jax
import jax.numpy as jnp

from metaprox.core.types import Batch, Episode
from metaprox.errors import require_choice

# The ranges of (amplitude, frequency, phase), and the noise as a fraction of the amplitude.
FAMILIES = {
    "finn": (((0.1, 5.0), (1.0, 1.0), (-math.pi, 0.0)), 0.0),
    "full_phase": (((0.1, 5.0), (1.0, 1.0), (0.0, 2 * math.pi)), 0.0),
    "challenging": (((0.1, 5.0), (0.5, 2.0), (0.0, 2 * math.pi)), 0.01),
}


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, kw_only=True)
class Sinusoids:
    """An endless stream of tasks y = A sin(ωx + b), with A in [0.1, 5] and x in [−5, 5].

    Attributes:
        shots: Support points, drawn uniformly.
        queries: Query points.
        family: `full_phase` is MinibatchProx's (ω = 1, b in [0, 2π]) and `finn` is MAML's
            (b in [−π, 0]). `challenging` is BMAML's: ω in [0.5, 2], and noise of standard
            deviation 0.01A on the support set.
        even_queries: Space the queries evenly, as for testing, rather than draw them.
    """

    shots: int
    queries: int
    family: str = "full_phase"
    even_queries: bool = False

    def __post_init__(self) -> None:
        require_choice("The sinusoid family", self.family, FAMILIES)

    def sample(self, key: jax.Array) -> Episode:
        """Draws one episode, with inputs and targets `[n, 1]`."""
        ranges, noise = FAMILIES[self.family]
        low, high = jnp.array(ranges).T
        # One call for all the uniform numbers: on a CPU each call costs more than its numbers.
        uniform_key, noise_key = jax.random.split(key)
        uniform = jax.random.uniform(uniform_key, (3 + self.shots + self.queries,))
        amplitude, frequency, phase = low + (high - low) * uniform[:3]
        known, asked = jnp.split(10 * uniform[3:, None] - 5, [self.shots])
        if self.even_queries:
            asked = jnp.linspace(-5, 5, self.queries)[:, None]

        def wave(x: jax.Array) -> jax.Array:
            return amplitude * jnp.sin(frequency * x + phase)

        errors = noise * amplitude * jax.random.normal(noise_key, known.shape) if noise else 0
        return Episode(
            support=Batch.from_values(known, wave(known) + errors),
            query=Batch.from_values(asked, wave(asked)),
        )
