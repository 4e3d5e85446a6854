"""Each node trains on its own partition."""

from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from digits import task

app = ClientApp()


@app.train()
def train(message: Message, context: Context) -> Message:
    """Train the server's model on this node's partition, and reply with the result."""
    config = message.content["config"]
    model = task.net()
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    data = task.load_part(context.node_config["partition-id"])
    task.train(model, data, config["learning-rate"], config["proximal-mu"])
    metrics = MetricRecord({"num-examples": len(data)})
    content = RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics})
    return Message(content, reply_to=message)
