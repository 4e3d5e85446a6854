"""Reading study.toml with `--set` overrides, and writing it with comments."""

import json
import re
import textwrap
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Final, Literal, get_args, get_origin

import tomlkit
from pydantic import ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import Array, Table

from fedtally.common.errors import InputError, NewerFormatError, suggest
from fedtally.common.study.owners import OWNERS, OwnerPairs, as_table
from fedtally.common.study.settings import Settings, with_dotted_keys
from fedtally.common.util.formats import Format
from fedtally.common.util.models import Section

Overrides = dict[str, Any]

_FORMAT: Final = Format(Settings, "`fedtally init` makes a study.")
# As in TOML, an owner's name may be in quotes, and may then hold an equals sign.
_QUOTED_OWNER: Final = re.compile(rf"""\s*{OWNERS}\.("(?:[^"\\]|\\.)*"|'[^']*')\s*=(.*)""", re.S)


def setting_fields(section: type[Section] = Settings, prefix: str = "") -> dict[str, FieldInfo]:
    """Return every setting's definition, under its dotted key."""
    fields: dict[str, FieldInfo] = {}
    for field in section.model_fields.values():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            fields |= setting_fields(field.annotation, f"{field.alias}.")
        else:
            fields[f"{prefix}{field.alias}"] = field
    return fields


def parse_overrides(assignments: Iterable[str], flag: str = "--set") -> Overrides:
    """Turn `KEY=VALUE` words, each with a TOML value or a bare word, into settings by key."""
    overrides = {}
    for assignment in assignments:
        key, equals, text = map(str.strip, assignment.partition("="))
        if quoted := _QUOTED_OWNER.fullmatch(assignment):
            key, text = f"{OWNERS}.{_value_of(quoted[1])}", quoted[2].strip()
        if not equals:
            raise InputError(f"{flag} {assignment}: write KEY=VALUE, as in training.rounds=5.")
        if key not in setting_fields() and not key.startswith(f"{OWNERS}."):
            raise InputError(f"{flag} {key}: no such setting.{suggest(key, setting_fields())}")
        overrides[key] = _value_of(text)
    return overrides


def _value_of(text: str) -> Any:
    try:
        return tomlkit.value(text).unwrap()
    except TOMLKitError:
        return text


def read_settings(path: Path, overrides: Mapping[str, Any]) -> Settings:
    """Read a study.toml, with these settings in place of its own."""
    try:
        table = tomlkit.parse(path.read_text(encoding="utf-8-sig")).unwrap()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. `fedtally init` makes a study.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: this is not UTF-8 text. Save it as UTF-8.") from error
    except TOMLKitError as error:
        raise InputError(f"{path}: this is not valid TOML: {error}") from error
    table = with_dotted_keys(_FORMAT.migrate(table, path), overrides)
    return validate_settings(table, str(path), dict.fromkeys(overrides, "--set"))


def validate_settings(
    table: Mapping[str, Any], source: str, sources: Mapping[str, str]
) -> Settings:
    """Check a table of settings. A fault is blamed on `sources[key]`, or else on `source`."""
    # A fault in one owner's key is a fault of the whole table.
    sources = {OWNERS if key.startswith(f"{OWNERS}.") else key: at for key, at in sources.items()}
    try:
        # Strict JSON mode takes lists for tuples and 1 for 1.0, and refuses "3" or true for 3.
        text = json.dumps(table, default=str)
        return Settings.model_validate_json(text, strict=True, by_name=False)
    except NewerFormatError as error:
        raise NewerFormatError(f"{source}: {error}") from error
    except ValidationError as error:
        lines = []
        for fault in error.errors():
            key = ".".join(part for part in fault["loc"] if isinstance(part, str))
            lines.append(f"{sources.get(key, source)}: {_explain(key, fault)}")
        raise InputError("\n".join(lines)) from error


def _explain(key: str, fault: ErrorDetails) -> str:
    if fault["type"] == "extra_forbidden":
        sections = [str(field.alias) for field in Settings.model_fields.values()]
        hint = suggest(key, [*setting_fields(), *sections])
        return f"{key} is not a setting.{hint or ' If a newer fedtally wrote it, upgrade.'}"
    if fault["type"] == "missing":
        return f"{key} is missing. `fedtally init` writes it."
    reason = fault["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if not key:  # several settings disagree
        return f"{reason}."
    if fault["type"] == "value_error" and isinstance(fault["input"], dict):
        return f"{key}: {reason}."
    value = textwrap.shorten(json.dumps(fault["input"], ensure_ascii=False), 60, placeholder="...")
    return f"{key} can't be {value}: {reason}."


def render_settings(settings: Settings) -> str:
    """Return the text of a study.toml in which a comment explains each setting."""
    document = tomlkit.document()
    _add_section(document, settings)
    return tomlkit.dumps(document)


def _add_section(table: tomlkit.TOMLDocument | Table, section: Section) -> None:
    for name, field in type(section).model_fields.items():
        key = str(field.alias)
        value = getattr(section, name)
        if isinstance(value, Section):
            inner = tomlkit.table()
            inner.comment(str(value.__doc__))
            _add_section(inner, value)
            table.add(key, inner)
            continue
        if key == OWNERS:
            table.add(tomlkit.nl())
        for line in textwrap.wrap(str(field.description), 98):
            table.add(tomlkit.comment(line))
        if key == OWNERS:
            _add_owners(table, value)
            continue
        for kind in (field.annotation, *get_args(field.annotation)):
            if get_origin(kind) is Literal and not isinstance(field.default, int):
                table.add(tomlkit.comment(f"One of: {', '.join(get_args(kind))}."))
        if value is None:
            table.add(tomlkit.comment(f"{key} ="))
        elif isinstance(value, tuple) and value and isinstance(value[0], Section):
            table.add(key, _a_line_each(value))
        else:
            table.add(key, list(value) if isinstance(value, tuple) else value)


def _add_owners(document: tomlkit.TOMLDocument | Table, owners: OwnerPairs | None) -> None:
    if table := as_table(owners):
        document.add(OWNERS, tomlkit.item(table))
    else:
        document.add(tomlkit.comment(f"[{OWNERS}]"))
        document.add(tomlkit.comment('"A chain" = ["one member", "another"]'))


def _a_line_each(sections: Iterable[Section]) -> Array:
    lines = tomlkit.array().multiline(True)
    for section in sections:
        line = tomlkit.inline_table()
        lines.append(line)
        line.update(section.model_dump(mode="json", exclude_defaults=True))
    return lines
