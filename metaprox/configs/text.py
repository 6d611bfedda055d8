"""The preset for one's own labelled texts."""

from metaprox.configs import keys
from metaprox.configs.classes import in_groups, on_encoder
from metaprox.configs.family import Family

TEXT = Family(
    kind="text",
    keys=keys.FILES | keys.GROUPS | keys.LABELS | keys.CLASSES | keys.TEXTS,
    best="prox_head",
    common={"model.encoder": "sentence-transformers/all-MiniLM-L6-v2", "eval.queries": 3},
    laptop=on_encoder,
    encoded=on_encoder,
    grouped=in_groups,
)
