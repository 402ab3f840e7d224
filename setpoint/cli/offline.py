"""Commands about intents that need no server."""

import json
from typing import Annotated

import typer

from intent.errors import InputError
from setpoint.cli.files import File, intents_of, read_file, read_files
from setpoint.cli.options import Files, Json
from setpoint.cli.output import print_json, say, table

MAX_TEXTS = 10_000


def validate(files: Files = None, as_json: Json = False) -> None:
    """Check intent and cluster files, with no server.

    Examples:
      setpoint validate -f chat.yaml
      cat chat.yaml | setpoint validate -f - --json
    """
    from intent.documents import read_cluster
    from setpoint.pins import check_pin

    given = read_files(files)
    clusters = [file for file in given if _is_cluster(file)]
    for cluster in clusters:
        read_cluster(cluster.data, cluster.source, check_pin)
    intents = intents_of([file for file in given if file not in clusters])
    if as_json:
        print_json({"intents": [intent.canonical() for intent in intents]})
        return
    rows = [
        (each.name, each.traffic_class, each.priority, "\n".join(map(str, each.objectives)) or each.text or "-")
        for each in intents
    ]
    if rows:
        say(table(("intent", "class", "priority", "objectives"), rows))
        say(f"{len(rows)} {'intent is' if len(rows) == 1 else 'intents are'} valid.")
    say(*(f"{cluster.source} is a valid cluster." for cluster in clusters))


def translate(
    text: Annotated[list[str] | None, typer.Argument(metavar="[TEXT]", help="What you want, in words.")] = None,
    each: Annotated[str | None, typer.Option(metavar="FILE", help="A JSON list of texts, or -.")] = None,
    classes: Annotated[
        list[str] | None, typer.Option("--class", metavar="NAME", help="A class that exists. May be repeated.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Turn plain language into intents, with no server.

    Prints YAML that `apply -f` takes, or the question that has to be answered first.

    Examples:
      setpoint translate "Chat should start answering within 800 ms"
      setpoint translate --each texts.json --json
    """
    if bool(text) == bool(each):
        raise InputError("give either a sentence or --each FILE")
    texts = _texts(read_file(each)) if each else [" ".join(text or [])]

    from intent.documents import to_yaml
    from intent.translate import translator

    translations = [translator.translate(one, classes or ()) for one in texts]
    if as_json:
        documents = [translation.as_json() for translation in translations]
        print_json(documents if each else documents[0])
        return
    for index, translation in enumerate(translations):
        notes = [f"Assumed: {assumption}" for assumption in translation.assumptions]
        comments = [f"Question: {translation.question}"] if translation.question else [translation.read_back, *notes]
        say(*["---"] * bool(index), *(f"# {line}" for comment in comments for line in comment.splitlines()))
        if translation.intents:
            say(to_yaml(translation.intents).rstrip())


def _is_cluster(file: File) -> bool:
    from intent.tree import read_trees

    try:
        tops = [tree.value for tree in read_trees(file.data) if isinstance(tree.value, dict)]
    except InputError:
        return False  # reading it as intents reports this, with the file's name
    kinds = {str(node.value).lower() for top in tops for key, node in top.items() if key.lower() == "kind"}
    return kinds == {"cluster"}


def _texts(file: File) -> list[str]:
    try:
        texts = json.loads(file.data)
    except json.JSONDecodeError as error:
        cause = f'not valid JSON ({error.msg}); write ["one text", "another"]'
        raise InputError(cause, file.source, error.lineno) from None
    except (ValueError, RecursionError):
        texts = None
    if not isinstance(texts, list) or len(texts) > MAX_TEXTS or not all(isinstance(text, str) for text in texts):
        raise InputError(f"must be a JSON list of at most {MAX_TEXTS:,} strings, in UTF-8", file.source)
    return texts
