"""What is known of one config key. Defaults, checks and the reference page all come from this."""

import dataclasses
import enum
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple


class Rule(NamedTuple):
    """A test of a value, and what it wants in words."""

    wanted: str
    holds: Callable[[Any], bool]


def one_of(*choices: str) -> Rule:
    """Allows these words."""
    return Rule(f"one of {', '.join(choices)}", choices.__contains__)


Conditions = tuple[tuple[str, Rule], ...]


def when(name: str, rule: Rule) -> Conditions:
    """The condition that the key `name` follows `rule`. Conditions join with `+`."""
    return ((name, rule),)


POSITIVE = Rule("more than 0", lambda x: x > 0)
NOT_NEGATIVE = Rule("0 or more", lambda x: x >= 0)
SEVERAL = Rule("at least 2", lambda x: x >= 2)
FRACTION = Rule("from 0 to 1", lambda x: 0 <= x <= 1)
INT32 = Rule("from 0 to 2³¹ − 1", lambda x: 0 <= x < 2**31)


class Role(enum.Flag):
    """How a key differs from the usual one, which shapes the compiled program and its result."""

    USUAL = 0
    RESUMABLE = enum.auto()
    """It may change when a run resumes."""
    INCIDENTAL = enum.auto()
    """It changes neither what is learned nor how that is tested, so reports pass over it."""
    ON_HOST = enum.auto()
    """No compiled program depends on it."""
    EPISODES = enum.auto()
    """It says which episodes a test has, and not how the model meets them."""
    NETWORK = enum.auto()
    """It reaches a network only as an argument of the function that `model.name` names."""
    PIXELS = enum.auto()
    """It acts on pixels, which a run on an encoder never sees."""
    ROWS = enum.auto()
    """It acts on labelled rows, which reinforcement learning has none of."""
    PATTERN = enum.auto()
    """It is a regular expression."""


@dataclasses.dataclass(frozen=True)
class Key:
    """One key of a config.

    Attributes:
        default: Its value before any preset. A type stands for an unset key of that type.
        meaning: One or two sentences for the reference page.
        allows: The values that it may have. Without a rule, a number must be positive.
        role: What else sets it apart.
        needs: The values of other keys without which this one has no effect.
    """

    default: Any
    meaning: str
    allows: Rule | None = None
    _: dataclasses.KW_ONLY
    role: Role = Role.USUAL
    needs: Conditions = ()

    @property
    def value(self) -> Any:
        """The default, which is `None` if it is unset."""
        return None if isinstance(self.default, type) else self.default

    def at(self, default: Any) -> "Key":
        """The same key with another default."""
        return dataclasses.replace(self, default=default)


Keys = Mapping[str, Key]
