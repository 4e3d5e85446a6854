"""The commands that work on a finished round one: `settle` and `verify`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedtally.cli.terminal import command, numbers_table
from fedtally.common.errors import InputError, RunError
from fedtally.common.util.console import show, showing_progress, stderr, stdout

if TYPE_CHECKING:
    from fedtally.common.util.signing import SigningKey
    from fedtally.server.results.schema import Report
    from fedtally.server.results.settlement import Settlement
    from fedtally.server.results.usage import Usage
    from fedtally.server.run.folder import RunFolder
    from fedtally.server.verify.trust import RunKeys

app = typer.Typer()

_FAULTS_SHOWN = 20


@app.command()
def settle(
    run: Annotated[Path, typer.Argument(help="The run folder.")],
    pool: Annotated[str, typer.Option(metavar="AMOUNT", help="What is paid out to members.")],
    cost: Annotated[
        str, typer.Option(metavar="AMOUNT", help="What members pay between them.")
    ] = "0",
    deployment: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The deployment that signed the run, if it has moved."),
    ] = None,
) -> None:
    """Divide a pool and a cost by the study's rules, and add the amounts to the statements."""
    with command():
        from fedtally.server.results import settlement
        from fedtally.server.results.amounts import parse_amount
        from fedtally.server.run.folder import RunFolder
        from fedtally.server.verify.files import changed_files

        folder = RunFolder(run)
        folder.require_report()
        with folder.locked():
            _fail_on(changed_files(folder, only=("report.json", "evidence/")), run)
            key = _key_to_settle_with(folder, deployment)
            report = folder.report()
            decimals = report.settings.settlement.decimals
            amounts = parse_amount(pool, decimals, "--pool"), parse_amount(cost, decimals, "--cost")
            settled = settlement.settle(report, *amounts, report.plan)
            if (run / "settlement.csv").exists():
                show("This replaces the run's earlier settlement.", stderr, "yellow")
            folder.publish(report, settled, key)
        _show_settlement(report, settled)
        show(f"Settlement: {run / 'settlement.csv'}\nStatements: {run / 'statements'}")


@app.command()
def verify(
    run: Annotated[Path, typer.Argument(help="The run folder, or one member's statement.")],
    receipts: Annotated[
        list[Path] | None,
        typer.Option("--receipt", metavar="FILE", help="A member's receipt.json. May be repeated."),
    ] = None,
    study: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Also run the evidence's models on this study's validation set."
        ),
    ] = None,
    key_sources: Annotated[
        list[Path] | None,
        typer.Option(
            "--keys",
            metavar="PATH",
            help="Trust only the keys in this kit, deployment or registry.json. May be repeated.",
        ),
    ] = None,
    member_keys: Annotated[
        list[str] | None,
        typer.Option(
            "--key",
            metavar="NAME=FILE",
            help="Trust only this public key for a member. May be repeated.",
        ),
    ] = None,
) -> None:
    """Recompute a run's results from its evidence, and check its files and signatures."""
    with command():
        from fedtally.cli.signers import describe_signers, member_pins, pin_in
        from fedtally.common.protocol.receipts import RECEIPT_FORMAT
        from fedtally.server.run.folder import RunFolder
        from fedtally.server.verify.receipts import receipt_mismatches
        from fedtally.server.verify.trust import RunKeys

        by_path = {path: RECEIPT_FORMAT.read(path) for path in receipts or []}
        pins = [pin_in(path) for path in key_sources or []]
        if run.is_file():
            signers = _signer_of_statement(run)
            if study or member_keys or not (by_path or pins or signers.coordinator):
                raise InputError(
                    f"{run}: name the run's folder, or check a statement with --receipt or --keys."
                )
            usages = _usage_in(run)
        else:
            usages = _verify_run(run, study)
            signers = RunKeys.of(RunFolder(run).whole_run())
            pins += member_pins(member_keys or [], usages)
        with_receipts = [receipt.member for receipt in by_path.values()]
        _fail_on([each for pin in pins for each in pin.contradictions(signers, with_receipts)], run)
        for line in describe_signers(signers, pins):
            show(line)
        for path, receipt in by_path.items():
            if receipt.member not in usages:
                raise InputError(f"{path}: this is {receipt.member}'s, who is not in {run}.")
            mismatches = receipt_mismatches(usages[receipt.member], receipt, usages.values())
            _fail_on([f"{path}: {mismatch}." for mismatch in mismatches], run)
            subject = "The statement says that the run" if run.is_file() else "The run"
            show(
                f"{subject} used exactly what {receipt.member} sent, under the rules that it saw."
                if usages[receipt.member].used
                else f"{receipt.member} was not scored, and by its receipt did not finish."
            )
        if run.is_file() and signers.coordinator:
            show(
                f"This statement for {next(iter(usages))!r} is as it was signed. Whether its "
                "share and money follow from the evidence can be checked only in the run's folder."
            )
        elif run.is_file():
            show("Its share and money were not checked. That takes the run's folder.")


def _key_to_settle_with(folder: "RunFolder", deployment: Path | None) -> "SigningKey | None":
    """Return the coordinator's key if it signed the run, whose signatures must still hold."""
    from fedtally.deploy.bundle.deployment import Deployment
    from fedtally.deploy.bundle.signing_key import key_to_sign_again
    from fedtally.server.run.seal import read_seal
    from fedtally.server.verify.signatures import check_before_signing

    _fail_on(list(check_before_signing(folder)), folder.path)
    seal = read_seal(folder.path)
    if seal is None:
        return None
    coordinator = Deployment(deployment).coordinator if deployment else None
    return key_to_sign_again(folder.path, seal.signature.key, coordinator)


def _signer_of_statement(statement: Path) -> "RunKeys":
    from fedtally.server.run.signed_pages import signer_of
    from fedtally.server.verify.trust import RunKeys

    try:
        key = signer_of(statement.read_bytes())
    except ValueError as error:
        raise RunError(
            f"{statement} does not verify: it was changed after it was signed. If a browser saved "
            "it, use the file as it was sent."
        ) from error
    return RunKeys((key,) if key else ())


def _verify_run(run: Path, study: Path | None) -> dict[str, "Usage"]:
    from fedtally.common.data.spec import names_a_function
    from fedtally.server.results.settlement import STALE
    from fedtally.server.results.usage import Usage
    from fedtally.server.run.folder import RunFolder
    from fedtally.server.verify.run import verify_run

    folder = RunFolder(run)
    if not folder.page.exists():  # otherwise a missing report.json was taken away
        folder.require_report()
    verification = verify_run(folder.whole_run())
    _fail_on(verification.faults, run)
    report = folder.report()
    settlement = folder.settlement()
    results = "shares, groups and settlement" if settlement else "shares and groups"
    show(f"No file was changed, and the {results} follow from the evidence.")
    if earlier := folder.earlier():
        show(f"So do those of the reports that this one replaced, in {earlier[0].path.parent}.")
    elif folder.whole_run() != folder:
        show(f"Later evidence has replaced this report with {folder.whole_run().page}.")
    if names_a_function(report.metric) and not study:
        show(
            f"The scores by the study's own metric, {report.metric}, were taken as the evidence "
            "records them. Give --study to compute them again."
        )
    if writer := verification.unchecked_text_by:
        show(
            f"The pages are worded by {writer}, which is not this one. Their figures were "
            "checked, but their visible text wasn't checked."
        )
    show(f"Study hash:    {report.study_hash}\nEvidence hash: {report.evidence_hash}")
    if settlement:
        show(f"Pool:          {settlement.pool:,f}\nCost:          {settlement.cost:,f}")
    for change in report.changes:
        show(f"Changed rule:  {change}")
    for change in report.training.changes if report.training else ():
        show(f"Changed later: {change}")
    if settlement and settlement.is_stale_under(report.plan):
        show(f"{STALE} Settle again.", stderr, "yellow")
    if study:
        from fedtally.common.study.study import Study
        from fedtally.server.verify.models import verify_models

        with showing_progress():
            _fail_on(list(verify_models(folder.whole_run(), Study.load(study))), run)
        if report.validation_examples:
            show(f"The evidence is what its models make of the validation set of {study}.")
        else:
            show(f"The run is of {study}. Only members can vouch for their judgements.")
    return {member.name: Usage.of(member, report) for member in report.members}


def _usage_in(statement: Path) -> dict[str, "Usage"]:
    from fedtally.server.verify.receipts import usage_in_statement

    try:
        usage = usage_in_statement(statement.read_text("utf-8"))
    except ValueError as error:
        raise InputError(f"{statement}: this is not a statement as fedtally wrote it.") from error
    except RunError as error:
        raise RunError(f"{statement} does not verify: {error}.") from error
    for sent in usage.used[:1]:  # these are held against the receipt, and the printed ones are not
        show(f"Study hash:    {sent.study_hash}")
        for key, used in sent.changes.items():
            show(f"Changed rule:  {key} = {json.dumps(used, ensure_ascii=False)}")
    return {usage.member: usage}


def _fail_on(faults: list[str], run: Path) -> None:
    if faults:
        lines = [f"{run} does not verify.", *faults[:_FAULTS_SHOWN]]
        if hidden := faults[_FAULTS_SHOWN:]:
            lines.append(f"And {len(hidden)} more.")
        raise RunError("\n  ".join(lines))


def _show_settlement(report: "Report", settled: "Settlement") -> None:
    from fedtally.common.util.wording import money, payers, percent
    from fedtally.server.report.caveats import before_paying, warnings
    from fedtally.server.report.grave_warnings import grave_warnings
    from fedtally.server.report.retraining import share_basis

    table = numbers_table("Member", "Share", "Payout", "Cost", "Net")
    for member in (*report.ranked, *report.unscored):
        account = settled.of(member.name)
        share = percent(member.share) if member.status == "scored" else member.status
        table.add_row(member.name, share, *map(money, (account.payout, account.cost, account.net)))
    table.add_section()
    table.add_row("All", "", *map(money, (settled.pool, settled.cost, settled.pool - settled.cost)))
    stdout.print(table)
    if report.owners:
        table = numbers_table("Owner", "Share", "Payout", "Cost", "Net")
        for owner in report.owners:
            total = settled.total_of(owner)
            amounts = map(money, (total.payout, total.cost, total.net))
            table.add_row(owner.name, percent(owner.share), *amounts)
        stdout.print(table)
    show(share_basis(report))
    if settled.cost:
        show(f"The cost is borne by {payers(settled.plan)}.")
    _show_joining(report, settled)
    cautions = [*warnings(report), *before_paying(report)]
    if not report.ranked[0].share:
        cautions.append("Nobody has a share, so the pool is divided evenly.")
    for caution in cautions:
        show(caution, stderr, "yellow")
    for warning in grave_warnings(report):  # last, where it stays on the screen
        show(f"Warning: {warning}", stderr, "red")


def _show_joining(report: "Report", settled: "Settlement") -> None:
    from fedtally.server.report.joining import how_joining_is_priced, joining_table

    columns, rows = joining_table(report, settled)
    if rows:
        table = numbers_table("Member", *columns)
        for name, cells in rows.items():
            table.add_row(name, *cells)
        stdout.print(table)
        show(how_joining_is_priced(report.settings.settlement))
