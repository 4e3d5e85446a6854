"""`fedtally bench speed`. It imports its benchmarks late, so that `--help` is quick."""

import shutil
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from fedtally.bench.speed.waits.registry import WAITS, measure_waits
from fedtally.bench.speed.waits.timing import Setup
from fedtally.cli.bench import OUT
from fedtally.cli.options import Assignments
from fedtally.cli.terminal import command, numbers_table
from fedtally.common.errors import InputError
from fedtally.common.limits import MAX_MEMBERS
from fedtally.common.util.console import show, showing_progress, stdout
from fedtally.common.util.extras import require_extra


class Preset(StrEnum):
    """The choices of `--model`."""

    mlp = "mlp"
    cnn = "cnn"
    resnet18 = "resnet18"


def speed(
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the tables.")] = OUT,
    waits: Annotated[
        list[str] | None,
        typer.Option(
            "--wait",
            metavar="NAME",
            help=f"Time whole commands instead: {', '.join(WAITS)}. May be repeated.",
        ),
    ] = None,
    beside: Annotated[
        str | None,
        typer.Option(metavar="PROGRAM", help="Another release's `fedtally`, for --wait to time."),
    ] = None,
    members: Annotated[
        list[int] | None,
        typer.Option(min=2, max=MAX_MEMBERS, help="May be repeated.", show_default="5 10 100"),
    ] = None,
    models: Annotated[
        list[Preset] | None,
        typer.Option("--model", help="May be repeated.", show_default="cnn resnet18"),
    ] = None,
    examples: Annotated[
        int | None, typer.Option(min=50, max=100_000, help="At each member.", show_default="200")
    ] = None,
    validation: Annotated[
        int | None, typer.Option(min=50, max=100_000, help="Its examples.", show_default="1000")
    ] = None,
    assignments: Assignments = None,
) -> None:
    """Time each stage of round one and slower ways to the same answers, or whole commands."""
    with command():
        counts = sorted(set(members or []))
        names = [model.value for model in dict.fromkeys(models or [])]
        if not waits:
            if beside:
                raise InputError("--beside needs --wait.")
            counts = counts or [5, 10, 100]
            names = names or [Preset.cnn.value, Preset.resnet18.value]
            _time_stages(names, counts, examples or 200, validation or 1000, assignments or [], out)
            return
        if len(counts) > 1 or len(names) > 1:
            raise InputError("--wait takes one --members and one --model.")
        setup = Setup(
            folder=out,
            other_program=_program(beside) if beside else None,
            model=names[0] if names else None,
            members=counts[0] if counts else None,
            examples=examples,
            validation=validation,
            assignments=tuple(assignments or []),
        )
        _time_waits(waits, setup)


def _program(name: str) -> Path:
    if (path := shutil.which(name)) is None:
        raise InputError(f"--beside {name}: there is no such program.")
    return Path(path).absolute()


def _time_stages(
    models: Sequence[str],
    counts: Sequence[int],
    examples: int,
    validation: int,
    assignments: Sequence[str],
    out: Path,
) -> None:
    require_extra("bench", "psutil", "shapiq")

    from fedtally.bench.speed.comparison import compare_speeds
    from fedtally.cli.bench_tables import show_speeds
    from fedtally.common.model.device import best_device, device_name
    from fedtally.common.study.file import parse_overrides

    overrides = parse_overrides(assignments)
    with showing_progress():
        for speeds in compare_speeds(models, counts, examples, validation, overrides, out):
            show_speeds(speeds, device_name(best_device()))
    show(f"Results: {out / 'speed.csv'}, {out / 'ratios.csv'}")


def _time_waits(waits: Sequence[str], setup: Setup) -> None:
    table = numbers_table("What", "Ours", "Beside", "Theirs", "Ratio")
    with showing_progress():
        for each in measure_waits(waits, setup):
            theirs = "" if each.peers is None else f"{each.peers:,.4g}"
            ratio = "" if each.ratio is None else f"{each.ratio:.2f}"
            table.add_row(
                f"{each.what} ({each.unit})", f"{each.ours:,.4g}", each.peer, theirs, ratio
            )
    stdout.print(table)
    show(f"Results: {setup.folder / 'waits.csv'}")
