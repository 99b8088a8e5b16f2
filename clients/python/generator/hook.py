"""Runs the generator when pip builds the package."""

import subprocess
import sys
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Generate(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if subprocess.run([sys.executable, "-B", "-m", "generator"], cwd=self.root).returncode != 0:
            sys.exit("rewarm-client could not be generated")
