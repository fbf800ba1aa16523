"""The volume that shows containers one bundle."""

import platform
import sys
import tempfile
from pathlib import Path

from rollmesh import v1 as pb
from rollmesh.core.errors import InputError
from rollmesh.guest import kit
from rollmesh.runtime import bundles
from rollmesh.runtime.backend import Sandbox
from rollmesh.runtime.docker.engine import Engine
from rollmesh.runtime.docker.volume import Volume


class BundleVolume(Volume):
    def __init__(self, engine: Engine, bundle: pb.Bundle) -> None:
        if not engine.runs_ours:
            raise InputError(
                f"{bundle.name} would be installed for {sys.platform} {platform.machine()}, but "
                f"Docker runs linux {engine.info['Architecture']}. Run the runtime service in a "
                "container on that engine, as compose.yaml does."
            )
        super().__init__(engine, "bundle", bundles.identity(bundle))
        self._bundle = pb.Bundle.FromString(bundle.SerializeToString())
        self._suitable_images: set[str] = set()

    async def check_runs_in(self, sandbox: Sandbox, image: str) -> None:
        if image not in self._suitable_images:
            await bundles.check_runs_in(self._bundle, sandbox)
            self._suitable_images.add(image)

    async def _fill(self, image: str, volume: str) -> None:
        await self._copy(await bundles.installed(self._bundle), image, volume)
        with tempfile.TemporaryDirectory() as ending:
            Path(ending, kit.LAST_FILE).touch()
            Path(ending).chmod(0o755)  # the volume's own folder may take this mode
            await self._copy(Path(ending), image, volume)
