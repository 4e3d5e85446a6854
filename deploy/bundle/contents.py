"""The files of a bundle and of a kit that follow from the study: its copy, and the templates."""

import shutil
from pathlib import Path

import tomlkit
from jinja2 import Environment, PackageLoader, StrictUndefined

from fedtally.common.data.file_names import bare_name
from fedtally.common.protocol.agreement import fixes_recipe
from fedtally.common.study.file import render_settings
from fedtally.common.study.study import SETTINGS_FILE, Study
from fedtally.common.study.task_file import TASK_FILE
from fedtally.common.util.files import write_atomically
from fedtally.common.util.signing import key_fingerprint
from fedtally.deploy.bundle.records import Registry

# Not escaped, so no template but a README may use a member's name.
_templates = Environment(
    loader=PackageLoader("fedtally.deploy.bundle"),
    undefined=StrictUndefined,
    keep_trailing_newline=True,
    trim_blocks=True,
)
_templates.filters["key_fingerprint"] = key_fingerprint


def write_bundles_study(study: Study, folder: Path) -> None:
    """Write a study into a folder, with copies of any validation and test sets."""
    data = study.settings.data
    copies = {}
    for role, path in (("validation", data.validation), ("test", data.test)):
        if path:
            copies[role] = _copy_data(study.folder / path, folder, role)
    write_study(study, folder, **copies)


def write_kits_files(
    kit: Path, study: Study, registry: Registry, name: str, project: str, own_key: bool
) -> None:
    """Write the study, the scripts and the README into a kit that has its source/."""
    _write_kits_study(study, kit / "study")
    render_kit(kit, study, registry, name, project, own_key)


def render_kit(
    kit: Path, study: Study, registry: Registry, name: str, project: str, own_key: bool
) -> None:
    """Write the scripts and the README into a kit that has its source/."""
    render(
        "kit",
        kit,
        registry=registry,
        name=name,
        project=project,
        own_key=own_key,
        packages=study.settings.model.packages,
        has_holdout=study.settings.data.holdout is not None,
        models_travel=study.settings.privacy.models_travel,
        privacy=study.settings.privacy,
        fixes_recipe=fixes_recipe(study.settings),
        takes_proposals=(kit / "source/fedtally/deploy/bundle/accepting.py").exists(),
        has_small_image=(kit / "source/deploy/gpu_packages.txt").exists(),
    )


def _copy_data(source: Path, folder: Path, role: str) -> str:
    folder.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        return shutil.copytree(source, folder / role, copy_function=shutil.copyfile).name
    suffixes = source.name.removeprefix(bare_name(source))
    return shutil.copyfile(source, folder / f"{role}{suffixes}").name


def write_study(study: Study, folder: Path, **paths: str) -> None:
    """Write a study into a folder, with these `paths` for the coordinator's data."""
    settings = study.settings.model_copy(
        update={"data": study.settings.data.model_copy(update=paths)}
    )
    write_atomically(folder / SETTINGS_FILE, render_settings(settings))
    _write_code(study, folder)


def _write_kits_study(study: Study, folder: Path) -> None:
    """Copy the bundle's study into a kit, without the paths of the coordinator's data."""
    # Not rendered anew: the kit runs the bundle's fedtally, which may not know today's settings.
    document = tomlkit.parse((study.folder / SETTINGS_FILE).read_text(encoding="utf-8-sig"))
    document["data"].update(validation="", test="")
    write_atomically(folder / SETTINGS_FILE, tomlkit.dumps(document))
    _write_code(study, folder)


def _write_code(study: Study, folder: Path) -> None:
    write_atomically(folder / TASK_FILE, study.task_source)
    for name in study.files:
        write_atomically(folder / name, (study.folder / name).read_bytes())


def render(role: str, folder: Path, only: str = "", **values: object) -> None:
    """Write each template `ROLE.NAME.jinja`, or `only` one, as the file NAME, if not empty."""
    for template in _templates.list_templates(["jinja"]):
        owner, _, name = template.removesuffix(".jinja").partition(".")
        if owner in (role, "both") and only in ("", name):
            text = _templates.get_template(template).render(role=role, **values)
            if text:
                write_atomically(folder / name, text, mode_of(name))


def mode_of(name: str) -> int:
    """Return the permissions of a bundle's or a kit's file, before the umask."""
    return 0o777 if name.endswith(".sh") and "/" not in name else 0o666
