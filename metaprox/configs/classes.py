"""What the presets of all datasets of classes share, on pixels or on an encoder's vectors."""

from metaprox.configs import keys
from metaprox.configs.key import Role
from metaprox.configs.methods import METHODS
from metaprox.configs.settings import Settings, learner, model, train

IMAGE_KEYS = keys.FILES | keys.CLASSES | keys.IMAGES


def classification(name: str, ways: int, shots: int, *, train_ways: int = 20) -> Settings:
    """A method's settings that run in minutes on one core, for a network of about 128 features."""
    method = METHODS[name]
    # Training on more ways than are tested makes each image teach more.
    episodes = method.episodes(max(ways, train_ways), shots)
    shared = model(center=True, zero_head=True) | train(learning_rate=5e-3)
    return {**shared, **episodes, **method.classification}


def on_encoder(method: str, ways: int, shots: int) -> Settings:
    """A method's settings for an adapter on cached vectors."""
    settings = dict(classification(method, ways, shots, train_ways=ways))
    settings |= model(
        name="adapter", widths=(128,), activation=settings.get("model.activation", "gelu")
    )
    settings |= train(ways=None, steps=1000, tasks=4, learning_rate=1e-3, log_every=50)
    # On classes that the encoder already tells apart, the best adapter is among the first few.
    settings |= train(validate_every=50, checkpoint_every=250)
    if METHODS[method].needs_queries:
        settings |= train(queries=3)
    return {**settings, **METHODS[method].on_encoder}


def on_image_encoder(method: str, ways: int, shots: int) -> Settings:
    """The same for a preset of images."""
    off = {name: key.value for name, key in IMAGE_KEYS.items() if Role.PIXELS in key.role}
    return {**on_encoder(method, ways, shots), **off}


def in_groups(name: str, has_encoder: bool) -> Settings:
    """What a method needs when labels mean the same in every task, so that it can learn a head.

    A support set is then a few rows of any classes, whose mean says little.
    """
    method = METHODS[name]
    settings = model(center=False) | {"eval.queries": 32}
    settings |= train(ways=None, shots=None, tasks=8, queries=16 * method.needs_queries)
    settings |= train(frozen=None, validate_every=100, validation_episodes=400)
    if "balanced_batches" in method.keys:
        settings |= learner(balanced_batches=False, inner_batch_size=None)
    settings |= method.in_groups
    return {**settings, **method.in_groups_on_encoder} if has_encoder else settings
