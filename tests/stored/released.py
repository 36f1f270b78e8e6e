"""Run the first release from its saved wheel, so that tests can start clusters with it.

Start one with `Released(box).up(n_workers=1)`. `box.run` and `Cluster` remain today's code.
"""

import shutil
import sys
import zipfile
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

from tests.harness import ROOT
from tests.harness.targets import base_image

WHEEL = Path(__file__).parent / "format-1/daskstack-0.1.0-py3-none-any.whl"


class Released:
    """The released command line, in a box. It uses the dependencies that are installed today."""

    def __init__(self, box):
        self.box, self.folder = box, box.folder / "released"
        self.package = self.folder / "daskstack"
        with zipfile.ZipFile(WHEEL) as wheel:
            wheel.extractall(self.folder)
        # Its image must have the Dask that the tests' client has, which today's lock pins.
        shutil.copytree(ROOT / "images/cpu", self.package / "images/recipe/cpu", dirs_exist_ok=True)

    def run(self, *arguments, **options):
        """Like `box.run`. The engine, the keeper and nodes with no image inherit the path."""
        main = ["-P", "-c", "from daskstack.cli import main; main()"]
        options |= {"PYTHONPATH": str(self.folder)}
        options |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": ""}  # For _has_imported.
        with ExitStack() as stack:
            if self.box.target.name == "aws":  # Today's code then gets today's narrower policy.
                policy, cloud = WHEEL.with_name("aws-deployer-policy.json"), self.box.target.cloud
                stack.enter_context(mock.patch.object(cloud, "deployer_policy", policy.read_text()))
            return self.box.run(*main, *arguments, program=sys.executable, **options)

    def up(self, **settings):
        """Start the box's cluster. Where the target needs an image, the release builds its own."""
        box = self.box
        if "image" in box.target.settings():
            base = base_image() if box.target.has_keeper else box.target.cloud.registry.base
            settings = {"base_image": base, "requirements": "cpu"} | settings
        flags = box.flags(**settings)[1::2]
        given = [f"-c{flag}" for flag in flags if not flag.startswith("image=")]
        result = self.run("up", box.name, *given, "--yes")
        ran = ["cli/commands", "components/program", "components/providers"]
        for module in ran + ["backends/keeper"] * box.target.has_keeper:
            assert self._has_imported(module), f"{module} did not come from the release"
        return result

    def _has_imported(self, module):
        """The wheel has no bytecode, so any that is there was written by an import."""
        path = self.package / module
        return any(path.parent.glob(f"__pycache__/{path.name}.*.pyc"))

    def runs_on_every_node(self, client):
        """Whether the scheduler and all workers have exactly the release's source files."""

        def sources(package=None):
            import daskstack

            package = Path(package or Path(daskstack.__file__).parent)
            return {str(p.relative_to(package)): p.read_bytes() for p in package.rglob("*.py")}

        found = [client.run_on_scheduler(sources), *client.run(sources).values()]
        return all(each == sources(self.package) for each in found)
