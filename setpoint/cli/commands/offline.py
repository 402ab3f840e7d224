"""Commands about intents that need no server."""

from intent.errors import InputError
from setpoint.cli.files import File, intents_of, read_files
from setpoint.terminal.options import Files, Json
from setpoint.terminal.output import print_file, print_json, say, table, warn


def validate(files: Files = None, as_json: Json = False) -> None:
    """Check intent and cluster files, with no server.

    Examples:
      setpoint validate -f chat.yaml
      cat chat.yaml | setpoint validate -f - --json
    """
    from intent.files.documents import read_cluster

    given = read_files(files)
    clusters = [file for file in given if _is_cluster(file)]
    for cluster in clusters:
        from setpoint.control.pins import check_pin

        read_cluster(cluster.data, cluster.source, check_pin)
    intents = intents_of([file for file in given if file not in clusters])
    if as_json:
        print_json({"intents": [intent.canonical() for intent in intents]})
        return
    rows = [
        (each.name, each.traffic, each.priority, "\n".join(map(str, each.objectives)) or each.text or "-")
        for each in intents
    ]
    if rows:
        say(table(("intent", "class", "priority", "objectives"), rows))
        say(f"{len(rows)} {'intent is' if len(rows) == 1 else 'intents are'} valid.")
    say(*(f"{cluster.source} is a valid cluster." for cluster in clusters))


def import_(files: Files = None, as_json: Json = False) -> None:
    """Turn OpenSLO latency and error objectives into intents.

    Prints YAML that `apply -f` takes.

    Examples:
      setpoint import -f slos/ | setpoint plan -f -
    """
    from intent.files.documents import to_yaml
    from intent.files.openslo import import_openslo

    intents, notes = import_openslo(read_files(files))
    for note in notes:
        warn(note, "note")
    if as_json:
        print_json({"intents": [intent.canonical() for intent in intents], "notes": notes})
    else:
        print_file(to_yaml(intents))


def schema(as_json: Json = False) -> None:
    """Print the JSON Schema of intent and cluster files, for editors.

    Examples:
      setpoint schema > setpoint.schema.json
    """
    from intent.files.json_schema import file_schema

    print_json(file_schema())


def _is_cluster(file: File) -> bool:
    from intent.files.tree import decode, read_trees

    try:
        if "cluster" not in decode(file.data).lower():  # spares most files a second parse
            return False
        tops = [tree.value for tree in read_trees(file.data) if isinstance(tree.value, dict)]
    except InputError:
        return False  # reading it as intents reports this, with the file's name
    kinds = {str(node.value).lower() for top in tops for key, node in top.items() if key.lower() == "kind"}
    return kinds == {"cluster"}
