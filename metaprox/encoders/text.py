"""Sentence encoders: tokenising, packing short texts together, and pooling each one's tokens."""

import collections
import functools
import json
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from metaprox.encoders import bert
from metaprox.encoders.encoder import Encoder
from metaprox.encoders.files import ModelFiles
from metaprox.encoders.network import Stage, run
from metaprox.errors import InputError

_SHORTEST_ROW = 64
_BATCH_TOKENS = 512
_MODULES = ("Transformer", "Pooling", "Normalize")


class TextEncoder(Encoder):
    """A BERT-family model, pooled as sentence-transformers does: by default, by the mean."""

    reads = "text"
    _chunk = 1024

    def __init__(self, files: ModelFiles) -> None:
        super().__init__(files)
        modules = [
            entry["type"].rpartition(".")[2] for entry in files.read("modules.json", default=[])
        ]
        pooling = files.read("1_Pooling/config.json", default={"pooling_mode": "mean"})
        modes = [key.split("_")[2] for key, on in pooling.items() if "mode_" in key and on is True]
        mode = pooling.get("pooling_mode") or "+".join(modes)
        others = [name for name in modules if name not in _MODULES]
        if (
            others
            or mode not in ("mean", "cls")
            or pooling.get("pooling_mode_mean_sqrt_len_tokens")
        ):
            raise InputError(
                f"{self.name} pools its tokens by {', '.join([mode, *others])}, and metaprox runs "
                "only the plain mean or the first token."
            )
        self._first_token, self._normalize = mode == "cls", "Normalize" in modules
        self._settings = files.read("sentence_bert_config.json", default={})

    def listed(self, inputs: Any) -> list[str]:
        """The texts, in a list."""
        texts = [] if isinstance(inputs, str) else list(inputs)
        if not texts or not all(isinstance(text, str) for text in texts):
            raise InputError(f"{self.name} reads text: give it a sequence of one or more strings.")
        return texts

    def finish(self, stages: Sequence[Stage], states: jax.Array) -> jax.Array:
        """Each text's `states` `[n, tokens, width]` are padded with zeros."""
        real = (states != 0).any(-1)
        return self._pool(run(stages, states, real), real)

    def _pool(self, states: Any, real: Any) -> Any:
        """`[..., tokens, width]` to `[..., width]`, in NumPy or in JAX."""
        if self._first_token:
            pooled = states[..., 0, :]
        else:
            count = real.sum(-1, keepdims=True, dtype=states.dtype).clip(1)
            pooled = (states * real[..., None]).sum(-2) / count
        if self._normalize:
            return pooled / ((pooled**2).sum(-1, keepdims=True) + 1e-24) ** 0.5
        return pooled

    def _read_stages(self) -> list[Stage]:
        return bert.stages(self._files.config, self._files.tensors())

    def _content(self, item: str) -> bytes | InputError:
        return item.strip().encode(errors="replace") or InputError("The text is empty.")

    @functools.cached_property
    def _tokenizer(self) -> Any:
        import tokenizers

        config = self._files.config
        limit = config["max_position_embeddings"] - bert.first_position(config)
        limit = min(self._settings.get("max_seq_length") or limit, limit)
        cut = {"max_length": limit, "strategy": "LongestFirst", "direction": "Right", "stride": 0}
        settings = self._files.read("tokenizer.json") | {"truncation": cut, "padding": None}
        tokenizer = tokenizers.Tokenizer.from_str(json.dumps(settings))
        # Version 1 added this step, and transformers keeps its users on the one before.
        return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer

    def _compute(self, read: list[tuple[str, bytes]], stop_before: int) -> list[np.ndarray]:
        written = [content.decode() for _, content in read]
        if self._settings.get("do_lower_case"):
            written = [text.lower() for text in written]
        tokens = [encoding.ids for encoding in self._tokenizer.encode_batch(written)]
        stages, results = self.split(stop_before)[0], {}
        for ids, texts in _packed(tokens):
            states = np.asarray(run(stages, ids, texts))
            for text in np.unique(texts[texts >= 0]):
                own = states[texts == text]
                results[text] = own if stop_before else self._pool(own, np.ones(len(own), bool))
        return [results[text] for text in range(len(tokens))]


def _packed(tokens: list[list[int]]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Batches of token ids `[n, length]`, and the index of the text that each belongs to, or −1.

    Each row takes the longest text that fits until none does. Little is spent on padding, and all
    short texts share one compiled shape.
    """
    waiting = collections.defaultdict(list)
    for text, own in enumerate(tokens):
        waiting[len(own)].append(text)
    while waiting:
        length = max(_SHORTEST_ROW, 1 << (max(waiting) - 1).bit_length())
        ids = np.zeros((max(1, _BATCH_TOKENS // length), length), np.int32)
        texts = np.full_like(ids, -1)
        for row in range(len(ids)):
            used = 0
            while size := max((size for size in waiting if size <= length - used), default=0):
                text = waiting[size].pop()
                if not waiting[size]:
                    del waiting[size]
                ids[row, used : used + size], texts[row, used : used + size] = tokens[text], text
                used += size
        yield ids, texts
