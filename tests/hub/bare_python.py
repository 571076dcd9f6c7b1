"""A Python that holds some libraries and what they require, and nothing else: not this package either."""

import json
import os
import subprocess
import sys
from importlib import metadata

from packaging.requirements import Requirement

ESSENTIALS = ("torch", "transformers", "pillow")


class BarePython:
    def __init__(self, folder, libraries=ESSENTIALS):
        self.folder, self.site = folder, folder / "site-packages"
        self.site.mkdir(parents=True)
        for distribution in _with_requirements(libraries):
            for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
                if not (self.site / top).is_symlink():
                    (self.site / top).symlink_to(distribution.locate_file(top))

    def run(self, code, *arguments, **variables):
        """The JSON on the last line that `code` prints. With no input, a prompt is an error."""
        own = {"PYTHONPATH": str(self.site), "HF_MODULES_CACHE": str(self.folder / "modules")}
        done = subprocess.run(
            [sys.executable, "-S", "-c", code, *map(str, arguments)],
            cwd=self.folder,
            env=os.environ | own | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr[-4000:]
        assert "[y/N]" not in done.stdout
        return json.loads(done.stdout.splitlines()[-1])


def _with_requirements(names):
    found, waiting = {}, [Requirement(name) for name in names]
    while waiting:
        wanted = waiting.pop()
        if (key := (wanted.name.lower(), *sorted(wanted.extras))) in found:
            continue
        try:
            found[key] = metadata.distribution(wanted.name)
        except metadata.PackageNotFoundError:  # such as a GPU's libraries, left out on purpose
            continue
        for need in map(Requirement, found[key].requires or ()):
            if not need.marker or any(need.marker.evaluate({"extra": each}) for each in ("", *wanted.extras)):
                waiting.append(need)
    return found.values()
