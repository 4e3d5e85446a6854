"""The member's side: round one's handlers, on an existing ClientApp."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import cast

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from fedtally.api.data import AnyData, Location
from fedtally.api.in_memory import UserModel, as_data, model_factory
from fedtally.client.app import add_handlers
from fedtally.client.site import Site
from fedtally.common.data.examples import InMemoryData
from fedtally.common.data.loading import DataCheck
from fedtally.common.errors import InputError, RunError
from fedtally.common.protocol.messages import body_of, from_record
from fedtally.common.protocol.requests import Train
from fedtally.common.study.study import InMemoryInputs, Study
from fedtally.common.util.arrays import Arrays
from fedtally.deploy.flower_compat.messages import retyped
from fedtally.flower.envelope import StudyEnvelope, app_records

__all__ = ["join"]


def join(
    app: ClientApp,
    model: UserModel,
    data: Callable[[Context], AnyData],
    *,
    name: Callable[[Context], str] | None = None,
    min_class_size: int = 1,
    records: Location | None = None,
) -> None:
    """Let `app` answer a `Tally`. Its own training function trains its teacher.

    Args:
        app: A ClientApp with an `@app.train()` function.
        model: The app's model, or a function that returns one.
        data: From a node's context to its training data, just as the model takes it.
        name: From a node's context to its name in the report, unless it is registered with one.
            By default its node config's `name`, or else its `partition-id`.
        min_class_size: Withhold classes with fewer examples, if the study's own minimum is lower.
        records: A folder for this member's receipt.
    """
    parts = InMemoryInputs(model_factory(model))

    def site_of(message: Message, context: Context) -> Site:
        envelope = StudyEnvelope.of(message)
        member_name = name(context) if name else _name_in_config(context)
        study = Study.in_memory(
            parts, envelope.settings, envelope.task_digest, envelope.validation_digest
        )
        return _ExternalSite(
            member_name,
            study,
            study.digest,
            InMemoryData(member_name, partial(data, context)),
            own_min_class_size=min_class_size,
            refuses_foreign_models=True,  # it has agreed to no study in which models travel
            records=None if records is None else Path(records),
        )

    try:
        add_handlers(app, site_of, partial(_train_alone, app))
    except ValueError as error:
        raise InputError(
            "join needs a ClientApp with an @app.train() function, not a client_fn, and is "
            "called once for it."
        ) from error


@dataclass(frozen=True)
class _ExternalSite(Site):
    """A site whose data comes from the app's function, called only when examples are needed."""

    @cached_property
    def loaded(self) -> DataCheck:
        """The site's data, loaded and checked on first use."""
        content = cast(InMemoryData, self.data).content()
        return self.study.check(as_data(self.name, content))


def _name_in_config(context: Context) -> str:
    config = context.node_config
    if "name" in config:
        return str(config["name"])
    return f"partition {config['partition-id']}" if "partition-id" in config else ""


def _train_alone(app: ClientApp, _site: Site, message: Message, context: Context) -> Arrays:
    """Train a teacher by running the app's own rounds, as if this member were the only one."""
    envelope = StudyEnvelope.of(message)
    request = body_of(message.content, Train)
    arrays = message.content.array_records["arrays"]
    rounds = math.ceil(request.epochs / request.restart_every)
    for server_round in range(1, rounds + 1):
        content = copy.deepcopy(app_records(message))
        for config in content.config_records.values():
            if "server-round" in config:
                config["server-round"] = server_round
        content[envelope.arrays_key] = arrays
        reply = app(retyped(message, envelope.message_type, content), context)
        if reply.has_error() or len(reply.content.array_records) != 1:
            raise RunError("The app's training function must reply with one ArrayRecord.")
        [arrays] = reply.content.array_records.values()
    return from_record(arrays)
