"""Why a class is slow: what it misses, the causes, and where its time goes."""

from rich.console import Group
from rich.text import Text

from planner.api.questions import Why
from tui.text.wording import bar, clock, grid, plain, sheet, time_text


def why_page(found: Why) -> Group:
    period = f"{found.since.astimezone():%Y-%m-%d} {clock(found.since)} to {clock(found.until)}"
    causes = [
        Text.assemble((each.cause, "bold"), plain(f": {each.evidence}"), plain(each.remedy and f"\n  {each.remedy}"))
        for each in found.findings
    ]
    spent, usual = dict(found.time), dict(found.usual_time or ())
    total_s = sum(spent.values())
    rows = [
        (name, time_text(own), bar(own / total_s), time_text(usual.get(name))) for name, own in spent.items() if own
    ]
    body = sheet(
        {
            "Missed": found.missed,
            "Causes": Text("\n").join(causes),
            "Time": grid(("phase", "mean", "share", "usually"), rows),
            "Notes": found.notes,
        }
    )
    return Group(Text.assemble(plain(found.traffic_class, "bold"), f"  {period}, {found.requests} requests"), body)
