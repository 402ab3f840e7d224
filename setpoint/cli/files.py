"""Reads what -f names."""

import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from intent.errors import InputError

if TYPE_CHECKING:
    from intent.schema import Intent

MAX_FILES = 1000
_SUFFIXES = (".yaml", ".yml", ".json")


class File(NamedTuple):
    data: bytes
    source: str


def read_file(name: str) -> File:
    from intent.files.tree import MAX_BYTES

    try:
        if name == "-":
            file = File(sys.stdin.buffer.read(MAX_BYTES + 1) if sys.stdin else b"", "<stdin>")
        else:
            with open(name, "rb") as stream:
                file = File(stream.read(MAX_BYTES + 1), name.encode(errors="replace").decode())
    except IsADirectoryError:
        raise InputError("is a folder; name a file", name) from None
    except OSError as error:
        raise InputError(f"{error.strerror}; check the path", name) from None
    if len(file.data) > MAX_BYTES:
        raise InputError(f"the file is larger than {MAX_BYTES >> 20} MiB; split it", file.source)
    return file


def read_files(names: list[str] | None) -> list[File]:
    """A folder stands for the YAML and JSON files in it, at any depth."""
    if not names:
        raise InputError("name a file with -f FILE, or standard input with -f -")
    paths = dict.fromkeys(path for name in names for path in _expand(name))
    if len(paths) > MAX_FILES:
        raise InputError(f"that is more than {MAX_FILES} files; give them in parts")
    return [read_file(path) for path in paths]


def intents_of(files: list[File]) -> list["Intent"]:
    """Each file is checked by itself, so that an error names it, and then all together."""
    from intent import conflicts
    from intent.files.documents import read_intents

    intents = [intent for file in files for intent in read_intents(*file)]
    conflicts.check(intents)
    return intents


def holds_cluster(file: File) -> bool:
    """Most files are told apart without loading the parser. One that cannot be parsed counts as intents."""
    if b"cluster" not in file.data.replace(b"\0", b"").lower():
        return False
    from intent.files.documents import is_cluster

    return is_cluster(file.data)


def as_one(files: list[File]) -> File:
    """One document to send, so that the server stores all of the files or none."""
    if len(files) == 1:
        return files[0]
    from intent.files.documents import to_yaml

    return File(to_yaml(intents_of(files)).encode(), f"the {len(files)} files")


def _expand(name: str) -> list[str]:
    if name in ("-", "") or not Path(name).is_dir():
        return [name]
    found = sorted(islice(_walk(Path(name)), MAX_FILES + 1))
    if not found:
        raise InputError(f"the folder holds no {', '.join(_SUFFIXES)} file", name)
    return found


def _walk(folder: Path) -> Iterator[str]:
    """What cannot be read is an error and is never skipped, or --prune would delete its intents."""
    try:
        paths = [path for path in folder.iterdir() if not path.name.startswith(".")]
    except OSError as error:
        raise InputError(f"{error.strerror}; check the path", str(folder)) from None
    for path in paths:
        if path.is_dir():
            if path.resolve() not in (folder.resolve(), *folder.resolve().parents):  # a link back would never end
                yield from _walk(path)
        elif path.suffix.lower() in _SUFFIXES and not path.name.endswith(".schema.json"):
            yield str(path)
