"""Test-time augmentation, for any learner."""

import dataclasses
from collections.abc import Callable

import jax

from metaprox.core.types import Batch, Learner, Meta, PyTree


def over_views(learner: Learner, views: Callable[[jax.Array], jax.Array]) -> Learner:
    """`learner`, adapting and predicting once for each view of a task.

    A view changes the support set and the queries alike, so it poses the same task, even where a
    turned character is another class. Each view has its own noise, and adds its samples to the
    prediction: `[views × samples, n, d]`. Training is unchanged, and there is no `trace`.

    Args:
        learner: The method. Views help if it was trained on inputs like them.
        views: From inputs `[n, ...]` to `[views, n, ...]`, row by row, as `tasks.image_views`.
    """

    def adapt(meta: Meta, key: jax.Array, support: Batch) -> PyTree:
        def adapt_to(view: tuple[jax.Array, jax.Array]) -> PyTree:
            key, images = view
            return learner.adapt(meta, key, dataclasses.replace(support, inputs=images))

        seen = views(support.inputs)
        return jax.lax.map(adapt_to, (jax.random.split(key, len(seen)), seen))

    def predict(
        adapted: PyTree, key: jax.Array, inputs: jax.Array, *, context: Batch | None = None
    ) -> jax.Array:
        def predict_view(view: tuple[PyTree, jax.Array, jax.Array, PyTree]) -> jax.Array:
            adapted, key, images, others = view
            rows = context and dataclasses.replace(context, inputs=others)
            return learner.predict(adapted, key, images, context=rows)

        seen, others = views(inputs), context and views(context.inputs)
        keys = jax.random.split(key, len(seen))
        return jax.lax.collapse(jax.lax.map(predict_view, (adapted, keys, seen, others)), 0, 2)

    def refine(adapted: PyTree, key: jax.Array, unlabelled: Batch) -> PyTree:
        def refine_view(view: tuple[PyTree, jax.Array]) -> PyTree:
            assert learner.refine
            return learner.refine(view[0], key, dataclasses.replace(unlabelled, inputs=view[1]))

        return jax.lax.map(refine_view, (adapted, views(unlabelled.inputs)))

    return dataclasses.replace(
        learner,
        adapt=adapt,
        predict=predict,
        trace=None,
        distribution=None,
        refine=learner.refine and refine,
    )
