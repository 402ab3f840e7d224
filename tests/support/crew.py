"""A world of several workers, which start, change roles and die."""

from msgspec.structs import replace

from planner.model.site import Site
from tests.support.world import World, site


class Crew(World):
    """`roles` are by worker. `load` is by class: requests a second, prompt tokens and output tokens."""

    def __init__(self, folder, roles, **cluster):
        alike = site(workers=[{"name": name, "role": role} for name, role in roles.items()], **cluster)
        infos = {name: replace(alike.workers[name], role=role) for name, role in roles.items()}
        super().__init__(folder, on=Site(alike.cluster, infos))
        self.load = {}

    @property
    def roles(self):
        """Of the processes that run."""
        return {name: worker.role for name, worker in self.workers.items()}

    @property
    def moves(self):
        changes = ((plan, change) for plan in self.chosen for change in plan.changes if change.knob == "role")
        return [(change.target, change.before, change.after, plan.outcome) for plan, change in changes]

    def run(self, seconds):
        self.periodic = {name: (1 / rate, *shape) for name, (rate, *shape) in self.load.items()}
        for _ in range(seconds):
            self.supervise(self.controller.running)
            super().run(1)
