"""What identifies each analysis of a batch, so that a resume can tell which have finished."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import pandas as pd

from clusterbf.batch.analyses import DEFAULTS, FILE_KEYS, Batch, Options
from clusterbf.io.digest import digest

_HASH_DIGITS = 32


def _short_hash(given: Any) -> str:
    return digest(repr(given))[:_HASH_DIGITS]


def _paths(options: Options) -> list[str]:
    return [options[name] for name in FILE_KEYS if isinstance(options.get(name), str)]


def contents_hash(options: Options) -> str:
    """Of the bytes of an analysis's files. It is empty if one can't be read."""
    hashes = []
    try:
        for path in _paths(options):
            with open(path, "rb") as file:
                hashes.append(hashlib.file_digest(file, "sha256").hexdigest())
    except (OSError, ValueError):
        return ""
    return _short_hash(hashes)


class Fingerprint(NamedTuple):
    """`settings` and `key` are as in `store.batch.Metadata`, and `files` has each one's status."""

    settings: str
    key: str
    files: list[os.stat_result]


def fingerprints(batch: Batch) -> Iterator[Fingerprint]:
    """Of each analysis in turn. No file is read, and what they share in memory is hashed once."""
    hashes: dict[int, str] = {}

    def hashed(value: Any) -> str:
        if id(value) not in hashes:
            labelled = isinstance(value, pd.Series | pd.DataFrame)  # The index can name variants.
            hashes[id(value)] = digest([value, value.index] if labelled else value)
        return hashes[id(value)]

    def settings_hash(options: Options) -> str:
        described = [
            (name, "file" if name in FILE_KEYS and isinstance(value, str) else hashed(value))
            for name, value in sorted(options.items())
            if not (isinstance(value, str | int | float | tuple) and value == DEFAULTS.get(name))
        ]
        return _short_hash(described)

    if batch.digests:  # They stand for the table, so that one response's column can be corrected.
        shared, files = settings_hash({**batch.common, "data": ""}), _status(batch.common)
        for columns in batch.digests:
            yield Fingerprint(settings := _short_hash((shared, columns)), settings, files)
    for options in map(batch.options, range(len(batch.own))):
        settings, files = settings_hash(options), _status(options)
        stamps = [(each.st_size, each.st_mtime_ns) for each in files]
        yield Fingerprint(settings, _short_hash((settings, _paths(options), stamps)), files)


def _status(options: Options) -> list[os.stat_result]:
    files = []
    for path in _paths(options):
        with suppress(OSError, ValueError):
            files.append(os.stat(path))
    return files
