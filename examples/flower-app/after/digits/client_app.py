"""Each node trains on its own part."""

from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from digits import task
from fedtally.flower.client import join

app = ClientApp()
join(app, task.net, lambda context: task.load_part(context.node_config["partition-id"]))


@app.train()
def train(message: Message, context: Context) -> Message:
    model, config = task.net(), message.content["config"]
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    data = task.load_part(context.node_config["partition-id"])
    task.train(model, data, config["learning-rate"], config["proximal-mu"])
    metrics = MetricRecord({"num-examples": len(data)})
    content = RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics})
    return Message(content, reply_to=message)
