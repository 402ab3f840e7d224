"""Which targets and priorities a schedule, or another setting, is about."""

from intent.translate.draft import Item
from intent.translate.scan import lexicon
from intent.translate.scan.passage import Passage
from intent.translate.scan.tokens import NeedsClarification


def settings_of(passage: Passage, items: list[Item], item: Item) -> dict[str, str]:
    """The schedule, and the like, that reaches one target or priority."""
    settings: dict[str, str] = {}
    always = {cue.start: "" for cue in passage.find(lexicon.ALWAYS)}
    for key in ("when", "days", "timezone", "window", "optimize", "link"):
        marks = {
            at: token.fields[key]
            for at, token in enumerate(passage.tokens)
            if key in token.fields and not _is_history(passage, at, items)
        }
        # "always" is a schedule of its own only beside another target than the hours are.
        apart = {at: "" for at in always if not any(mark in passage.clause(at) for mark in marks) and len(items) > 1}
        marks |= apart if marks and key in ("when", "days") else {}
        reaching = [
            at for at in sorted(marks) if key == "timezone" or item in _reach(passage, items, at, sorted(marks))
        ]
        if reaching and (
            value := marks[min(reaching, key=lambda at: (at not in passage.clause(item.at), abs(at - item.at)))]
        ):
            if (
                key == "when"
                and len(
                    {
                        marks[at]
                        for at in reaching
                        if not any(other.at in range(min(reaching), max(reaching)) for other in items)
                    }
                )
                > 1
            ):
                raise NeedsClarification(
                    "An intent has one span of the day. Can you state each span with its own target?"
                )
            settings[key] = ",".join(marks[at] for at in reaching) if key == "days" else value
    if not settings.keys() & {"when", "days"}:
        settings.pop("timezone", None)
    return settings


def _is_history(passage: Passage, at: int, items: list[Item]) -> bool:
    clause = passage.clause(at)
    return passage.says(lexicon.OBSERVED, clause) and not any(item.at in clause for item in items)


def _reach(passage: Passage, items: list[Item], at: int, marks: list[int]) -> list[Item]:
    sentence = passage.sentence(at)
    near = [item for item in items if item.at in sentence]
    if not near:  # a heading, or an afterthought
        earlier = [item for item in items if item.at < at]
        stop = min((mark for mark in marks if mark > at), default=len(passage.tokens))
        return [item for item in earlier if item.subjects == earlier[-1].subjects] or [
            item for item in items if item.at < stop
        ]
    rivals = [mark for mark in marks if mark in sentence]
    if rivals[0] < near[0].at:  # each leads what it is about
        stop = min((mark for mark in rivals if mark > at), default=sentence.stop)
        led = [item for item in near if at < item.at < stop]
        if passage.says(":", range(at, near[0].at)) and len(marks) == 1 and at - sentence.start < 3:
            return items
        opens = (
            passage.is_only(
                r"(?:only |on |during |from |between |at |in |every |@when |\( |[a-z]+ (?=\())*", sentence.start, at
            )
            or at - sentence.start < 2
        )
        reached = led if opens else [item for item in led if item.subjects == led[0].subjects]
        return reached or [item for item in near if item.at in passage.clause(at)]
    start = max((mark for mark in rivals if mark < at), default=-1)
    trailed = [item for item in near if start < item.at < at]
    ahead = [item for item in near if item.at > at and item.at in passage.clause(at)]
    opens_clause = at - passage.clause(at).start < 3 and not any(item.at in passage.clause(at) for item in trailed)
    later = [item for item in near if item.at > at]
    if (
        ahead or (opens_clause and later and passage.precedes("and|but|and from|and during|but during", at))
    ) and not any(item.at in passage.clause(at) for item in trailed):
        return [item for item in later if item.subjects == later[0].subjects]
    if not trailed or passage.says("both|all|everything", passage.clause(at)):
        return trailed
    own = [item for item in trailed if item.subjects == trailed[-1].subjects]
    set_apart = len(own) == len(trailed) or passage.says(
        r",|but|while|only|whereas", range(trailed[-len(own) - 1].at, at + 2)
    )
    # "cap backup at 1 Gbps and rsync at 2 Gbps from 9am to 5pm": a short last clause shares its hours.
    shared = passage.clause(at).start > trailed[-1].at or len(passage.clause(at)) <= 6
    return trailed if shared and not set_apart else own
