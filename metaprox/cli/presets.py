"""`metaprox presets`."""

import contextlib

from metaprox.cli.arguments import Arguments, Command
from metaprox.configs.measured import measurement, measurements
from metaprox.configs.methods import METHODS
from metaprox.configs.presets import FAMILIES, is_record, preset
from metaprox.errors import InputError


def _presets(arguments: Arguments) -> None:
    if arguments.paths:
        print(preset(arguments.paths[0]), end="")
        return
    print(
        "A preset is DATASET[:OPTION,...]. The options are a method, a shape such as 20w1s, and\n"
        "`paper` for the published schedule or `record` for the method's best with any network.\n"
        "With neither, a dataset's methods share a network, but not an optimiser or a budget, so\n"
        "these scores do not rank them. Each is of one seed, with a 95% interval over test\n"
        "episodes, and the time of the whole command on one CPU core. The manual's Results page\n"
        "has further scores of records. All other presets are unmeasured.\n"
    )
    for dataset, family in FAMILIES.items():
        print(f"{dataset} (by default {family.best}{',record' * is_record(dataset)})")
        measured = [name for name in measurements() if name.partition(":")[0] == dataset]
        for name in measured:
            print(f"  {name:<36}{_score(name)}")
        rest = []
        for method in METHODS:
            with contextlib.suppress(InputError):
                if not measurement(preset(dataset, method=method)):
                    rest.append(method)
        if rest:
            print(f"  unmeasured: {', '.join(rest)}")
        if family.records:
            print(f"  with a record: {', '.join(family.records)}")


def _score(name: str) -> str:
    if not (entry := measurement(preset(name))):
        return "unmeasured"
    return (
        f"{entry['metric']} {entry['mean']:.4f} ± {entry['ci95']:.4f} "
        f"({entry['episodes']} episodes, {entry['protocol']}) in {entry['seconds']:.0f} s "
        f"on {entry['processor']}"
    )


PRESETS = Command(
    usage="[PRESET]",
    summary="Lists the presets with their measured scores, or shows one preset's keys.",
    run=_presets,
    paths=(0, 1),
)
