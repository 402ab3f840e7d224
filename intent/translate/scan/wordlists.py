"""The word lists in `words/`."""

from importlib.resources import files


def lines(name: str) -> list[str]:
    text = (files("intent.translate") / "words" / name).read_text(encoding="utf-8")
    return [line for line in text.splitlines() if line and not line.startswith("#")]


def words(name: str) -> frozenset[str]:
    return frozenset(word for line in lines(name) for word in line.split())


def glossary() -> dict[str, str]:
    entries = (line.partition(" = ") for line in lines("glossary.txt"))
    return {word: english.strip("_") for chinese, _, english in entries for word in chinese.split()}
