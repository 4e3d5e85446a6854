"""The ClientApp. Only the handlers that need torch import it, since each process pays for that."""

import json
import logging
from collections.abc import Callable
from pathlib import Path
from typing import cast

from flwr.app import Context, Error, Message
from flwr.clientapp import ClientApp
from flwr.clientapp.typing import ClientAppCallable
from safetensors.numpy import save

from fedtally.client.deadline import DeadlinePassed, deadline
from fedtally.client.site import Site
from fedtally.common.arrays import Arrays
from fedtally.common.errors import InputError
from fedtally.common.files import write_atomically
from fedtally.common.job import JOB_KEY, Job
from fedtally.common.names import file_stems
from fedtally.common.protocol import TERMS, arrays_of, body_of, pack, to_record
from fedtally.common.receipts import RECEIPT_FILE, Kind, Sent, hash_of_arrays, note_sent
from fedtally.common.requests import PROTOCOL_VERSION, Embed, Fault, Hello, Name, Request, Train
from fedtally.common.rules import Rules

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
        site = site_of(context)
        if changes := changed_rules(message):
            log.info("This run changes the study's rules: %s", json.dumps(changes))
        with deadline(time_allowed(message)):
            counts = site.profile().arrays()
        keep_receipt(site, message, Hello(), "counts", counts)
        return Message(pack(arrays=to_record(counts)), reply_to=message)

    @app.train(mods=[guard])
    def train(message: Message, context: Context) -> Message:
        from fedtally.client import participant

        recipe = body_of(message.content, Train)
        with deadline(time_allowed(message)):
            weights = participant.train(site_of(context), arrays_of(message.content), recipe)
        if recipe.round == 0:
            keep_receipt(site_of(context), message, recipe, "teacher", weights)
        return Message(pack(arrays=to_record(weights)), reply_to=message)

    @app.evaluate(mods=[guard])
    def embed(message: Message, context: Context) -> Message:
        from fedtally.client import participant

        request = body_of(message.content, Embed)
        with deadline(time_allowed(message)):
            prototypes = participant.embed(site_of(context), arrays_of(message.content), request)
        if request.round == 0:
            keep_receipt(site_of(context), message, request, "prototypes", prototypes)
        return Message(pack(arrays=to_record(prototypes)), reply_to=message)

    @app.query("model", mods=[guard])
    def keep_model(message: Message, context: Context) -> Message:
        if records := site_of(context).records:
            model = save(arrays_of(message.content), {"format": "pt"})
            write_atomically(records / "model.safetensors", model)
        return Message(pack(arrays=to_record({})), reply_to=message)

    return app


def keep_receipt(
    site: Site, message: Message, request: Request, kind: Kind, answer: Arrays
) -> None:
    if site.records:
        sent = Sent(
            kind=kind,
            sha256=hash_of_arrays(answer),
            study_hash=site.pinned,
            changes=changed_rules(message),
            request=request.model_dump(),
        )
        note_sent(site.records / RECEIPT_FILE, site.name, sent)


def changed_rules(message: Message) -> Rules:
    changes: Rules = json.loads(str(message.content.config_records[TERMS]["changes"]))
    return changes


def refusal(message: Message, fault: Fault, reason: str = "") -> Message:
    return Message(Error(int(fault), reason), reply_to=message)


def time_allowed(message: Message) -> float:
    return cast(float, message.content.config_records[TERMS]["deadline"])


def simulated_site(context: Context) -> Site:
    job = Job.read(Path(str(context.run_config[JOB_KEY])))
    name = job.members[int(context.node_config["partition-id"])]
    study, records = job.study, job.out / "members" / file_stems(job.members)[name]
    threads = study.settings.simulation.threads
    return Site(name, study, study.digest, job.sites[name], threads, records=records)


app = client_app(simulated_site)
