import dataclasses
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.stats

import metaprox
from metaprox import InputError, models
from metaprox import reinforcement as rl
from metaprox.reinforcement.rollouts import run_actor
from metaprox.training import trust_region

KEY = jax.random.key(0)


def trial(environment, task=None, trajectories=4):
    task = environment.draw_task(KEY) if task is None else task
    return rl.Trial(environment=environment, task=task, trajectories=trajectories)


def test_navigation_moves_a_tenth_at_most_and_ends_at_the_goal():
    goal = jnp.array([0.25, -0.1])
    seen = run_actor(lambda _, at: 10 * (goal - at), KEY, trial(rl.navigation(), goal))
    np.testing.assert_allclose(seen.rewards[:4, 0], [-0.15, -0.05, 0, 0], atol=1e-6)
    assert seen.alive.sum(0).tolist() == [3] * 4
    still = run_actor(lambda _, at: 0 * at, KEY, trial(rl.navigation(), goal))
    assert still.mean_return == pytest.approx(-100 * np.hypot(0.25, 0.1), rel=1e-5)


def test_the_cart_pole_is_gymnaxs_at_its_physics():
    theirs, params = pytest.importorskip("gymnax").make("CartPole-v1")
    ours, order = rl.cart_pole(), np.array([0, 2, 1, 3])
    physics = ours.draw_task(KEY)._replace(half_length=0.5, cart_mass=1.0, force=10.0)
    observation, state = theirs.reset(KEY, params)
    own = observation[order]
    for action in (1, 1, 0, 1, 0, 0):
        observation, state, *_ = theirs.step(KEY, state, action, params)
        own = ours.step(KEY, own, action, physics)[1]
    np.testing.assert_allclose(own, observation[order], atol=1e-5)


@pytest.mark.parametrize(("name", "varied"), [("CartPole-v1", "length"), ("Pendulum-v1", "m")])
def test_a_gymnax_environment_is_adapted(name, varied):
    theirs, params = pytest.importorskip("gymnax").make(name)
    environment = rl.from_gymnax(
        theirs, lambda key: params.replace(**{varied: 0.5 + jax.random.uniform(key)}), horizon=60
    )
    assert rl.check_environment(environment) == theirs.observation_space(params).shape
    action = jnp.ones(4, int) if environment.categorical else jnp.full((4, 1), 50.0)
    seen = run_actor(lambda *_: action, KEY, trial(environment))
    if environment.categorical:  # The pole falls, and gymnax's own restart must not count.
        assert 5 < seen.mean_return < 20
    else:  # The torque is clipped to 2, so a step costs at most π² + 6.4 + 0.004.
        assert seen.alive.all()
        assert -16.3 < seen.rewards.min() < 0


def test_bounds_and_lengths_are_those_of_the_gymnax_task():
    theirs, params = pytest.importorskip("gymnax").make("Pendulum-v1")

    def draw_task(key):
        steps = jax.random.randint(key, (), 250, 261)
        return params.replace(max_torque=6.0, max_steps_in_episode=steps)

    environment = rl.from_gymnax(theirs, draw_task)
    assert environment.horizon == 260 > params.max_steps_in_episode

    def torque(task):
        return environment.step(KEY, theirs.reset(KEY, task)[1], jnp.full(1, 50.0), task)[1].last_u

    assert jax.jit(lambda: torque(draw_task(KEY)))() == 6


def test_gymnax_tasks_with_different_numbers_of_actions_are_refused():
    theirs = SimpleNamespace(action_space=lambda arms: SimpleNamespace(n=arms))
    with pytest.raises(InputError, match="from 2 to 4 actions"):
        rl.from_gymnax(theirs, lambda key: jax.random.randint(key, (), 2, 5), horizon=5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"horizon": 0}, "horizon must be a whole number"),
        ({"reset": lambda key, task: jnp.zeros(2)}, r"reset must return \(observation, state\)"),
        ({"step": lambda key, at, *_: (at, at, 0.0)}, "step must return"),
        ({"step": lambda key, at, *_: (at, at, at, False)}, r"reward must be one number.*\[2\]"),
        ({"step": lambda key, at, *_: (at[:1], at, 0.0, False)}, r"observation has the shape"),
        ({"step": lambda key, at, *_: (at, (at, at), 0.0, False)}, r"state has the shape"),
        ({"reset": lambda key, task: (jnp.zeros(2, int),) * 2}, "integers after reset"),
        ({"goal": lambda goal: goal[0]}, "goal must have the shape"),
    ],
)
def test_a_wrong_environment_is_named(changes, message):
    with pytest.raises(InputError, match=message):
        rl.EnvironmentTasks(dataclasses.replace(rl.navigation(), **changes))


def test_a_gaussian_policy_has_its_density_and_its_divergence():
    policy = rl.gaussian_policy(models.mlp([4], outputs=2), initial_std=0.3)
    inputs = jnp.ones((20_000, 2))
    params = policy.init(KEY, inputs)
    own, actions = policy.apply(params, KEY, inputs)[0], policy.act(params, KEY, inputs)
    density = scipy.stats.norm.logpdf(actions, own.mean, 0.3).sum(1)
    np.testing.assert_allclose(own.log_probability(actions), density, atol=1e-4)
    other = own._replace(mean=own.mean + 0.2, log_std=own.log_std + 0.3)
    sampled = np.mean(density - other.log_probability(actions))
    assert own.divergence(other).mean() == pytest.approx(float(sampled), rel=0.05)


def test_a_stochastic_network_is_replayed_with_the_noise_that_it_acted_with():
    network = models.mlp([8], outputs=2, activation="stochastic_lwta")
    policy = rl.gaussian_policy(models.gaussian(network, initial_std=0.3), initial_std=1e-4)
    task = trial(rl.navigation())
    params = jax.tree.map(lambda x: x + 0.2, policy.init(KEY, task.inputs))
    seen = rl.rollout(policy, params, KEY, task)
    np.testing.assert_allclose(seen.replayed(policy, params)[0].mean, seen.actions, atol=1e-3)
    other = seen._replace(keys=seen.keys[::-1]).replayed(policy, params)[0]
    assert np.abs(other.mean - seen.actions).max() > 0.05


def test_a_categorical_lwta_policy_learns_to_adapt_within_a_trust_region():
    bandit = rl.Environment(
        draw_task=lambda key: jax.random.randint(key, (), 0, 3),
        reset=lambda key, best: (jnp.ones(1), ()),
        step=lambda key, state, action, best: (jnp.ones(1), (), action == best, False),
        horizon=1,
        actions=3,
        categorical=True,
    )
    policy = rl.categorical_policy(models.mlp([8], outputs=3, activation="stochastic_lwta"))
    learner = rl.maml(policy, metaprox.Solver(optimizer=optax.sgd(0.3), steps=1))
    optimizer = optax.chain(optax.adam(0.05), trust_region(0.05))
    trainer = metaprox.Trainer(learner=learner, optimizer=optimizer, tasks_per_step=8)
    tasks = rl.EnvironmentTasks(bandit)
    start = trainer.init(KEY, tasks)
    end = trainer.run(start, KEY, tasks, steps=300)[0]
    episodes = metaprox.FixedEpisodes(tasks, count=50)
    before, after = (rl.evaluate(learner, each.meta, episodes).score.mean for each in (start, end))
    assert before < 0.6 < 0.8 < after
