"""Keeps slots free at an external server, where that costs next to nothing.

Such a server may not preempt. The wait for a slot then depends on the lengths of others' answers and on its speed at
small steps, which the twin knows least, so a plan that is just safe by the twin may not be.
"""

from collections.abc import Sequence

from enforcers.config import Settings
from planner.propose import critic
from planner.propose.scoring import Score, Scorer

WORK_KEPT = 0.93  # more is lost only for an objective, or optimizing would take the limit away again
STRAIN_LEFT = 0.6
_RUNGS_TRIED = 2


def with_free_slots(score: Scorer, current: Score, ladder: Sequence[Settings]) -> Score:
    """`ladder` holds ever tighter limits on the requests of other classes, on top of `current`."""
    situation = score.situation
    slots = {name: info.server.max_running for name, info in situation.site.serving.items() if info.server}
    if not (slots and current.strains):
        return current

    def binds(tuning: Settings) -> bool:
        workers = situation.stated.overlaid(tuning).workers
        return any(own.max_running < most for name, most in slots.items() for own in workers[name].classes.values())

    allowed = [tuning for tuning in ladder if binds(tuning) and not critic.forbidden(situation, tuning)]
    for found in map(score, allowed[:_RUNGS_TRIED]):
        safer = max(found.strains.values(), default=0) <= STRAIN_LEFT * max(current.strains.values())
        if safer and found.tokens_per_s >= WORK_KEPT * current.tokens_per_s and not critic.harm(current, found):
            return found
    return current
