"""Whose turn it is at an external server. It has no clock or socket: the gateway and the twin run this same class.

A request needs a seat from when it is sent until it ends, and a grant of prompt tokens until its first token.
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from engine.knobs import ClassKnobs

REQUEST_TOKENS = 32  # what a request weighs beside its prompt


@dataclass(eq=False)
class Ticket:
    traffic_class: str
    tokens: int  # of its prompts, still to be computed
    sequences: int = 1
    divisible: bool = False  # its prompt can be sent ahead in slices
    unit: int = 1  # of which each is a multiple of so many tokens
    grant: int = 0
    seats: int = 0


@dataclass
class Lane:
    waiting: deque[Ticket] = field(default_factory=deque)
    seats: int = 0
    granted: int = 0
    credit: float = 0.0  # tokens that its floor has earned while others were served


class Turns:
    """By priority, then in the order of arrival; a floor that is due goes first."""

    def __init__(self, knobs: Callable[[str], ClassKnobs]) -> None:
        self._knobs = knobs
        self.lanes: dict[str, Lane] = {}  # among equals, the one served last is last
        self.seats = 0
        self.backlog = 0  # prompt tokens, waiting or granted

    def add(self, ticket: Ticket) -> None:
        self.lanes.setdefault(ticket.traffic_class, Lane()).waiting.append(ticket)
        self.backlog += ticket.tokens

    def again(self, ticket: Ticket, tokens: int) -> None:
        """It keeps its seat and its place, and waits for a new grant with this much left."""
        self.answered(ticket)
        ticket.tokens = tokens
        self.lanes[ticket.traffic_class].waiting.appendleft(ticket)
        self.backlog += tokens

    def answered(self, ticket: Ticket) -> None:
        self.lanes[ticket.traffic_class].granted -= ticket.grant
        self.backlog -= ticket.tokens
        ticket.grant = ticket.tokens = 0

    def remove(self, ticket: Ticket) -> None:
        """Once, wherever it is."""
        lane = self.lanes[ticket.traffic_class]
        if not ticket.grant and ticket in lane.waiting:
            lane.waiting.remove(ticket)
        self.answered(ticket)
        lane.seats -= ticket.seats
        self.seats -= ticket.seats
        if not (lane.seats or lane.waiting):
            del self.lanes[ticket.traffic_class]

    def needs_slices(self, server_chunk: int | None, unit: int) -> bool:
        """Not where the server itself cuts a prompt as finely, which vLLM does only beside another request."""
        return not (server_chunk and server_chunk <= unit and self.seats)

    def due(self, seats: int) -> Iterator[Ticket]:
        """Grants all that may go now to a server with so many seats."""
        while ticket := self._next(seats):
            yield ticket

    def _next(self, seats: int) -> Ticket | None:
        wanting = [(lane, self._knobs(name)) for name, lane in self.lanes.items() if lane.waiting]
        wanting.sort(key=lambda each: (each[0].credit < _cost(*each), -each[1].priority))
        free = seats - self.seats
        for lane, knobs in wanting:
            ticket, grant = lane.waiting[0], _grant(lane.waiting[0], knobs)
            needed = 0 if ticket.seats else min(ticket.sequences, max(seats, 1), knobs.max_running)
            if lane.granted and lane.granted + grant > knobs.chunk:
                continue
            if needed and lane.seats + needed > knobs.max_running:
                continue
            if needed > max(free, 0):
                free = 0  # or smaller requests would keep it out for ever
                continue
            self._account(lane, knobs, wanting)
            lane.waiting.popleft()
            ticket.grant, ticket.seats = grant, ticket.seats + needed
            lane.granted += grant
            lane.seats += needed
            self.seats += needed
            self.lanes[ticket.traffic_class] = self.lanes.pop(ticket.traffic_class)
            return ticket
        return None

    @staticmethod
    def _account(served: Lane, knobs: ClassKnobs, wanting: list[tuple[Lane, ClassKnobs]]) -> None:
        cost = _cost(served, knobs)
        for lane, own in wanting:
            if own.priority < knobs.priority:
                lane.credit = min(lane.credit + cost * own.floor / max(1 - own.floor, 0.01), _cost(lane, own))
        served.credit = 0


def _grant(ticket: Ticket, knobs: ClassKnobs) -> int:
    """A prompt over the limit goes in slices of about equal size, or else whole and alone."""
    tokens, unit = max(ticket.tokens, 1), ticket.unit
    if not ticket.divisible or tokens <= knobs.chunk:
        return tokens
    units = -(-tokens // unit)
    slices = -(-units // max(knobs.chunk // unit, 1))
    return min(-(-units // slices) * unit, tokens)


def _cost(lane: Lane, knobs: ClassKnobs) -> int:
    ticket = lane.waiting[0]
    return _grant(ticket, knobs) + (0 if ticket.seats else REQUEST_TOKENS)
