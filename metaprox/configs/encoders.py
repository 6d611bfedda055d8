"""The settings and the checks of training on top of a pretrained encoder."""

from ml_collections import ConfigDict

from metaprox.configs.family import Family
from metaprox.configs.images import classification
from metaprox.configs.methods import METHODS
from metaprox.configs.overrides import flatten
from metaprox.configs.settings import Settings, model, train
from metaprox.errors import InputError

# They act on pixels, which an encoder's run never sees.
_PIXELS_OFF = {
    **dict.fromkeys(("augment.rotated_classes", "augment.mirrored_classes"), False),
    **dict.fromkeys(("augment.flip", "eval.flip", "eval.turn"), False),
    **dict.fromkeys(("augment.jitter", "augment.color")),
    **dict.fromkeys(("data.image_size", "data.channels", "data.invert")),
    **{"augment.shift": 0, "eval.shift": 0, "data.outliers": 0.0, "data.mix": ()},
}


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
    return {**settings, **_OWN.get(method, {})}


_OWN: dict[str, Settings] = {"meta_lstm": train(steps=200, tasks=1), "bmaml": train(steps=400)}


def on_image_encoder(method: str, ways: int, shots: int) -> Settings:
    """The same for a preset of images."""
    return {**on_encoder(method, ways, shots), **_PIXELS_OFF}


def check_encoder(config: ConfigDict, family: Family) -> None:
    """Refuses what cannot work with `model.encoder`, or without it."""
    flat = flatten(config)
    if not config.model.encoder:
        if config.model.tuned_blocks or "model.encoder" in family.common:
            raise InputError("This config needs model.encoder: name a pretrained model.")
        return
    if not family.encoded:
        raise InputError(f"model.encoder is for images and text, not for {config.data.name}.")
    if config.model.name in ("conv4", "resnet12"):
        raise InputError(
            f"{config.model.name} needs pixels, and model.encoder gives vectors. Start from "
            "`metaprox.preset(NAME, encoder=...)`, or give --config.model.encoder with a preset."
        )
    if used := [key for key in _PIXELS_OFF if flat.get(key)]:
        raise InputError(f"{used[0]} acts on pixels, so it cannot be set with model.encoder.")
