"""Words the recipe: how members train, and how their models are combined."""

from collections.abc import Iterator

from fedtally.common.study.settings import Settings, TrainingSettings
from fedtally.common.util.wording import counted, listing


def recipe_in_words(recipe: TrainingSettings) -> str:
    """Return the sentences that describe a recipe."""
    optimizer = {"sgd": "SGD", "adam": "Adam", "adamw": "AdamW"}[recipe.optimizer]
    passes = counted(recipe.local_epochs, "epoch")
    local = f"{passes} a round by {optimizer}, with {listing(list(_options(recipe)), most=8)}"
    if recipe.server_optimizer == "average":
        return f"{local}. Members' models are averaged (FedAvg)."
    server = {"adam": "FedAdam", "yogi": "FedYogi"}[recipe.server_optimizer]
    rate = f"{recipe.server_learning_rate:g}"
    return f"{local}. Members' models are combined by {server}, at a rate of {rate}."


def model_in_words(settings: Settings) -> str:
    """Name the model, its start and its loss."""
    model = settings.model
    parts = [model.name]
    if model.start:
        parts.append(f"starting from {model.start}")
    if model.loss:
        parts.append(f"with the loss {model.loss}")
    return ", ".join(parts)


def _options(recipe: TrainingSettings) -> Iterator[str]:
    yield f"batches of {recipe.batch_size:,}"
    falling = " that falls along a cosine" if recipe.schedule == "cosine" else ""
    yield f"a learning rate of {recipe.learning_rate:g}{falling}"
    if recipe.optimizer == "sgd" and recipe.momentum:
        yield f"momentum of {recipe.momentum:g}"
    if recipe.weight_decay:
        yield f"weight decay of {recipe.weight_decay:g}"
    if recipe.class_weights == "balanced":
        yield "balanced class weights"
    if recipe.proximal:
        yield f"FedProx at a mu of {recipe.proximal:g}"
