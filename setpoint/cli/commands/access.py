"""Commands about who may do what, and who did."""

from typing import Annotated

import typer

from engine.knobs import DEFAULT_CLASS
from intent.units import parse_duration
from planner.api.overview import AccessRole
from setpoint.schemas import AuditEntry, Credential, Issued
from setpoint.terminal.options import Group, Json, Limit, Since, State, Until, Url, connect
from setpoint.terminal.output import moment, print_json, print_result, say, table
from tui.text.wording import knob_value

Holder = Annotated[str, typer.Argument(metavar="NAME", help="Who or what holds it.")]


def whoami(url: Url = None, state: State = None, as_json: Json = False) -> None:
    """Show the name and the role of the token in use.

    Examples:
      setpoint whoami
    """
    with connect(url, state) as client:
        caller = client.whoami()
    print_result(as_json, caller, f"{caller.name}, with the role {caller.role}")


def audit(
    limit: Limit = 100,
    since: Since = None,
    until: Until = None,
    url: Url = None,
    state: State = None,
    as_json: Json = False,
) -> None:
    """List who changed what, oldest first.

    Examples:
      setpoint audit --limit 20
    """
    with connect(url, state) as client:
        entries = client.audit(limit, since=since, until=until)
    if as_json:
        print_json({"entries": entries})
        return
    rows = [(moment(each.at), each.by, each.action, each.subject, _difference(each)) for each in entries]
    nothing = "Nothing was changed in that time." if since or until else "Nothing has been changed yet."
    say(table(("at", "by", "action", "subject", "change"), rows) if rows else nothing)


def create_token(
    name: Holder,
    role: Annotated[AccessRole, typer.Option(case_sensitive=False, help="What it may do.")] = "viewer",
    expires_in: Annotated[str | None, typer.Option(metavar="TIME", help="Such as 30d; by default never.")] = None,
    url: Url = None,
    state: State = None,
    as_json: Json = False,
) -> None:
    """Make a token and print it, this once.

    Examples:
      setpoint token create ci --role operator --expires-in 90d
    """
    expires_in_s = None if expires_in is None else parse_duration(expires_in)
    with connect(url, state) as client:
        _hand_over(client.create_token(name, role, expires_in_s), "Its holder sets SETPOINT_TOKEN to it.", as_json)


def list_tokens(url: Url = None, state: State = None, as_json: Json = False) -> None:
    """List the tokens, without their secrets.

    Examples:
      setpoint token list
    """
    with connect(url, state) as client:
        _list("tokens", "role", client.tokens(), as_json)


def revoke_token(name: Holder, url: Url = None, state: State = None, as_json: Json = False) -> None:
    """Refuse a token from now on.

    Examples:
      setpoint token revoke ci
    """
    with connect(url, state) as client:
        _revoked(client.revoke_token(name), as_json)


def create_key(
    name: Holder,
    traffic_class: Annotated[str, typer.Option("--class", metavar="NAME", help="The class of its requests.")],
    url: Url = None,
    state: State = None,
    as_json: Json = False,
) -> None:
    """Make a key and print it, this once.

    From the first key on, the inference port takes no request without one.

    Examples:
      setpoint key create web-app --class chat
    """
    with connect(url, state) as client:
        classes = sorted({intent.traffic_class for intent in client.status().intents})
        issued = client.create_key(name, traffic_class)
    _hand_over(issued, "Every inference request needs a key now.", as_json)
    if issued.traffic_class not in (*classes, DEFAULT_CLASS):
        known = f" The classes with an intent are: {', '.join(classes)}." if classes else ""
        warning = f"Warning: no intent has the class {issued.traffic_class}, so this key's requests count as default."
        say(warning + known, stderr=True)


def list_keys(url: Url = None, state: State = None, as_json: Json = False) -> None:
    """List the keys, without their secrets.

    Examples:
      setpoint key list
    """
    with connect(url, state) as client:
        _list("keys", "class", client.keys(), as_json)


def revoke_key(name: Holder, url: Url = None, state: State = None, as_json: Json = False) -> None:
    """Refuse a key from now on.

    Examples:
      setpoint key revoke web-app
    """
    with connect(url, state) as client:
        _revoked(client.revoke_key(name), as_json)


token = Group(
    "Create, list and revoke tokens for the control port.",
    {"create": create_token, "list": list_tokens, "revoke": revoke_token},
)
key = Group(
    "Create, list and revoke keys for the inference port.",
    {"create": create_key, "list": list_keys, "revoke": revoke_key},
)


def _hand_over(issued: Issued, advice: str, as_json: bool) -> None:
    print_result(as_json, issued, issued.secret)
    say(f"Only its digest is stored, so keep it now. {advice}", stderr=True)


def _list(plural: str, grant: str, credentials: list[Credential], as_json: bool) -> None:
    if as_json:
        print_json({plural: credentials})
        return
    rows = [
        (
            each.name,
            each.role or each.traffic_class or "",
            *map(moment, (each.created_at, each.expires_at, each.revoked_at)),
        )
        for each in credentials
    ]
    say(table(("name", grant, "created", "expires", "revoked"), rows) if rows else f"No {plural} have been made.")


def _revoked(credential: Credential, as_json: bool) -> None:
    print_result(as_json, credential, f"{credential.name} revoked")


def _difference(entry: AuditEntry) -> str:
    sides = [side for side in (entry.before, entry.after) if side is not None]
    keys = dict.fromkeys(key for side in sides for key in side)
    differing = [key for key in keys if len(sides) == 1 or sides[0].get(key) != sides[1].get(key)]
    return "\n".join(f"{key}: {' → '.join(knob_value(side.get(key)) for side in sides)}" for key in differing)
