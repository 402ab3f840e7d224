"""The controller's states. It is in exactly one, so at most one plan is in flight."""

import threading
from concurrent.futures import Future
from dataclasses import dataclass

from planner.control.probation import Probation
from planner.model.plan import Plan
from planner.propose.proposer import Proposal


@dataclass(frozen=True)
class Watching:
    """Nothing is in flight, and the proposers are polled."""


@dataclass(frozen=True)
class Planning:
    """A proposer's job runs on another thread. Leaving this state cancels the job."""

    result: Future[Proposal]
    cancelled: threading.Event
    is_optimizing: bool


@dataclass(frozen=True)
class AwaitingApproval:
    """In advise mode. The stored plan is all that a restart needs to come back to this state."""

    plan: Plan


@dataclass(frozen=True)
class OnProbation:
    """The plan is in force on a lease, until it is confirmed or rolled back."""

    probation: Probation


@dataclass(frozen=True)
class Reverifying:
    """A plan was kept as `unverified`, and traffic has now returned to test it."""

    probation: Probation


ControllerState = Watching | Planning | AwaitingApproval | OnProbation | Reverifying
