"""The shipped environments."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from metaprox.reinforcement.environment import Environment

_GRAVITY, _POLE_MASS, _SECONDS_PER_STEP = 9.8, 0.1, 0.02


def navigation() -> Environment:
    """2D navigation, as in the code of MAML (Finn, Abbeel and Levine, 2017).

    A point starts at the origin and sees only where it is. The goal is uniform in ±0.5 on each
    axis. An action in ±1 moves it by up to ±0.1, and the reward is minus the distance that is
    left. A trajectory ends within 0.01 of the goal on both axes, or after 100 steps.
    """
    return _NAVIGATION


def cart_pole() -> Environment:
    """Balancing a pole on a cart (Barto, Sutton and Anderson, 1983), with hidden physics.

    The pole is 0.5 to 2 m long, the cart weighs 0.5 to 2 kg, and the motor pushes with 5 to 15 N
    and is wired either way round, so that no one policy serves all tasks. An observation is the
    position, the angle and their rates. Each of up to 100 steps earns 1, until the pole leans by
    12° or the cart is 2.4 m out.
    """
    return _CART_POLE


def _move(key: jax.Array, position: jax.Array, action: jax.Array, goal: jax.Array) -> Any:
    position += 0.1 * jnp.clip(action, -1, 1)
    left = goal - position
    return position, position, -jnp.linalg.norm(left), (abs(left) < 0.01).all()


class _Physics(NamedTuple):
    half_length: jax.Array
    cart_mass: jax.Array
    force: jax.Array


def _draw_physics(key: jax.Array) -> _Physics:
    length, mass, force, wiring = jax.random.uniform(key, (4,))
    force = jnp.where(wiring < 0.5, -1, 1) * (5 + 10 * force)
    return _Physics(0.25 + 0.75 * length, 0.5 + 1.5 * mass, force)


def _push(key: jax.Array, state: jax.Array, action: jax.Array, physics: _Physics) -> Any:
    _, angle, speed, spin = state
    sin, cos, arm = jnp.sin(angle), jnp.cos(angle), physics.half_length
    mass = physics.cart_mass + _POLE_MASS
    thrust = ((2 * action - 1) * physics.force + _POLE_MASS * arm * spin**2 * sin) / mass
    turning = (_GRAVITY * sin - cos * thrust) / (arm * (4 / 3 - _POLE_MASS * cos**2 / mass))
    speeding = thrust - _POLE_MASS * arm * turning * cos / mass
    state += _SECONDS_PER_STEP * jnp.array([speed, spin, speeding, turning])
    return state, state, 1.0, (abs(state[0]) > 2.4) | (abs(state[1]) > math.radians(12))


_NAVIGATION = Environment(
    draw_task=lambda key: jax.random.uniform(key, (2,), minval=-0.5, maxval=0.5),
    reset=lambda key, goal: (jnp.zeros(2),) * 2,
    step=_move,
    horizon=100,
    actions=2,
    goal=lambda goal: goal,
)
_CART_POLE = Environment(
    draw_task=_draw_physics,
    reset=lambda key, physics: (jax.random.uniform(key, (4,), minval=-0.05, maxval=0.05),) * 2,
    step=_push,
    horizon=100,
    actions=2,
    categorical=True,
)
