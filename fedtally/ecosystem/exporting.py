"""Writing a trained model for torch.export or ONNX: docs/ecosystem.md, "Serving a model"."""

import io
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Final

import torch
from torch.export import Dim, ExportedProgram

from fedtally.common.errors import InputError
from fedtally.common.util.extras import require_extra
from fedtally.common.util.files import write_atomically
from fedtally.ecosystem.predictor import DESCRIPTION_KEY, Predictor


def export_model(predictor: Predictor, path: Path) -> None:
    """Write the model in the format that the path's suffix names."""
    serialise = _FORMATS.get(path.suffix.lower())
    if serialise is None:
        raise InputError(f"{path}: end the name in .onnx for ONNX, or in .pt2 for torch.export.")
    try:
        with warnings.catch_warnings(action="ignore"):  # they are about torch's own internals
            content = serialise(predictor)
    except InputError:
        raise
    except Exception as error:  # a model of the user's own can fail to trace in many ways
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"{path}: torch can't export this model, as when it branches on its inputs' values. "
            f"{type(error).__name__}: {cause}"
        ) from error
    write_atomically(path, content)


def _traced(predictor: Predictor) -> ExportedProgram:
    """Trace the model for any number of examples."""
    example = predictor.example()
    rows = {0: Dim.DYNAMIC}
    shapes = dict.fromkeys(example, rows) if isinstance(example, dict) else rows
    program = torch.export.export(predictor, (example,), dynamic_shapes=(shapes,), strict=False)
    program.example_inputs = None  # torch would pickle them into the file
    return program


def _as_torch_export(predictor: Predictor) -> bytes:
    content = io.BytesIO()
    description = {DESCRIPTION_KEY: predictor.description()}
    torch.export.save(_traced(predictor), content, extra_files=description)
    return content.getvalue()


def _as_onnx(predictor: Predictor) -> bytes:
    require_extra("onnx", "onnx", "onnxscript")
    from fedtally.ecosystem.onnx_graph import onnx_model_of

    content: bytes = onnx_model_of(_traced(predictor), predictor).SerializeToString()
    return content


_FORMATS: Final[dict[str, Callable[[Predictor], bytes]]] = {
    ".onnx": _as_onnx,
    ".pt2": _as_torch_export,
}
