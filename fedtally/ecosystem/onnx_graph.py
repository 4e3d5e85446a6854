"""Converting a traced model to ONNX, with inputs that have a table's own names and words."""

from typing import Final

import onnx
import torch
from onnx import TensorProto, helper
from torch.export import ExportedProgram

from fedtally.common.data.spec import Column
from fedtally.ecosystem.predictor import DESCRIPTION_KEY, Predictor

_ROWS: Final = "examples"
_ML_DOMAIN: Final = "ai.onnx.ml"
_ML_OPSET: Final = 2
# A column's name never starts with a space, so none can clash with a name inside the graph.
_INNER_PREFIX: Final = " "


def onnx_model_of(program: ExportedProgram, predictor: Predictor) -> onnx.ModelProto:
    """Return the model with an input for each column, or one named `inputs`, and `predictions`."""
    converted = torch.onnx.export(program, dynamo=True, verbose=False)
    assert converted is not None
    model: onnx.ModelProto = onnx.compose.add_prefix(converted.model_proto, _INNER_PREFIX)
    graph = model.graph
    columns = predictor.spec.columns or (Column(name="inputs"),)
    for value, column in zip(graph.input, columns, strict=True):
        graph.node.insert(0, _reading_node(column, value.name))
        value.name = column.name
        if column.categories:
            value.type.tensor_type.elem_type = TensorProto.STRING
    if any(column.categories for column in columns):
        model.opset_import.append(helper.make_opsetid(_ML_DOMAIN, _ML_OPSET))

    [output] = graph.output
    name = "predictions"
    while any(column.name == name for column in columns):
        name += "_"
    graph.node.append(helper.make_node("Identity", [output.name], [name]))
    output.name = name
    for value in (*graph.input, output):
        value.type.tensor_type.shape.dim[0].dim_param = _ROWS
    del graph.value_info[:]  # these have the tracer's name for the number of rows
    for node in graph.node:
        del node.metadata_props[:]  # these have paths of the machine that exported it
    helper.set_model_props(model, {DESCRIPTION_KEY: predictor.description()})
    return model


def _reading_node(column: Column, inner_name: str) -> onnx.NodeProto:
    """Return the node that hands a column to the traced model, with categories as indices."""
    if not column.categories:
        return helper.make_node("Identity", [column.name], [inner_name])
    return helper.make_node(
        "LabelEncoder",
        [column.name],
        [inner_name],
        domain=_ML_DOMAIN,
        keys_strings=column.categories,
        values_int64s=list(range(column.width)),
        default_int64=-1,
    )
