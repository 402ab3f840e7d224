"""Commands about who may do what, and who did."""

from typing import Annotated

import typer

from engine.knobs import DEFAULT_CLASS
from intent.units import parse_duration
from planner.api.overview import AccessRole
from setpoint.client.rest import Client
from setpoint.schemas import AuditEntry, Credential, Issued
from setpoint.terminal.options import Group, Json, Limit, Since, Until
from setpoint.terminal.output import moment, print_result, say, table
from tui.text.wording import knob_value

Holder = Annotated[str, typer.Argument(metavar="NAME", help="Who or what holds it.")]
ExpiresIn = Annotated[str | None, typer.Option(metavar="TIME", help="Such as 30d; by default never.")]


def whoami(client: Client, as_json: Json = False) -> None:
    """Show the name and the role of the token in use.

    Examples:
      setpoint whoami
    """
    caller = client.whoami()
    print_result(as_json, caller, f"{caller.name}, with the role {caller.role}")


def audit(client: Client, limit: Limit = 100, since: Since = None, until: Until = None, as_json: Json = False) -> None:
    """List who changed what, oldest first.

    Examples:
      setpoint audit --limit 20
    """
    entries = client.audit(limit, since=since, until=until)
    rows = [(moment(each.at), each.by, each.action, each.subject, _difference(each)) for each in entries]
    nothing = "Nothing was changed in that time." if since or until else "Nothing has been changed yet."
    print_result(as_json, {"entries": entries}, table(("at", "by", "action", "subject", "change"), rows, nothing))


def create_token(
    client: Client,
    name: Holder,
    role: Annotated[AccessRole, typer.Option(case_sensitive=False, help="What it may do.")] = "viewer",
    expires_in: ExpiresIn = None,
    as_json: Json = False,
) -> None:
    """Make a token and print it, this once.

    Examples:
      setpoint token create ci --role operator --expires-in 90d
    """
    expires_in_s = None if expires_in is None else parse_duration(expires_in)
    _print_secret(client.create_token(name, role, expires_in_s), "Its holder sets SETPOINT_TOKEN to it.", as_json)


def list_tokens(client: Client, as_json: Json = False) -> None:
    """List the tokens, without their secrets.

    Examples:
      setpoint token list
    """
    _list("tokens", "role", client.tokens(), as_json)


def revoke_token(client: Client, name: Holder, as_json: Json = False) -> None:
    """Refuse a token from now on.

    Examples:
      setpoint token revoke ci
    """
    _revoked(client.revoke_token(name), as_json)


def create_key(
    client: Client,
    name: Holder,
    traffic_class: Annotated[str, typer.Option("--class", metavar="NAME", help="The class of its requests.")],
    model: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Limit it to this model; may be repeated.")
    ] = None,
    expires_in: ExpiresIn = None,
    as_json: Json = False,
) -> None:
    """Make a key and print it, this once.

    From the first key on, the inference port takes no request without one.

    Examples:
      setpoint key create web-app --class chat
      setpoint key create trial --class chat --expires-in 14d
      setpoint key create indexer --class batch --model embed
    """
    expires_in_s = None if expires_in is None else parse_duration(expires_in)
    classes = sorted({intent.traffic_class for intent in client.status().intents})
    issued = client.create_key(name, traffic_class, expires_in_s, model or ())
    _print_secret(issued, "Every inference request needs a key now.", as_json)
    if issued.traffic_class not in (*classes, DEFAULT_CLASS):
        known = f" The classes with an intent are: {', '.join(classes)}." if classes else ""
        warning = f"Warning: no intent has the class {issued.traffic_class}, so this key's requests count as default."
        say(warning + known, stderr=True)


def list_keys(client: Client, as_json: Json = False) -> None:
    """List the keys, without their secrets.

    Examples:
      setpoint key list
    """
    _list("keys", "class", client.keys(), as_json)


def revoke_key(client: Client, name: Holder, as_json: Json = False) -> None:
    """Refuse a key from now on.

    Examples:
      setpoint key revoke web-app
    """
    _revoked(client.revoke_key(name), as_json)


token = Group(
    "Create, list and revoke tokens for the control port.",
    {"create": create_token, "list": list_tokens, "revoke": revoke_token},
)
key = Group(
    "Create, list and revoke keys for the inference port.",
    {"create": create_key, "list": list_keys, "revoke": revoke_key},
)


def _print_secret(issued: Issued, advice: str, as_json: bool) -> None:
    print_result(as_json, issued, issued.secret)
    say(f"Only its digest is stored, so keep it now. {advice}", stderr=True)


def _list(plural: str, grant: str, found: list[Credential], as_json: bool) -> None:
    listing = table(("name", grant, "created", "expires", "revoked"), map(_row, found), f"No {plural} have been made.")
    print_result(as_json, {plural: found}, listing)


def _row(credential: Credential) -> tuple[str, ...]:
    times = credential.created_at, credential.expires_at, credential.revoked_at
    models = f" (only {', '.join(credential.models)})" if credential.models else ""
    return credential.name, f"{credential.role or credential.traffic_class}{models}", *map(moment, times)


def _revoked(credential: Credential, as_json: bool) -> None:
    print_result(as_json, credential, f"{credential.name} revoked")


def _difference(entry: AuditEntry) -> str:
    sides = [side for side in (entry.before, entry.after) if side is not None]
    keys = dict.fromkeys(key for side in sides for key in side)
    differing = [key for key in keys if len(sides) == 1 or sides[0].get(key) != sides[1].get(key)]
    return "\n".join(f"{key}: {' → '.join(knob_value(side.get(key)) for side in sides)}" for key in differing)
