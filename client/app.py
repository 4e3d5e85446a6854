"""The Flower ClientApp, which answers each of the coordinator's requests for one member."""

import json
import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Final

from flwr.app import Context, Error, Message
from flwr.clientapp import ClientApp

from fedtally.client.agreement import holding_to_study
from fedtally.client.deadline import DeadlinePassed
from fedtally.client.fingerprint import DataChangedError, fingerprinting
from fedtally.client.kept_sites import KeptSites
from fedtally.client.mods import Handler, Mod, SiteFinder, once_a_message, time_allowed
from fedtally.client.privacy.choosing import policy_for
from fedtally.client.privacy.exact_policy import OwnTrainer
from fedtally.client.privacy.policy import Answer
from fedtally.client.refusal import RefusalError
from fedtally.client.signature import signing
from fedtally.client.site import Site
from fedtally.client.stopping import watch_for_stop
from fedtally.common.errors import InputError
from fedtally.common.model.frozen import OtherFrozenWeightsError
from fedtally.common.protocol.failures import Fault
from fedtally.common.protocol.messages import (
    TERMS,
    BadAnswerError,
    add_spending,
    arrays_of,
    body_of,
    pack,
    to_record,
)
from fedtally.common.protocol.requests import (
    Deliver,
    Embed,
    Evaluate,
    Name,
    NameQuery,
    Personalise,
    ProfileQuery,
    Request,
    StatusQuery,
    Train,
    TrainMany,
)
from fedtally.common.protocol.versions import PROTOCOLS
from fedtally.common.study.job import Job
from fedtally.common.study.rules import Rules

log = logging.getLogger(__name__)

TrainerFinder = Callable[[Message, Context], OwnTrainer]
"""Returns the member's own training function for a message."""

ANSWERED: Final[tuple[tuple[type[Request], ...], ...]] = (
    (StatusQuery,),
    (ProfileQuery,),
    (Train, TrainMany),
    (Embed,),
    (Evaluate,),
    (Personalise,),
    (Deliver,),
)
"""The kinds of request that pass the release policy. Those in a row share a message type."""


def client_app(site_of: Callable[[Context], Site], mods: Sequence[Mod] = ()) -> ClientApp:
    """Return a ClientApp that answers for the site that `site_of` finds for its node.

    Any `mods` run around every request, whatever its terms.
    """
    new_app = ClientApp(mods=list(mods))
    add_handlers(new_app, lambda _message, context: site_of(context))
    return new_app


def add_handlers(
    app: ClientApp, site_of: SiteFinder, trainer_of: TrainerFinder | None = None
) -> None:
    """Give `app` a handler for each kind of request in common/protocol/requests.py."""
    site_of = once_a_message(site_of)

    # This request comes before any study, so it has no terms, and its answer reads no data.
    @app.query("fedtally_name")
    def send_name(message: Message, context: Context) -> Message:
        if not _understands(message, NameQuery):
            return refusal(message, Fault.OTHER_PROTOCOL)
        return Message(pack(Name(name=site_of(message, context).name)), reply_to=message)

    def answer(kinds: Sequence[type[Request]], message: Message, context: Context) -> Message:
        kind = next(kind for kind in kinds if _understands(message, kind))
        content = message.content
        request = body_of(content, kind) if "body" in content else kind()
        changes = _changed_rules(message)
        if changes and kind is ProfileQuery:
            log.info("This run changes the study's rules: %s", json.dumps(changes))
        own_trainer = trainer_of(message, context) if trainer_of else None
        policy = policy_for(site_of(message, context), changes, own_trainer)
        arrays = arrays_of(content) if "arrays" in content else {}
        return _reply(message, policy.answer(request, arrays, time_allowed(message)))

    registrars = {"query": app.query, "train": app.train, "evaluate": app.evaluate}
    for kinds in ANSWERED:
        category, _, action = kinds[0].message_type.partition(".")
        registrars[category](action, mods=_mods(site_of, *kinds))(partial(answer, kinds))


def refusal(message: Message, fault: Fault, reason: str = "") -> Message:
    """Return the reply that tells the coordinator why a request was not answered."""
    return Message(Error(int(fault), reason), reply_to=message)


def simulated_site(job: Job, context: Context) -> Site:
    """Return the site that a node stands for in a simulation."""
    name = job.members[int(context.node_config["partition-id"])]
    return Site(
        name,
        job.study,
        pinned_hash=job.study.digest,
        data=job.sites[name],
        threads=job.study.settings.simulation.threads,
        records=job.out / "members" / job.stems[name],
        seeds_noise=True,
    )


def _mods(site_of: SiteFinder, *kinds: type[Request]) -> list[Mod]:
    """Return the mods around a handler, outermost first. It answers requests of these kinds."""
    return [
        signing(site_of),
        _guard(site_of, kinds),
        fingerprinting(site_of),
        holding_to_study(site_of),
    ]


def _guard(site_of: SiteFinder, kinds: tuple[type[Request], ...]) -> Mod:
    """Return a mod that refuses another protocol or study, and turns errors into refusals."""

    def guard(message: Message, context: Context, handler: Handler) -> Message:
        terms = message.content.config_records[TERMS]
        is_understood = any(_understands(message, kind) for kind in kinds)
        if terms["protocol"] not in PROTOCOLS or not is_understood:
            return refusal(message, Fault.OTHER_PROTOCOL)
        site = site_of(message, context)
        if not terms["study"] == site.study.digest == site.pinned_hash:
            log.warning("%s refuses a study other than the one that it agreed to.", site.name)
            return refusal(message, Fault.OTHER_STUDY)
        is_stop = watch_for_stop()
        try:
            return handler(message, context)
        except DeadlinePassed:
            return refusal(message, Fault.LATE)
        except RefusalError as error:
            log.warning("%s refuses. %s", site.name, error)
            return refusal(message, error.fault, error.reason)
        except DataChangedError:
            log.warning("The data of %s changed while it answered.", site.name)
            return refusal(message, Fault.DATA_CHANGED)
        except OtherFrozenWeightsError as error:
            log.warning("%s refuses. %s", site.name, error)
            return refusal(message, Fault.OTHER_STUDY)
        except (Exception, SystemExit) as error:
            if is_stop(error):  # no fault of the member's, which may be asked again
                raise
            log.exception("%s could not answer", site.name)
            fault = Fault.BAD_DATA if isinstance(error, InputError) else Fault.RAISED
            # Only the error's type leaves the site. Its text may hold paths and data.
            return refusal(message, fault, type(error).__name__)

    return guard


def _understands(message: Message, kind: type[Request]) -> bool:
    """Tell whether this release knows every field and value in a request's body.

    A later coordinator sends a new field only where it changes the answer, so none can be ignored.
    """
    if "body" not in message.content:
        return True
    try:
        body_of(message.content, kind)
    except BadAnswerError:
        return False
    return True


def _reply(message: Message, answer: Answer) -> Message:
    content = pack(answer.limits, to_record(answer.arrays))
    if answer.spending:
        add_spending(content, answer.spending)
    return Message(content, reply_to=message)


def _changed_rules(message: Message) -> Rules:
    """Return the rules that the coordinator says it follows in place of the study's."""
    changes: Rules = json.loads(str(message.content.config_records[TERMS]["changes"]))
    return changes


def _site_on_engine(context: Context) -> Site:
    job = Job.of(context.run_config)
    return _kept_sites.get(context.node_id, lambda: simulated_site(job, context))


_kept_sites: Final = KeptSites()
app = client_app(_site_on_engine)
"""The ClientApp that Flower's simulation engine loads."""
