import dataclasses
import os
import subprocess
import sys

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import metaprox
from metaprox import InputError, Solver, Trainer, learners, models
from metaprox.core.paths import by_path, with_leaves
from metaprox.encoders import load_encoder
from metaprox.tasks import Sinusoids

KEY, TASKS = jax.random.key(0), Sinusoids(shots=4, queries=4)
SOLVER = Solver(optimizer=optax.sgd(0.01), steps=2)


class Language(nn.Module):
    @nn.compact
    def __call__(self, ids):
        embed = nn.Embed(11, 8)
        x = nn.remat(nn.MultiHeadDotProductAttention)(2, name="attention")(embed(ids))
        return embed.attend(nn.Dense(8, dtype=jnp.bfloat16)(x).astype(float))


class Pictures(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(3)(models.Conv(5, stride=2)(nn.Conv(4, (3, 2))(x)).mean((1, 2)))


class Placed(nn.Module):
    @nn.compact
    def __call__(self, x):
        return (x + self.param("places", nn.initializers.normal(), x.shape[1:])).sum(1)


def moved(factors):
    rng = np.random.default_rng(0)
    return jax.tree.map(lambda x: x + 0.1 * rng.standard_normal(x.shape, "f"), factors)


def added(params, factors, scale):
    own = by_path(factors)
    change = {
        path[:-2]: scale * a @ own[f"{path[:-1]}b"] for path, a in own.items() if path[-2:] == "/a"
    }
    return with_leaves(params, [x + change.get(path, 0) for path, x in by_path(params).items()])


@pytest.mark.parametrize(
    ("module", "inputs", "tolerance", "copies"),
    [
        (Language(), np.arange(12).reshape(2, 6) % 11, 0.03, []),
        (Pictures(), np.linspace(-1, 1, 144, dtype="f").reshape(2, 6, 6, 2), 1e-5, []),
        (Placed(), np.ones((2, 3, 4), "f"), 1e-5, ["places"]),
    ],
)
def test_it_equals_the_summed_weights_and_adds_up_only_what_it_must(
    module, inputs, tolerance, copies, caplog
):
    model = models.from_linen(module)
    params = model.init(KEY, inputs)
    adapted = models.lora(model, params, rank=2, scale=0.5, match="kernel|embedding|places")
    start = adapted.init(KEY, inputs)

    def loss(net, params):
        return jnp.sin(net.apply(params, KEY, inputs, train=True).value).sum()

    ours = jax.jit(jax.value_and_grad(lambda own: loss(adapted, own)))
    theirs = jax.jit(jax.value_and_grad(lambda own: loss(model, added(params, own, 0.5))))
    np.testing.assert_allclose(ours(start)[0], loss(model, params), atol=tolerance)
    for found, expected in zip(
        *(jax.tree.leaves(f(moved(start))) for f in (ours, theirs)), strict=True
    ):
        assert np.linalg.norm(found - expected) <= tolerance * (1 + np.linalg.norm(expected))
    assert [record.message.split()[8].rstrip(",") for record in caplog.records] == copies


def wide(width=256):
    model = models.mlp([width, width], outputs=1)
    return models.lora(model, model.init(KEY, jnp.ones((1, 1))), match="dense_1|head")


@pytest.mark.parametrize("method", ["reptile", "maml", "imaml", "meta_sgd"])
def test_the_base_is_neither_in_the_state_nor_in_the_program_nor_copied_for_a_task(method):
    model, solver = wide(1024), dataclasses.replace(SOLVER, remat=True)
    options = {"imaml": {"prox_strength": 1.0}}.get(method, {})
    if method == "meta_sgd":
        learner = learners.meta_sgd(model, inner_learning_rate=0.01)
    else:
        learner = getattr(learners, method)(model, solver, **options)
    trainer = Trainer(learner=learner, optimizer=optax.sgd(0.1), tasks_per_step=4, chunk_size=4)
    state = trainer.init(KEY, TASKS)
    assert max(x.size for x in jax.tree.leaves(state)) == 1024 * 4
    program = metaprox.jit(trainer.step).lower(state, KEY, TASKS).as_text()
    assert len(program) < 1024**2 and "x1024x1024x" not in program


def test_training_and_testing_lower_the_error():
    learner = learners.maml(wide(32), SOLVER)
    trainer = Trainer(learner=learner, optimizer=optax.adam(0.03), tasks_per_step=4)
    start, episodes = trainer.init(KEY, TASKS), metaprox.FixedEpisodes(TASKS, count=50)
    end, _ = trainer.run(start, KEY, TASKS, steps=150)
    before, after = (metaprox.evaluate(learner, x.meta, episodes).score.mean for x in (start, end))
    assert after < 0.9 * before


SHARDED = """
import jax, numpy as np, optax, re
import sys
from jax.sharding import Mesh, NamedSharding, PartitionSpec
import metaprox
from metaprox import learners, models

key, tasks = jax.random.key(0), metaprox.tasks.Sinusoids(shots=4, queries=4)
shape, names = (int(sys.argv[1]), 4 // int(sys.argv[1])), ("tasks", "model")
mesh = Mesh([jax.devices()], names) if shape[0] == 1 else jax.make_mesh(shape, names)
model = models.mlp([96, 128], outputs=1)
params = model.init(key, np.ones((1, 1), "f"))
split = jax.tree.map(lambda x: x, params)
split["body"]["dense_1"]["kernel"] = jax.device_put(
    params["body"]["dense_1"]["kernel"], NamedSharding(mesh, PartitionSpec(None, "model"))
)
found = []
for weights, own in ((params, None), (split, mesh)):
    solver = metaprox.Solver(optimizer=optax.sgd(0.01), steps=2)
    learner = learners.maml(models.lora(model, weights, match="dense_1"), solver)
    outer = optax.sgd(0.1)
    trainer = metaprox.Trainer(learner=learner, optimizer=outer, tasks_per_step=3, mesh=own)
    state, _ = trainer.run(trainer.init(key, tasks), key, tasks, steps=3)
    episodes = metaprox.FixedEpisodes(tasks, count=5)
    tested = metaprox.evaluate(learner, state.meta, episodes, mesh=own)
    found.append(np.append(state.meta.params["body"]["dense_1"]["kernel"]["b"], tested.scores))
np.testing.assert_allclose(*found, rtol=1e-3, atol=1e-6)
program = metaprox.jit(trainer.step).lower(state, key, tasks).compile().as_text()
assert f"f32[96,{128 // shape[1]}]" in program
assert not re.search(r"f32\\[(96,128|128,96)\\]", program)
"""


@pytest.mark.parametrize("tasks", ["1", "2"])
def test_sharded_weights_stay_sharded_on_a_mesh_of_tasks_by_model(tasks):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "4"}
    command = [sys.executable, "-c", SHARDED, tasks]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert not done.returncode and "own copy" not in done.stderr, done.stderr


@pytest.mark.parametrize("name", ["mpnet", "vit", "resnet"])
def test_an_encoder_starts_at_its_own_vectors(tiny_encoders, name, caplog):
    encoder = load_encoder(tiny_encoders / name)
    items = ["a cab", "b"] if encoder.reads == "text" else tiny_encoders / "images"
    inputs, model = encoder.prepare(items), models.lora(*encoder.as_model(), match="weight")

    def vectors(factors):
        return model.apply(factors, KEY, inputs, train=False).value

    start, expected = model.init(KEY, inputs), encoder.embed(items)
    found, changed = map(metaprox.jit(vectors), (start, moved(start)))
    np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())
    assert not np.allclose(changed, expected, atol=1e-3)
    assert "own copy" not in caplog.text


def test_a_match_of_nothing_lists_what_there_is():
    model = models.mlp([4])
    with pytest.raises(InputError, match="matches none of: dense_0/kernel"):
        models.lora(model, model.init(KEY, jnp.ones((1, 2))), match="bias")


def test_a_module_or_a_glob_is_refused_by_name():
    model = models.mlp([4])
    with pytest.raises(InputError, match="from_linen"):
        models.lora(nn.Dense(2), {})
    with pytest.raises(InputError, match="not a regular expression"):
        models.lora(model, model.init(KEY, jnp.ones((1, 2))), match="*kernel")


def test_a_run_refuses_base_weights_that_have_changed(tmp_path):
    base, code, run = tmp_path / "base.npy", tmp_path / "based.py", tmp_path / "run"
    code.write_text(
        "import flax.linen as nn, numpy as np\nfrom metaprox import models\n"
        f"KERNEL = np.load({str(base)!r})\n"
        "def body():\n"
        "    dense = models.from_linen(nn.Dense(4, use_bias=False))\n"
        "    return models.lora(dense, {'kernel': KERNEL}, rank=1)\n"
    )
    np.save(base, np.ones((1, 4), "f"))
    short = {"train.steps": 2, "train.validation_episodes": 2, "eval.episodes": 2}
    short |= {"eval.curve_episodes": 0, "model.name": f"{code}:body"}
    metaprox.train(metaprox.load_config("sinusoid:maml", short), run)
    assert metaprox.load_run(run).step == 2
    np.save(base, np.full((1, 4), 2, "f"))
    opened = [sys.executable, "-m", "metaprox", "evaluate", f"--workdir={run}"]
    assert "base weights" in subprocess.run(opened, capture_output=True, text=True).stderr
