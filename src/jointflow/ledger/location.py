"""Which database a home uses: SQLite in the home, until a site names PostgreSQL. The home then remembers it,
so that commands which read no site find the ledger too."""

from __future__ import annotations

import json
from pathlib import Path

from jointflow import atomic
from jointflow.home import Home


def postgres_url(home: Home) -> str | None:
    file = _file(home)
    return json.loads(file.read_text())["url"] if file.exists() else None


def remember_postgres_url(home: Home, url: str) -> None:
    atomic.write_json(_file(home), {"version": 1, "url": url}, mode=0o600)


def _file(home: Home) -> Path:
    return home.root / "database.json"
