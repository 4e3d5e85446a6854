"""The study of digits on which the waits for Flower are measured, and its deployment's folder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from fedtally.bench.speed.digits import write_digits
from fedtally.bench.speed.waits.timing import THIS_PROGRAM, Setup, run_timed


@dataclass(frozen=True)
class DigitsStudy:
    """A folder with `study/`, `sites/` and `validation.npz`."""

    folder: Path
    model: str
    sites: Sequence[Path]

    @classmethod
    def write(
        cls, setup: Setup, model: str, members: int, examples: int, settings: Mapping[str, object]
    ) -> Self:
        """Write the study with these sizes and settings, wherever the setup has none of its own."""
        model = setup.model or model
        sizes = (setup.members or members, setup.examples or examples, setup.validation or 500)
        sites = [path for _, path in write_digits(setup.folder, *sizes)]
        init = ("init", "study", "--validation", "validation.npz", "--model", model)
        own = [f"--set={key}={value}" for key, value in settings.items()]
        run_timed(THIS_PROGRAM, *init, *own, *setup.set_options(), cwd=setup.folder)
        return cls(setup.folder, model, sites)

    def __str__(self) -> str:
        """Return its size in words."""
        return f"{len(self.sites)} members of {self.model}"

    @property
    def coordinator(self) -> Path:
        """The coordinator's bundle, once `deploy` has written it."""
        return self.folder / "deployment/coordinator"

    def deploy(self, address: str) -> dict[Path, Path]:
        """Run `fedtally deploy`, and return each member's kit with its data."""
        names = ",".join(site.stem for site in self.sites)
        options = ("--members", names, "--address", address, "--out", "deployment")
        run_timed(THIS_PROGRAM, "deploy", "study", *options, cwd=self.folder)
        kits = sorted((self.folder / "deployment/kits").iterdir())
        return dict(zip(kits, self.sites, strict=True))
