"""The commands that hand results to other tools: `export` and `track`."""

from pathlib import Path
from typing import Annotated

import typer

from fedtally.cli.terminal import command
from fedtally.common.errors import InputError
from fedtally.common.util.console import show

app = typer.Typer()


@app.command()
def export(
    model: Annotated[Path, typer.Argument(help="A trained model's .safetensors file.")],
    out: Annotated[Path, typer.Argument(help="FILE.onnx for ONNX, or FILE.pt2 for torch.export.")],
    study: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The study's folder, if its task.py builds the model."),
    ] = None,
) -> None:
    """Write a trained model, with a table's preprocessing, as a file that runs without fedtally."""
    with command():
        from fedtally.api.models import load_model
        from fedtally.common.model.file import read_model_file
        from fedtally.common.study.settings import PRESETS

        if study is None and (name := read_model_file(model)[1].model) not in PRESETS:
            raise InputError(f"{model}: its model is {name}. Give the study's folder as --study.")
        load_model(model, study=study).export(out)
        show(f"Exported: {out}")


@app.command()
def track(
    run: Annotated[Path, typer.Argument(help="The run folder.")],
    tensorboard: Annotated[
        Path | None, typer.Option(metavar="DIR", help="TensorBoard's log folder.")
    ] = None,
    mlflow: Annotated[
        str | None, typer.Option(metavar="DIR", help="The folder of a local MLflow database.")
    ] = None,
) -> None:
    """Write a run's training curves and shares for TensorBoard or a local MLflow."""
    with command():
        from fedtally.ecosystem.tracking import to_mlflow, to_tensorboard
        from fedtally.server.run.folder import RunFolder

        if tensorboard is None and mlflow is None:
            raise InputError("Give --tensorboard DIR, --mlflow DIR, or both.")
        if mlflow and "://" in mlflow:
            raise InputError(f"--mlflow {mlflow}: name a folder. Nothing is sent to a server.")
        folder = RunFolder(run)
        folder.require_report()
        reports = [each.report() for each in (*folder.earlier(), folder)]
        if tensorboard:
            show(f"TensorBoard: {to_tensorboard(reports, run, tensorboard)}")
        if mlflow:
            show(f"MLflow:      {to_mlflow(reports, run, Path(mlflow))}")
