"""Bytes to YAML trees that know their lines, within limits on size and nesting.

Scalars stay text, so that `no`, `007` and `08:00` mean what the schema says they mean and not what YAML guesses.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.reader import Reader, ReaderError

from intent.errors import InputError, quoted

MAX_BYTES = 1 << 20
MAX_DEPTH = 16
MAX_NODES = 50_000

_SPACES = re.compile("[\u00a0\u2000-\u200a\u202f\u205f\u3000]")
_INVISIBLE = re.compile("[\ufeff\u200b\u2060]")
_WIDE_COLON = re.compile(r"^([ -]*[A-Za-z]+)： ?", re.M)


@dataclass(frozen=True)
class YamlNode:
    value: "str | list[YamlNode] | dict[str, YamlNode] | None"
    line: int
    size: int = 1  # with every alias expanded


def decode(data: bytes) -> str:
    """As YAML reads bytes: UTF-8, or UTF-16 with a byte order mark. Lines end in a line feed."""
    if len(data) > MAX_BYTES:
        raise InputError(f"the file is larger than {MAX_BYTES >> 20} MiB; split it")
    reader = Reader(None)
    try:
        reader.stream = data
    except ReaderError as error:
        raise _unreadable(data, str(reader.encoding), error) from None
    return _INVISIBLE.sub("", re.sub(r"\r\n?", "\n", reader.prefix(len(data)).removesuffix("\0")))


def _unreadable(data: bytes, encoding: str, error: ReaderError) -> InputError:
    if error.encoding == encoding:
        cause, before = f"is not valid {encoding.upper()}; save it as UTF-8", data[: error.position].decode(encoding)
    else:
        cause = f"holds the control character U+{error.character:04X}; remove it, or save the file as UTF-8"
        before = data.decode(encoding)[: error.position]
    return InputError(f"the file {cause}", line=before.count("\n") + 1)


def read_trees(data: bytes) -> list[YamlNode]:
    """The documents of a YAML or JSON file, without the empty ones."""
    text = _WIDE_COLON.sub(r"\1: ", _SPACES.sub(" ", decode(data)))
    # A tab is harmless except as YAML's indentation, where its width would be a guess.
    is_json = text.lstrip().startswith(("{", "["))
    text = "\n".join(_without_tabs(line, number, is_json) for number, line in enumerate(text.split("\n"), 1))
    try:
        return [tree for tree in _Builder(YAML(typ="base", pure=True).parse(text)).documents() if tree.value]
    except MarkedYAMLError as error:
        unclosed = error.context_mark and re.search("quoted|flow|simple key", error.context or "")
        mark = error.context_mark if unclosed else error.problem_mark
        cause = ", ".join(filter(None, (error.context, error.problem)))
        raise InputError(
            f"not valid YAML: {cause}; check indentation, quotes and brackets", line=mark.line + 1
        ) from None
    except InputError:
        raise
    except (YAMLError, ValueError, OverflowError, AssertionError):  # the last three: bad escapes and %YAML versions
        raise InputError("not valid YAML; check its escapes and directives") from None


def _without_tabs(line: str, number: int, is_json: bool) -> str:
    content = line.lstrip(" \t")
    if not is_json and content and not content.startswith("#") and "\t" in line[: -len(content)]:
        raise InputError("the line is indented with a tab; use spaces", line=number)
    return line.replace("\t", " ")


class _Builder:
    def __init__(self, stream: Iterator[events.Event]) -> None:
        self._stream = stream
        self._anchors: dict[str, YamlNode] = {}
        self._nodes = 0

    def documents(self) -> Iterator[YamlNode]:
        for event in self._stream:
            if isinstance(event, events.NodeEvent):
                yield self._node(event, depth=0)

    def _node(self, event: events.NodeEvent, depth: int) -> YamlNode:
        line, before = event.start_mark.line + 1, self._nodes
        if depth > MAX_DEPTH:
            raise InputError(f"the file is nested more than {MAX_DEPTH} deep", line=line)
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self._anchors:
                raise InputError(f"the alias {quoted(event.anchor)} has no finished anchor before it", line=line)
            self._count(self._anchors[event.anchor].size, line)
            return self._anchors[event.anchor]
        self._count(1, line)
        tag = getattr(event, "tag", None)
        if tag and not re.fullmatch(r"tag:yaml.org,2002:(str|int|float|bool|map|seq)", str(tag)):
            raise InputError(f"the tag {quoted(tag)} is not supported; remove it", line=line)
        value: str | list[YamlNode] | dict[str, YamlNode] | None
        if isinstance(event, events.ScalarEvent):
            value = _scalar(event)
        else:
            children = list(self._children(depth + 1))
            value = _mapping(children) if isinstance(event, events.MappingStartEvent) else children
        node = YamlNode(value, line, self._nodes - before)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _children(self, depth: int) -> Iterator[YamlNode]:
        while isinstance(event := next(self._stream), events.NodeEvent):
            yield self._node(event, depth)

    def _count(self, nodes: int, line: int) -> None:
        self._nodes += nodes
        if self._nodes > MAX_NODES:
            raise InputError(f"the file holds more than {MAX_NODES} values once aliases are expanded", line=line)


def _scalar(event: events.ScalarEvent) -> str | None:
    text: str = event.value
    if not event.style and text.lower() in ("", "~", "null"):
        return None
    if not event.style and len(text) > 1 and text[0] in "“‘" and text[-1] in "”’":
        text = text[1:-1]
    text = _INVISIBLE.sub("", _SPACES.sub(" ", text))  # also where they were escapes, as in JSON
    # JSON writes a character beyond U+FFFF as two escapes.
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _mapping(children: list[YamlNode]) -> dict[str, YamlNode]:
    own: dict[str, YamlNode] = {}
    merged: dict[str, YamlNode] = {}
    for key, child in zip(children[::2], children[1::2], strict=True):
        if not isinstance(key.value, str):
            raise InputError("a key must be a word", line=key.line)
        if key.value in own:
            cause = f"duplicate key {quoted(key.value)}, first on line {own[key.value].line}"
            way_out = "put --- between documents" if key.value == "apiVersion" else "keep one"
            raise InputError(f"{cause}; {way_out}", line=key.line)
        if key.value == "<<" and isinstance(child.value, dict):
            merged = child.value | merged
        else:
            own[key.value] = YamlNode(child.value, key.line, child.size)
    return merged | own
