"""A plain Flower app, after Flower's PyTorch quickstart: stock FedAvg, and central evaluation.

It is the peer of our later rounds. Of fedtally it uses only the function that builds the model.
"""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from fedtally.common.model.presets import build_preset

client_app = ClientApp()
server_app = ServerApp()


@client_app.train()
def train(message: Message, context: Context) -> Message:
    """Train the model on this node's data."""
    config: dict[str, Any] = dict(context.run_config)
    torch.set_num_threads(config["threads"])
    model = _model(config)
    model.load_state_dict(message.content.array_records["arrays"].to_torch_state_dict())
    site = sorted(Path(config["sites"]).iterdir())[int(context.node_config["partition-id"])]
    data = _dataset(site)
    optimiser = torch.optim.SGD(model.parameters(), config["learning-rate"], config["momentum"])
    model.train()
    for _ in range(config["local-epochs"]):
        for images, labels in DataLoader(data, config["batch-size"], shuffle=True):
            optimiser.zero_grad()
            nn.CrossEntropyLoss()(model(images), labels).backward()
            optimiser.step()
    metrics = MetricRecord({"num-examples": len(data)})
    content = RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics})
    return Message(content, reply_to=message)


@server_app.main()
def main(grid: Grid, context: Context) -> None:
    """Run FedAvg with every node in every round, and add each round's result to a CSV file."""
    config: dict[str, Any] = dict(context.run_config)
    nodes = len(list(Path(config["sites"]).iterdir()))
    validation = _dataset(Path(config["validation"]))
    history = Path(config["history"])
    history.write_text("round,loss,accuracy,missed\n")
    answered: list[int] = []

    def count_answers(replies: list[RecordDict], _weighted_by: str) -> MetricRecord:
        answered.append(len(replies))
        return MetricRecord()

    def evaluate(round_number: int, arrays: ArrayRecord) -> MetricRecord:
        model = _model(config)
        model.load_state_dict(arrays.to_torch_state_dict())
        logits, labels = _logits(model, validation), validation.tensors[1]
        loss = nn.functional.cross_entropy(logits, labels).item()
        accuracy = (logits.argmax(1) == labels).float().mean().item()
        if round_number:
            missed = nodes - (answered.pop() if answered else 0)
            with history.open("a") as file:
                file.write(f"{round_number},{loss},{accuracy},{missed}\n")
        return MetricRecord({"loss": loss, "accuracy": accuracy})

    strategy = FedAvg(
        fraction_evaluate=0,
        min_train_nodes=nodes,
        min_available_nodes=nodes,
        train_metrics_aggr_fn=count_answers,
    )
    initial = ArrayRecord(_model(config).state_dict())
    strategy.start(grid, initial, config["rounds"], evaluate_fn=evaluate)


def _model(config: dict[str, Any]) -> nn.Module:
    return build_preset(config["model"], (3, 32, 32), config["classes"], config["presets"])


def _dataset(path: Path) -> TensorDataset:
    with np.load(path) as file:
        return TensorDataset(torch.tensor(file["images"]) / 255, torch.tensor(file["labels"]))


@torch.no_grad()
def _logits(model: nn.Module, data: TensorDataset) -> Tensor:
    model.eval()
    return torch.cat([model(images) for images, _ in DataLoader(data, batch_size=128)])
