"""What a benchmark has already worked out, under a hash of all that it depends on."""

import hashlib
import json
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final

from fedtally.common.errors import InputError
from fedtally.common.util.formats import require_known_version

_FORMAT: Final = 1


def key_of(*parts: object) -> str:
    """Return the key under which a result that depends on these parts is cached."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class ResultCache:
    """A benchmark's results so far, in SQLite, so that workers share it and a kill loses little."""

    folder: Path

    def get(self, *keys: str) -> list[Any]:
        """Return the result under each key, with None for one that is not there yet."""
        with self._opened() as database:
            query = "SELECT value FROM results WHERE key = ?"
            rows = [database.execute(query, [key]).fetchone() for key in keys]
        return [json.loads(row[0]) if row else None for row in rows]

    def put(self, values: Mapping[str, object]) -> None:
        """Store these results by their keys."""
        rows = [(key, json.dumps(value)) for key, value in values.items()]
        with self._opened() as database:
            database.executemany("REPLACE INTO results VALUES (?, ?)", rows)

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        self.folder.mkdir(parents=True, exist_ok=True)
        path = self.folder / "ledger.sqlite"
        try:
            with closing(sqlite3.connect(path, timeout=60)) as database, database:
                [version] = database.execute("PRAGMA user_version").fetchone()
                require_known_version(version, _FORMAT, path)
                if not version:
                    database.execute("CREATE TABLE IF NOT EXISTS results (key PRIMARY KEY, value)")
                    database.execute(f"PRAGMA user_version = {_FORMAT}")
                yield database
        except sqlite3.DatabaseError as error:
            raise InputError(f"{path}: can't use it ({error}). Move it away.") from error
