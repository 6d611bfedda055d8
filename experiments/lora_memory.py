"""The working memory of a meta-step on a pretrained encoder with LoRA, against the inner steps.

python experiments/lora_memory.py && python docs/generate.py
"""

import functools
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax

import metaprox
from metaprox import learners, models, tasks
from metaprox.reports import markdown_table

STEPS = (1, 10, 100)
METHODS: dict[str, tuple[Any, bool]] = {
    "MinibatchProx": (functools.partial(learners.minibatch_prox, prox_strength=0.1), False),
    "Reptile": (learners.reptile, False),
    "MAML": (learners.maml, False),
    "MAML with `remat`": (learners.maml, True),
}


def main() -> None:
    """Compiles each meta-step without running it, and writes the table."""
    encoder = metaprox.encoders.load_encoder("sentence-transformers/all-MiniLM-L6-v2")
    body = models.lora(*encoder.as_model(), rank=4, match="(query|value)/weight")
    model, key = metaprox.core.with_head(body, 2), jax.random.key(0)
    texts = {"ids": np.zeros((32, 32), int), "mask": np.ones((32, 32), bool)}
    source = tasks.class_tasks(texts, np.array([16, 16]), ways=2, shots=8, queries=8)

    def megabytes(method: Any, remat: bool, steps: int) -> str:
        solver = metaprox.Solver(optimizer=optax.sgd(0.1), steps=steps, remat=remat)
        learner = method(model, solver)
        trainer = metaprox.Trainer(learner=learner, optimizer=optax.adam(1e-3), tasks_per_step=1)
        state = jax.eval_shape(trainer.init, key, source)
        compiled = metaprox.jit(trainer.step).lower(state, key, source).compile()
        return f"{compiled.memory_analysis().temp_size_in_bytes / 1e6:,.0f}"

    rows = [[name, *(megabytes(*own, n) for n in STEPS)] for name, own in METHODS.items()]
    print(table := markdown_table(["Inner steps", *map(str, STEPS)], rows, markup=True))
    (Path(__file__).with_name("results") / "lora_memory.md").write_text(table + "\n")


if __name__ == "__main__":
    main()
