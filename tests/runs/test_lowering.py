"""Every method's training step, lowered for an accelerator and read, since none is at hand."""

import itertools
import re

import jax
import pytest
from jax.extend.core import jaxprs_in_params

import metaprox
from fingerprints import made_up_images
from metaprox import reinforcement
from metaprox.configs.methods import METHODS
from metaprox.kinds.loading import load_data
from metaprox.runs.building import build_trainer

PRESETS = [
    *(f"cifar_fs:{name}" for name in METHODS if METHODS[name].has_network),
    *(f"sinusoid:{name}" for name in ("prox_head", "learned_prior")),
    *(f"navigation:{name}" for name in METHODS if name in reinforcement.__all__),
    "cart_pole:maml",
    "mini_imagenet:prox_head,record",
]
FAULTS = {
    "a grouped convolution": r"group_count = (?!1\b)",
    "float64": r"[<x]f64>",
    "a transfer to the host": r"callback|infeed|outfeed|stablehlo\.(send|recv)",
}


def traced_step(preset):
    settings = {"train.tasks": 2, "train.task_chunk": None}
    is_of_images = "image_size" in metaprox.preset(preset).data
    if is_of_images:
        settings |= {"model.widths": (4,), "model.depths": (), "data.image_size": None}
    if "inner_steps" in metaprox.preset(preset).learner:
        settings |= {"learner.inner_steps": 2}
    config = metaprox.load_config(preset, settings)
    data = load_data(config, made_up_images(6, channels=3) if is_of_images else None)
    trainer, key = build_trainer(config, data.card), jax.eval_shape(jax.random.key, 0)
    return jax.jit(trainer.step).trace(
        jax.eval_shape(trainer.init, key, data.train), key, data.train
    )


def equations(jaxpr, outer=()):
    """Each with the functions that it came from, innermost first, apart from JAX's own."""
    for equation in jaxpr.eqns:
        frames = getattr(equation.source_info.traceback, "frames", ())
        own = (frame for frame in frames if "site-packages" not in frame.file_name)
        stack = (*((x.file_name.rpartition("/")[2], x.function_name) for x in own), *outer)
        yield equation, stack
        for inner in jaxprs_in_params(equation.params):
            yield from equations(inner, stack)


def rounded_products_in_solves(jaxpr):
    """The functions that solve a linear system, and yet multiply at the default precision."""
    solvers, rounding = set(), set()
    for equation, stack in equations(jaxpr):
        for place, caller in itertools.pairwise(stack):
            if place[0] == "linear_systems.py":
                solvers |= {place, caller}
        if equation.primitive.name == "dot_general" and not equation.params["precision"]:
            rounding.update(stack[:1])
    return solvers & rounding


@pytest.fixture(autouse=True)
def accelerator(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")


@pytest.mark.parametrize("preset", PRESETS)
def test_a_step_has_nothing_that_slows_an_accelerator_or_spoils_a_solve(preset):
    traced = traced_step(preset)
    assert not rounded_products_in_solves(traced.jaxpr.jaxpr)
    for platform in ("cuda", "tpu"):
        program = traced.lower(lowering_platforms=(platform,)).as_text()
        assert not [fault for fault, sign in FAULTS.items() if re.search(sign, program)], platform


def test_each_fault_would_be_found():
    def faulty(images, kernels):
        features = jax.vmap(lambda x, k: jax.lax.conv(x, k, (1, 1), "SAME"))(images, kernels)
        rows = jax.pure_callback(abs, features, features).reshape(2, -1).astype("float64")
        return metaprox.core.linear_systems.solve_symmetric(rows @ rows.T, rows)

    with jax.enable_x64():
        traced = jax.jit(faulty).trace(*[jax.ShapeDtypeStruct((2, 1, 1, 3, 3), "float32")] * 2)
        program = traced.lower(lowering_platforms=("cpu",)).as_text()
    assert all(re.search(sign, program) for sign in FAULTS.values())
    assert "faulty" in str(rounded_products_in_solves(traced.jaxpr.jaxpr))
