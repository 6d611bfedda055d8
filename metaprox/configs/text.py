"""The preset for one's own labelled texts."""

from ml_collections import ConfigDict

from metaprox.configs.encoders import on_encoder
from metaprox.configs.family import Family
from metaprox.configs.images import add_class_keys


def add_text_keys(config: ConfigDict) -> None:
    """Adds the keys of a table of texts."""
    add_class_keys(config)
    config.data.text_column = "text"  # The column of texts.
    config.data.label_column = "label"  # The column of their classes.


TEXT = Family(
    kind="text",
    add_keys=add_text_keys,
    best="prox_head",
    common={"model.encoder": "sentence-transformers/all-MiniLM-L6-v2", "eval.queries": 3},
    laptop=on_encoder,
    encoded=on_encoder,
)
