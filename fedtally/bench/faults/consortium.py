"""A federation whose members' data and answers can be changed, and round one on it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
from flwr.app import Context, Message

from fedtally.client.app import client_app
from fedtally.client.mods import Handler
from fedtally.client.site import Site
from fedtally.common.data.examples import Examples, InMemoryData
from fedtally.common.data.loading import DataCheck
from fedtally.common.data.record_comparison import compare_sites
from fedtally.common.protocol.messages import from_record, to_record
from fedtally.common.study.job import Job
from fedtally.common.study.study import Study
from fedtally.common.util.arrays import Arrays
from fedtally.deploy.simulation.inline import inline_grid
from fedtally.server.app import connect
from fedtally.server.evidence.strategy import collect_evidence
from fedtally.server.federation.federation import Federation
from fedtally.server.results.schema import Report
from fedtally.server.run.build_report import build_report
from fedtally.server.run.reporting import load_evidence
from fedtally.server.run.study_checks import check_study
from fedtally.server.valuation.registry import method_of
from fedtally.server.valuation.valuations import Valuations

Forgery = Callable[[Message, Arrays], Arrays]
"""From a request and the arrays of its true answer to the arrays that are sent."""


@dataclass(frozen=True)
class Participant:
    """What one member holds, and what it does to its answers."""

    examples: Examples
    holdout: Examples | None = None
    forge: Forgery | None = None

    def data_check(self) -> DataCheck:
        """Return what reading its data would give."""
        parts = [part for part in (self.examples, self.holdout) if part is not None]
        digest = "".join(part.digest() for part in parts)
        return DataCheck([], [], self.examples, digest, self.holdout)

    def with_targets(self, change: Callable[[np.ndarray], np.ndarray]) -> Self:
        """Return it with other targets, in its holdout too."""

        def changed(examples: Examples) -> Examples:
            return replace(examples, labels=change(examples.labels))

        holdout = None if self.holdout is None else changed(self.holdout)
        return replace(self, examples=changed(self.examples), holdout=holdout)


@dataclass(frozen=True)
class _ReadSite(Site):
    """A site whose data has been read already."""

    read: DataCheck = field(kw_only=True)

    def _read(self) -> DataCheck:
        return self.read


@dataclass(frozen=True)
class Consortium:
    """A study with its data in memory."""

    study: Study
    members: Mapping[str, Participant]
    validation: Examples | None
    test: Examples | None

    @classmethod
    def read(cls, study: Study, sites: Mapping[str, Path]) -> Self:
        """Read the coordinator's data and every site's."""
        check_study(study)
        checks = {name: study.check(path) for name, path in sites.items()}
        members = {name: Participant(c.passed(), c.holdout) for name, c in checks.items()}
        validation = study.validation_set() if study.has_validation else None
        return cls(study, members, validation, study.test_set())

    def round_one(self, out: Path) -> Report:
        """Return round one's report as a deployment would make it, which compares no records.

        A teacher that `out` already has is used, if its member's data is still the same.
        """
        names = tuple(sorted(self.members))
        sites = [self._site(name) for name in names]

        def site_of(context: Context) -> Site:
            return sites[int(context.node_config["partition-id"])]

        def forging(message: Message, context: Context, handler: Handler) -> Message:
            reply = handler(message, context)
            forge = self.members[site_of(context).name].forge
            if forge and reply.has_content() and "arrays" in reply.content:
                answer = from_record(reply.content.array_records["arrays"])
                reply.content["arrays"] = to_record(forge(message, answer))
            return reply

        data = {site.name: site.data for site in sites}
        job = Job(
            study=self.study, members=names, out=out, report_only=True, sites=data, turns=len(names)
        )
        coordinator = connect(
            Federation(inline_grid(job, client_app(site_of, [forging])), job), job
        )
        collect_evidence(coordinator, method_of(self.study.settings).evidence)
        evidence = load_evidence(coordinator)
        return build_report(evidence, Valuations.of(evidence), {})

    def findings_on_records(self) -> dict[str, set[str]]:
        """Return the kinds of finding that each member gets where the records can be compared."""
        checks = {name: member.data_check() for name, member in self.members.items()}
        kinds: dict[str, set[str]] = {name: set() for name in checks}
        for overlap in compare_sites(checks, self.validation, self.test).overlaps:
            kinds[overlap.member].add("duplicate" if overlap.shared_with == "member" else "overlap")
        return kinds

    def _site(self, name: str) -> Site:
        read = self.members[name].data_check()
        data = InMemoryData(name, None)
        return _ReadSite(
            name, self.study, self.study.digest, data, threads=1, seeds_noise=True, read=read
        )
