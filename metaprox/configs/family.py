"""The record that describes a dataset's presets."""

import dataclasses
from collections.abc import Callable, Mapping

from metaprox.configs.key import Keys
from metaprox.configs.settings import Settings

Recipe = Callable[[str, int, int], Settings | None]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Family:
    """The presets of a dataset.

    Attributes:
        kind: The file in `metaprox/kinds` that loads its data.
        keys: Those that it adds to every run's.
        best: The method that runs when none is named.
        common: Settings for every method.
        laptop: `(method, ways, shots)` to the settings sized for a laptop CPU. All methods get the
            same network and data, so that a comparison of them is not one of networks.
        paper: Likewise the published settings, or `None` where no paper gives any.
        records: By method, from the ways to its best settings with any network, which go on top of
            `laptop`'s. That of `best` is also what runs when no method is named.
        variants: Further options of a preset's name, each with settings as `paper` has.
        encoded: Takes the place of `laptop` under a pretrained encoder, if the data suits one.
        grouped: From a method and whether there is an encoder, what goes on top of those when
            `data.task_column` makes tasks of groups, in place of classes.
        refusal: Why a method has no `laptop` settings.
        takes_own: A section that only its configs have. Own tasks in such a config are of its kind.
    """

    kind: str
    keys: Keys
    best: str
    common: Settings
    laptop: Recipe
    paper: Recipe = lambda *_: None
    records: Mapping[str, Callable[[int], Settings]] = dataclasses.field(default_factory=dict)
    variants: Mapping[str, Recipe] = dataclasses.field(default_factory=dict)
    encoded: Callable[[str, int, int], Settings] | None = None
    grouped: Callable[[str, bool], Settings] | None = None
    refusal: str = "compares classes, so it cannot regress"
    takes_own: str | None = None
