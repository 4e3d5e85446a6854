"""The ClientApp. Only the handlers that need torch import it, since each process pays for that."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import cast

import numpy as np
from flwr.app import Context, Error, Message
from flwr.clientapp import ClientApp
from flwr.clientapp.typing import ClientAppCallable

from fedtally.client.deadline import DeadlinePassed, deadline
from fedtally.client.site import Site
from fedtally.common.errors import InputError
from fedtally.common.job import JOB_KEY, Job
from fedtally.common.protocol import TERMS, arrays_of, body_of, pack, to_record
from fedtally.common.requests import PROTOCOL_VERSION, Embed, Fault, Name, Train

log = logging.getLogger(__name__)


def client_app(site_of: Callable[[Context], Site]) -> ClientApp:
    app = ClientApp()

    def guard(message: Message, context: Context, handle: ClientAppCallable) -> Message:
        """Refuse another study, and keep errors' text, with its paths and data, at the site."""
        site, terms = site_of(context), message.content.config_records[TERMS]
        if terms["protocol"] != PROTOCOL_VERSION:
            return refusal(message, Fault.OTHER_PROTOCOL)
        if not terms["study"] == site.study.digest == site.pinned:
            log.warning("%s refuses a study other than the one that it agreed to.", site.name)
            return refusal(message, Fault.OTHER_STUDY)
        try:
            return handle(message, context)
        except DeadlinePassed:
            return refusal(message, Fault.LATE)
        except (Exception, SystemExit) as error:
            log.exception("%s could not answer", site.name)
            fault = Fault.BAD_DATA if isinstance(error, InputError) else Fault.RAISED
            return refusal(message, fault, type(error).__name__)

    @app.query("name")
    def roll_call(message: Message, context: Context) -> Message:
        return Message(pack(Name(name=site_of(context).name)), reply_to=message)

    @app.query("hello", mods=[guard])
    def hello(message: Message, context: Context) -> Message:
        with deadline(time_allowed(message)):
            profile = site_of(context).profile()
        arrays = {"examples": np.array(profile.examples), "counts": np.array(profile.counts)}
        return Message(pack(arrays=to_record(arrays)), reply_to=message)

    @app.train(mods=[guard])
    def train(message: Message, context: Context) -> Message:
        from fedtally.client import participant

        recipe = body_of(message.content, Train)
        with deadline(time_allowed(message)):
            weights = participant.train(site_of(context), arrays_of(message.content), recipe)
        return Message(pack(arrays=to_record(weights)), reply_to=message)

    @app.evaluate(mods=[guard])
    def embed(message: Message, context: Context) -> Message:
        from fedtally.client import participant

        request = body_of(message.content, Embed)
        with deadline(time_allowed(message)):
            prototypes = participant.embed(site_of(context), arrays_of(message.content), request)
        return Message(pack(arrays=to_record(prototypes)), reply_to=message)

    return app


def refusal(message: Message, fault: Fault, reason: str = "") -> Message:
    return Message(Error(int(fault), reason), reply_to=message)


def time_allowed(message: Message) -> float:
    return cast(float, message.content.config_records[TERMS]["deadline"])


def simulated_site(context: Context) -> Site:
    job = Job.read(Path(str(context.run_config[JOB_KEY])))
    name = job.members[int(context.node_config["partition-id"])]
    return Site(name, job.study, job.pinned, job.sites[name], job.study.settings.simulation.threads)


app = client_app(simulated_site)
