"""Running a study from a program or a notebook."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from fedtally.api.data import AnyData, Location
from fedtally.api.in_memory import UserModel, as_data, in_memory_study, with_python_numbers
from fedtally.api.report import Report
from fedtally.common.data.examples import ColumnKind
from fedtally.common.errors import InputError
from fedtally.common.study.class_choices import METRIC, POSITIVE
from fedtally.common.study.drafting import TEACHER_THINNING, new_study_settings
from fedtally.common.study.options import hints_of
from fedtally.common.study.study import Study
from fedtally.common.util.console import showing_progress
from fedtally.common.util.files import unused_path
from fedtally.common.util.names import member_names
from fedtally.deploy.simulation import runtimes
from fedtally.deploy.simulation.inline import simulate_inline
from fedtally.server.comparison import Comparison, compare_runs
from fedtally.server.run.folder import RunFolder
from fedtally.server.run.setup import RunOptions


def simulate(
    sites: Mapping[str, AnyData],
    *,
    validation: AnyData | None = None,
    sample: AnyData | None = None,
    test: AnyData | None = None,
    model: str | UserModel | None = None,
    task: str | None = None,
    label_column: str | int | Sequence[str | int] | None = None,
    time_column: str | int | None = None,
    text_column: str | int | None = None,
    columns: Mapping[str, ColumnKind] | None = None,
    missing: Sequence[str | float] | None = None,
    classes: Sequence[str] | None = None,
    study: Location | None = None,
    settings: Mapping[str, Any] | None = None,
    out: Location | None = None,
    report_only: bool = False,
    resume: bool = False,
    from_run: Location | None = None,
    ray_address: str | None = None,
) -> Report:
    """Score the members in one round, train by the report, and return it.

    Args:
        sites: Each member's data by its name: a path, a pair of arrays, a DataFrame or a Dataset.
        validation: The coordinator's data, from which the study is worked out as `init` would.
        sample: In place of `validation`, a few examples that give only the form of the data.
            Members then judge each other's models on their holdouts.
        test: Data for the training curve.
        model: A preset's name, an `nn.Module` to start from, or a function that returns one.
        task: `"classification"`, which is the default, `"regression"`, `"multi-label"`,
            `"survival"` or `"segmentation"`.
        label_column: The column with a table's classes, quantities or events. For multi-label, a
            list with each label's.
        time_column: For survival, the column with the times.
        text_column: A column of free text, as the model's only input.
        columns: `"number"`, `"category"` or `"ignore"` for a column, in place of our own choice.
        missing: Codes that mean a missing value, such as `[-999, "cholesterol=0"]`.
        classes: The classes, if the validation set has no labels.
        study: A folder that `fedtally init` wrote, in place of all the above but `sites`.
        settings: Settings by dotted key, such as `{"training.rounds": 5}`.
        out: The run folder. By default `fedtally-run`, or the next free `fedtally-run-N`.
        report_only: Stop after round one.
        resume: Continue the run in `out`.
        from_run: An earlier run's folder. The work of members that haven't changed is reused.
        ray_address: HOST:PORT of a Ray cluster to run the members on, in place of this process.
            It needs `study`, and a path for each site.

    Raises:
        InputError: The data, the model or a setting is wrong. Nothing was trained.
        RunError: The run could not finish.
    """
    if not isinstance(sites, Mapping) or not sites:
        raise InputError("sites: give a dict from each member's name to its data.")
    if resume and out is None:
        raise InputError("resume: name the run to continue with out=.")
    names = member_names(list(map(str, sites)), "sites")
    data = {name: as_data(name, site) for name, site in zip(names, sites.values(), strict=True)}
    folder = unused_path(Path("fedtally-run")) if out is None else Path(out)
    named_columns = (label_column, time_column, text_column, columns, missing)
    described = (validation, sample, test, model, task, classes, *named_columns)
    paths = {name: site for name, site in sorted(data.items()) if isinstance(site, Path)}
    if ray_address is not None and (study is None or len(paths) < len(data)):
        raise InputError(
            "ray_address: a cluster's nodes read files. Give study=, and a path for each site."
        )

    with showing_progress():
        agreed: Path | Study
        if study is not None and all(part is None for part in described):
            agreed = Path(study)
            overrides = with_python_numbers(settings or {})
        elif study is None and (validation is None) != (sample is None):
            chosen = with_python_numbers(settings or {})
            chosen = (_earlier_settings(folder) if resume else new_study_settings(chosen)) | chosen
            hints = hints_of(
                task=task,
                label_columns=_column_names(label_column),
                time_column="" if time_column is None else str(time_column),
                text_column="" if text_column is None else str(text_column),
                kinds={str(name): kind for name, kind in (columns or {}).items()},
                settings=chosen,
                missing=() if missing is None else missing,
            )
            agreed = in_memory_study(
                validation if sample is None else sample,
                test,
                model,
                chosen,
                hints,
                classes,
                chooses_for_classes=True,
                is_sample=sample is not None,
            )
            overrides = {}
        else:
            raise InputError(
                "Give either validation=, or study=, which has its own data and model. For a study "
                "with no validation set, give sample= in place of validation=."
            )
        source = None if from_run is None else Path(from_run)
        options = RunOptions(folder, overrides, report_only, resume, source)
        if ray_address is not None and isinstance(agreed, Path):
            runtimes.simulate(agreed, paths, "flower", options, ray_address)
        else:
            simulate_inline(agreed, {name: data[name] for name in sorted(data)}, options)
    return read_report(folder)


def read_report(run: Location) -> Report:
    """Read the report in a run folder."""
    folder = RunFolder(Path(run))
    folder.require_report()
    return Report.read(folder)


def compare(first: Location, second: Location) -> Comparison:
    """Return whose share moved from one run's folder to another's, and why."""
    return compare_runs(RunFolder(Path(first)), RunFolder(Path(second)))


def _column_names(given: object) -> list[str]:
    """Return the names in one column's name, in several, or in None."""
    if given is None:
        return []
    is_several = isinstance(given, Iterable) and not isinstance(given, str)
    return [str(name) for name in (cast(Iterable[object], given) if is_several else [given])]


def _earlier_settings(folder: Path) -> dict[str, Any]:
    """Return what the study of a run got when it was new."""
    earlier = RunFolder(folder).manifest().settings.by_key()
    drafted = {key: earlier[key] for key in new_study_settings() if key in earlier}
    drafted[TEACHER_THINNING] = earlier.get(TEACHER_THINNING, 1)
    # Another release may scale the same table in another way.
    drafted["data.columns"] = earlier["data.columns"]
    return drafted | {key: earlier.get(key) for key in (METRIC, POSITIVE, "data.limits")}
