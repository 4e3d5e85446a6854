"""The ClientApp. Only the handlers that need torch import it, since each process pays for that."""

import json
import logging
from collections.abc import Callable
from importlib import import_module
from typing import cast

from flwr.app import Context, Error, Message
from flwr.clientapp import ClientApp
from flwr.clientapp.typing import ClientAppCallable

from fedtally.client.deadline import DeadlinePassed, deadline
from fedtally.client.site import Site
from fedtally.common.errors import InputError
from fedtally.common.model.file import model_file
from fedtally.common.protocol.failures import Fault
from fedtally.common.protocol.messages import TERMS, arrays_of, body_of, pack, to_record
from fedtally.common.protocol.receipts import (
    RECEIPT_FILE,
    AnswerKind,
    Sent,
    hash_of_arrays,
    record_sent,
)
from fedtally.common.protocol.requests import (
    PROTOCOL_VERSION,
    Embed,
    Name,
    ProfileQuery,
    Request,
    Train,
)
from fedtally.common.study.job import Job
from fedtally.common.study.rules import Rules
from fedtally.common.util.arrays import Arrays
from fedtally.common.util.files import write_atomically

log = logging.getLogger(__name__)


def client_app(site_of: Callable[[Context], Site]) -> ClientApp:
    add_handlers(app := ClientApp(), lambda _, context: site_of(context), train_by_the_recipe)
    return app


def train_by_the_recipe(site: Site, message: Message, _context: Context) -> Arrays:
    from fedtally.client import training

    return training.train(site, arrays_of(message.content), body_of(message.content, Train))


def add_handlers(
    app: ClientApp,
    site_of: Callable[[Message, Context], Site],
    trained: Callable[[Site, Message, Context], Arrays],
) -> None:
    def guard(message: Message, context: Context, handle: ClientAppCallable) -> Message:
        """Refuse another study, and keep errors' text, with its paths and data, at the site."""
        terms = message.content.config_records[TERMS]
        if terms["protocol"] != PROTOCOL_VERSION:
            return refusal(message, Fault.OTHER_PROTOCOL)
        site = site_of(message, context)
        if not terms["study"] == site.study.digest == site.pinned_hash:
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

    @app.query("fedtally_name")
    def send_name(message: Message, context: Context) -> Message:
        return Message(pack(Name(name=site_of(message, context).name)), reply_to=message)

    @app.query("fedtally_hello", mods=[guard])
    def hello(message: Message, context: Context) -> Message:
        site = site_of(message, context)
        if changes := changed_rules(message):
            log.info("This run changes the study's rules: %s", json.dumps(changes))
        with deadline(time_allowed(message)):
            counts = site.profile().arrays()
        keep_receipt(site, message, ProfileQuery(), "counts", counts)
        return Message(pack(arrays=to_record(counts)), reply_to=message)

    @app.train("fedtally", mods=[guard])
    def train(message: Message, context: Context) -> Message:
        import_module("fedtally.client.training")  # or the deadline could cut the import short
        site, recipe = site_of(message, context), body_of(message.content, Train)
        with deadline(time_allowed(message)):
            weights = trained(site, message, context)
        if recipe.round == 0:
            keep_receipt(site, message, recipe, "teacher", weights)
        return Message(pack(arrays=to_record(weights)), reply_to=message)

    @app.evaluate("fedtally", mods=[guard])
    def embed(message: Message, context: Context) -> Message:
        from fedtally.client import prototypes

        site, request = site_of(message, context), body_of(message.content, Embed)
        with deadline(time_allowed(message)):
            answer = prototypes.embed(site, arrays_of(message.content), request)
        if request.round == 0:
            keep_receipt(site, message, request, "prototypes", answer)
        return Message(pack(arrays=to_record(answer)), reply_to=message)

    @app.query("fedtally_model", mods=[guard])
    def keep_model(message: Message, context: Context) -> Message:
        if (site := site_of(message, context)).records:
            model = model_file(arrays_of(message.content), site.study.settings)
            write_atomically(site.records / "model.safetensors", model)
        return Message(pack(arrays=to_record({})), reply_to=message)


def keep_receipt(
    site: Site, message: Message, request: Request, kind: AnswerKind, answer: Arrays
) -> None:
    if site.records:
        sent = Sent(
            kind=kind,
            sha256=hash_of_arrays(answer),
            study_hash=site.pinned_hash,
            changes=changed_rules(message),
            request=request.model_dump(),
        )
        record_sent(site.records / RECEIPT_FILE, site.name, sent)


def changed_rules(message: Message) -> Rules:
    changes: Rules = json.loads(str(message.content.config_records[TERMS]["changes"]))
    return changes


def refusal(message: Message, fault: Fault, reason: str = "") -> Message:
    return Message(Error(int(fault), reason), reply_to=message)


def time_allowed(message: Message) -> float:
    return cast(float, message.content.config_records[TERMS]["deadline"])


def simulated_site(job: Job, context: Context) -> Site:
    name = job.members[int(context.node_config["partition-id"])]
    study, records = job.study, job.out / "members" / job.stems[name]
    threads = study.settings.simulation.threads
    return Site(name, study, study.digest, job.sites[name], threads, records=records)


app = client_app(lambda context: simulated_site(Job.of(context.run_config), context))
