"""What a text model's files say of how to use it: its prompt, its limit and its pooling."""

import dataclasses
import re
from pathlib import PurePath

from metaprox.encoders import bert
from metaprox.encoders.files import ModelFiles
from metaprox.errors import InputError

_MODULES = ("Transformer", "Pooling", "Normalize")
# E5's makers give its prompts on the model's card, and in none of its settings.
_E5_NAME = re.compile(r"(?<![a-z0-9])e5[-_](small|base|large)([-_]instruct)?", re.IGNORECASE)
_E5_CARD = b'should start with "query: "'
_E5_INSTRUCTION = "Instruct: Retrieve semantically similar text.\nQuery: "


@dataclasses.dataclass(frozen=True, kw_only=True)
class TextRecipe:
    """All that decides a text's vector, besides the network and its tokenizer.

    Attributes:
        limit: The most tokens in a window, with the prompt and the special tokens.
        cut: Whether only a text's first window counts, as in runs that store no recipe.
        prompt: Starts every window.
        pool_prompt: Whether the prompt's tokens are pooled with the text's.
        lower: Whether texts are put in lower case before the tokenizer sees them.
        first_token: Whether a window's vector is its first token, and not its tokens' mean.
        normalize: Whether vectors are scaled to length 1.
    """

    limit: int
    cut: bool = False
    prompt: str = ""
    pool_prompt: bool = True
    lower: bool
    first_token: bool
    normalize: bool


def read_recipe(files: ModelFiles) -> TextRecipe:
    """As sentence-transformers reads the files. Without any of its own, tokens are averaged."""
    recipe, prompt = first_recipe(files), _prompt(files)
    limit = recipe.limit
    if not files.read("sentence_bert_config.json", default={}).get("max_seq_length"):
        stated = files.read("tokenizer_config.json", default={}).get("model_max_length")
        limit = int(min(stated or limit, limit))
    pooling = files.read(
        "1_Pooling/config.json", default=None if "Pooling" in _modules(files) else {}
    )
    pool_prompt = not prompt or pooling.get("include_prompt", True)
    return dataclasses.replace(
        recipe, limit=limit, cut=False, prompt=prompt, pool_prompt=pool_prompt
    )


def first_recipe(files: ModelFiles) -> TextRecipe:
    """What version 1 of the cache holds, and what runs that store no recipe were trained on."""
    modules = _modules(files)
    pooling = files.read("1_Pooling/config.json", default={"pooling_mode": "mean"})
    switched = [key for key, on in pooling.items() if "mode_" in key and on is True]
    modes = pooling.get("pooling_mode") or [
        re.sub("^pooling_mode_|_tokens?$", "", key) for key in switched
    ]
    steps = [modes] if isinstance(modes, str) else list(modes)
    steps += [name for name in modules if name not in _MODULES]
    if steps not in (["mean"], ["cls"]):
        raise InputError(
            f"{files.name} pools its tokens by {', '.join(steps)}, and metaprox runs only the "
            "plain mean or the first token."
        )
    settings = files.read("sentence_bert_config.json", default={})
    positions = files.config["max_position_embeddings"] - bert.first_position(files.config)
    return TextRecipe(
        limit=min(settings.get("max_seq_length") or positions, positions),
        cut=True,
        lower=bool(settings.get("do_lower_case")),
        first_token=steps == ["cls"],
        normalize="Normalize" in modules,
    )


def _modules(files: ModelFiles) -> list[str]:
    return [entry["type"].rpartition(".")[2] for entry in files.read("modules.json", default=[])]


def _prompt(files: ModelFiles) -> str:
    """The model's default prompt, or the one that it has for classification, or E5's."""
    settings = files.read("config_sentence_transformers.json", default={})
    prompts = settings.get("prompts") or {}
    if default := settings.get("default_prompt_name"):
        if default not in prompts:
            raise InputError(f"{settings.source} lacks its default prompt, {default!r}.")
        return prompts[default] or ""
    if prompt := prompts.get("classification") or prompts.get("Classification"):
        return prompt
    # A folder in Hugging Face's cache is models--OWNER--NAME/snapshots/COMMIT.
    own_name = PurePath(re.sub(r"[/\\]snapshots[/\\]\w+$", "", files.name)).name
    origin = PurePath(files.config.get("_name_or_path") or "").name
    if e5 := _E5_NAME.search(f"{own_name} {origin}"):
        return _E5_INSTRUCTION if e5[2] else "query: "
    card = files.find("README.md")
    return "query: " if card and _E5_CARD in card.read_bytes() else ""
