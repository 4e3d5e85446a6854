"""The server runs FedProx, and measures the model after each round."""

from flwr.app import ArrayRecord, ConfigRecord, Context, MetricRecord
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedProx

from digits import task

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    """Run FedProx for the configured number of rounds."""
    config = context.run_config
    held_out = task.load_part(task.NODES)

    def evaluate(_round: int, arrays: ArrayRecord) -> MetricRecord:
        model = task.net()
        model.load_state_dict(arrays.to_torch_state_dict())
        return MetricRecord({"accuracy": task.accuracy(model, held_out)})

    strategy = FedProx(proximal_mu=0.01, fraction_evaluate=0, min_available_nodes=task.NODES)
    strategy.start(
        grid,
        ArrayRecord(task.net().state_dict()),
        num_rounds=config["rounds"],
        train_config=ConfigRecord({"learning-rate": config["learning-rate"]}),
        evaluate_fn=evaluate,
    )
