"""Compiles the CPU's kernels into the package, with the C compiler in the `ziglang` wheel."""

import platform
import subprocess
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

FOLDER = Path("metaprox/layers/native")
# The builds that `metaprox.layers.native` chooses among, and the processor that each is for.
PROCESSORS = {"portable": "baseline"}
if platform.machine() == "x86_64":
    PROCESSORS = {"avx2": "x86_64_v3", "avx512": "x86_64_v4", "avx512_bf16": "x86_64_v4+avx512bf16"}
FLAGS = "-O2 -shared -s -fvisibility=hidden -ffp-contract=fast -fenable-matrix -fms-extensions -w"


class Kernels(BuildHookInterface):
    """Where pyproject.toml asks for no compiler, the package does without its kernels."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        """Compiles each build, and marks the wheel as this platform's."""
        if not find_spec("ziglang"):
            return
        for name, processor in PROCESSORS.items():
            library = FOLDER / f"kernels-{name}.so"
            command = [sys.executable, "-m", "ziglang", "cc", *FLAGS.split(), f"-mcpu={processor}"]
            subprocess.run(
                [*command, FOLDER / "kernels.c", "-o", library], check=True, cwd=self.root
            )
            build_data["artifacts"].append(library.as_posix())
        system = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data.update(pure_python=False, tag=f"py3-none-{system}")
