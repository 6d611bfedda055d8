"""Sentence encoders: tokenising, reading long texts in windows, packing, and pooling."""

import collections
import dataclasses
import functools
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import min_dim

from metaprox.encoders import bert
from metaprox.encoders.encoder import Encoder
from metaprox.encoders.network import Stage, run
from metaprox.encoders.text_recipe import TextRecipe, first_recipe, read_recipe
from metaprox.errors import InputError, checked

_SHORTEST_ROW = 64
_BATCH_TOKENS = 512
_MOST_CHARACTERS = 1_000_000


class TextEncoder(Encoder):
    """A BERT-family model. A text past its limit is read in windows, each with the prompt.

    A text's vector is Σ nᵢ vᵢ / Σ nᵢ, where window i has nᵢ of the text's tokens and pools to vᵢ.
    It is then scaled to length 1 if the model's files say so.
    """

    reads = "text"
    recipe: TextRecipe
    _chunk = 1024

    def listed(self, inputs: Any) -> list[str]:
        """The texts, in a list."""
        texts = [] if isinstance(inputs, str) else list(inputs)
        if not texts or not all(isinstance(text, str) for text in texts):
            raise InputError(f"{self.name} reads text: give it a sequence of one or more strings.")
        return texts

    def name_vectors(self, names: Sequence[str], examples: np.ndarray) -> np.ndarray:
        """A name is a text like any other."""
        return self.embed(names)

    def token_ids(self, text: str) -> list[int]:
        """However long the text is."""
        return self._tokens([text.strip().encode(errors="replace")])[0]

    def common_shape(self, results: Iterable[np.ndarray], tuned: int) -> tuple[int, ...]:
        """To fine-tune, a row for each token of the longest window, and one more."""
        rows, *width = super().common_shape(results, tuned)
        return (min(rows, self.recipe.limit + 1) if tuned else rows, *width)

    def fitted(self, result: np.ndarray, tuned: int, shape: Sequence[int]) -> np.ndarray:
        """A text's tokens, padded with zeros, and then a row to add to what they pool to.

        Of a text with too many, an evenly spread sample s is kept, and that row is frozen(text) −
        frozen(s). So its vector is the whole text's, plus the change that tuning makes to s.
        """
        if not tuned:
            return result
        tokens, whole, room = result[:-1], result[-1], shape[0] - (not self.recipe.cut)
        rows = np.zeros(shape, np.float32)
        if len(tokens) <= room:
            rows[: len(tokens)] = tokens
        elif self.recipe.cut:
            _warn_of_cut(room)
            rows[:] = tokens[:room]
        else:
            rows[:-1] = tokens[np.linspace(0, len(tokens) - 1, room).round().astype(int)]
            rows[-1] = (
                whole - np.asarray(self._pool_after(self.split(tuned)[1], rows[None, :-1]))[0]
            )
        return rows

    def finish(self, stages: Sequence[Stage], states: jax.Array) -> jax.Array:
        """`states` is `[n, rows, width]`."""
        if self.recipe.cut:
            return self._scaled(self._pool_after(stages, states))
        return self._scaled(self._pool_after(stages, states[:, :-1]) + states[:, -1])

    def prepare(self, inputs: Any) -> dict[str, np.ndarray]:
        """The `ids` and the `mask` `[n, T]` of each text's first window, padded to the longest."""
        contents = [checked(self._content(text)) for text in self.listed(inputs)]
        windows = [self._windows(ids)[0] for ids in self._tokens(contents)]
        sizes = np.array([len(window) for window in windows])
        mask = np.arange(sizes.max()) < sizes[:, None]
        ids = np.zeros(mask.shape, np.int32)
        ids[mask] = np.concatenate(windows)
        return {"ids": ids, "mask": mask}

    def of_tokens(self, ids: jax.Array, mask: jax.Array) -> jax.Array:
        """The vectors of whole texts, from `[n, T]` tokens that are padded on the right.

        It cuts them into windows itself, in a way that an exported function can.
        """
        (before, after), (rows, most) = self._margins, ids.shape
        room, own = self.recipe.limit - before - after, mask.sum(-1)[:, None, None] - before - after
        count = 1 if self.recipe.cut else most // room + 1
        starts = room * jax.lax.iota(int, count)[:, None]
        place, sizes = (
            jax.lax.iota(int, min_dim(most, self.recipe.limit)),
            (own - starts).clip(0, room),
        )
        skipped = jnp.where(
            place < before, 0, jnp.where(place < before + sizes, starts, own - sizes)
        )
        real = place < before + sizes + after
        windows = jnp.take_along_axis(ids, ((place + skipped) * real).reshape(rows, -1), axis=1)
        windows, real = (x.reshape(rows * count, -1) for x in (windows, real))
        pooled = self._pool(run(self._stages, windows, real), real).reshape(rows, count, -1)
        shares = (sizes + 1e-9) / (sizes + 1e-9).sum(1, keepdims=True)
        return self._scaled((shares * pooled).sum(1))

    def tokenizer_settings(self) -> dict[str, Any]:
        """A `tokenizer.json` that gives `token_ids` of each text, and pads a batch of them."""
        settings, recipe = dict(self._files.read("tokenizer.json")), self.recipe
        steps = [
            {"type": "Strip", "strip_left": True, "strip_right": True},
            recipe.prompt and {"type": "Prepend", "prepend": recipe.prompt},
            recipe.lower and {"type": "Lowercase"},
            settings.get("normalizer"),
        ]
        padding = {"strategy": "BatchLongest", "direction": "Right", "pad_to_multiple_of": None}
        return settings | {
            "normalizer": {"type": "Sequence", "normalizers": list(filter(None, steps))},
            "padding": padding | {"pad_id": 0, "pad_type_id": 0, "pad_token": "[PAD]"},
            "truncation": None,
        }

    def _vectors(self, stages: Sequence[Stage], prepared: Any) -> jax.Array:
        real = prepared["mask"]
        return self._scaled(self._pool(run(stages, prepared["ids"], real), real))

    def _pool_after(self, stages: Sequence[Stage], states: Any) -> jax.Array:
        real = (states != 0).any(-1)
        return self._pool(run(stages, states, real), real)

    def _pool(self, states: Any, real: Any) -> Any:
        """`[..., tokens, width]` to `[..., width]`, in NumPy or in JAX."""
        first = 0 if self.recipe.pool_prompt else self._margins[0]
        if self.recipe.first_token:
            return states[..., first, :]
        states, real = states[..., first:, :], real[..., first:]
        count = real.sum(-1, keepdims=True, dtype=states.dtype).clip(1)
        return (states * real[..., None]).sum(-2) / count

    def _scaled(self, pooled: Any) -> Any:
        if self.recipe.normalize:
            return pooled / ((pooled**2).sum(-1, keepdims=True) + 1e-24) ** 0.5
        return pooled

    def _read_recipe(self, stored: Mapping[str, Any] | None) -> TextRecipe:
        if stored is None:
            return read_recipe(self._files)
        return TextRecipe(**stored) if stored else self._first_recipe

    @functools.cached_property
    def _first_recipe(self) -> TextRecipe:
        return first_recipe(self._files)

    def _reads_as_first(self, content: bytes) -> bool:
        first, own = self._first_recipe, self.recipe
        return own == first or (
            dataclasses.replace(own, cut=True, limit=first.limit) == first
            and len(self._tokens([content])[0]) <= min(own.limit, first.limit)
        )

    def _is_sound(self, content: bytes, stored: np.ndarray, stop_before: int) -> bool:
        # It may come from a model without its sentence-transformers files. That gave a plain
        # mean, of the text as it was written, cut at another limit.
        recipe = self.recipe
        return (
            not (stop_before or recipe.first_token or recipe.lower)
            and (not recipe.normalize or bool(abs(np.linalg.norm(stored) - 1) < 1e-5))
            and len(self._tokens([content])[0]) <= recipe.limit
            and self._reads_as_first(content)
        )

    def _read_stages(self) -> list[Stage]:
        return bert.stages(self._files.config, self._files.tensors())

    def _content(self, item: str) -> bytes | InputError:
        if len(item) > _MOST_CHARACTERS:
            return InputError(
                f"The text that starts {item[:40]!r} has {len(item):,} characters, and the limit "
                f"is {_MOST_CHARACTERS:,}. Split it."
            )
        content = item.strip().encode(errors="replace")
        if self.recipe.cut and len(self._tokens([content])[0]) > self.recipe.limit:
            _warn_of_cut(self.recipe.limit)
        return content or InputError("The text is empty.")

    @functools.cached_property
    def _tokenizer(self) -> Any:
        return self._files.tokenizer()

    def _encode(self, texts: list[str]) -> list[list[int]]:
        written = [text.lower() for text in texts] if self.recipe.lower else texts
        return [encoding.ids for encoding in self._tokenizer.encode_batch(written)]

    def _tokens(self, contents: list[bytes]) -> list[list[int]]:
        return self._encode([self.recipe.prompt + content.decode() for content in contents])

    @functools.cached_property
    def _margins(self) -> tuple[int, int]:
        """How many tokens come before a text's own, with the prompt, and how many after."""
        special, prompted = map(len, self._encode(["", self.recipe.prompt.rstrip()]))
        if prompted >= self.recipe.limit:
            raise InputError(f"{self.name}'s limit of {self.recipe.limit} tokens leaves no room.")
        return prompted - special // 2, special // 2

    def _windows(self, ids: list[int]) -> list[list[int]]:
        if len(ids) <= self.recipe.limit:
            return [ids]
        start, end = self._margins[0], len(ids) - self._margins[1]
        own, room = ids[start:end], self.recipe.limit - sum(self._margins)
        if self.recipe.cut:
            own = own[:room]
        return [ids[:start] + own[at : at + room] + ids[end:] for at in range(0, len(own), room)]

    def _compute(self, read: list[tuple[str, bytes]], stop_before: int) -> list[np.ndarray]:
        """With `stop_before`, tokens as they enter the last blocks, then the unscaled vector."""
        by_text = [self._windows(ids) for ids in self._tokens([content for _, content in read])]
        windows = [window for own in by_text for window in own]
        # Two windows' worth of a long text's tokens are enough for `fitted` to sample from.
        strides = [-(-len(own) // 2) for own in by_text for _ in own]
        (frozen, last), pooled, entering = self.split(stop_before), {}, {}
        for ids, owners in _packed(windows):
            before = run(frozen, ids, owners)
            states = np.asarray(run(last, before, owners))
            for index in np.unique(owners[owners >= 0]):
                tokens = states[owners == index]
                pooled[index] = self._pool(tokens, np.ones(len(tokens), bool))
                if stop_before:
                    entering[index] = np.asarray(before)[owners == index][:: strides[index]].copy()
        results = []
        for own in np.split(np.arange(len(windows)), np.cumsum([len(x) for x in by_text])[:-1]):
            counts = np.array([max(len(windows[i]) - sum(self._margins), 1) for i in own], "f")
            whole = counts / counts.sum() @ np.stack([pooled[i] for i in own])
            results.append(
                np.vstack([*(entering[i] for i in own), whole])
                if stop_before
                else self._scaled(whole)
            )
        return results


@functools.cache  # Once is enough.
def _warn_of_cut(tokens: int) -> None:
    logging.getLogger(__name__).warning(
        f"This run was trained on texts cut at {tokens} tokens, so it reads no more of any text. "
        "Train it again in a new folder, and all of a text will count."
    )


def _packed(tokens: list[list[int]]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Batches of token ids `[n, length]`, and the index of the text that each belongs to, or −1.

    Each row takes the longest text that fits until none does. Little is spent on padding, and all
    short texts share one compiled shape, unless they are so few that one short row holds them.
    """
    waiting = collections.defaultdict(list)
    for text, own in enumerate(tokens):
        waiting[len(own)].append(text)
    total = sum(map(len, tokens))
    while waiting:
        length = max(_SHORTEST_ROW, 1 << (max(waiting) - 1).bit_length())
        shape = (max(1, _BATCH_TOKENS // length), length)
        ids = np.zeros((1, -(-total // 16) * 16) if total <= _SHORTEST_ROW else shape, np.int32)
        texts = np.full_like(ids, -1)
        for row in range(len(ids)):
            used = 0
            while size := max((size for size in waiting if size <= ids.shape[1] - used), default=0):
                text = waiting[size].pop()
                if not waiting[size]:
                    del waiting[size]
                ids[row, used : used + size], texts[row, used : used + size] = tokens[text], text
                used += size
        yield ids, texts
