"""Making one device's qdiscs equal a tree, by changing in place only what differs."""

import errno
import time
from collections.abc import Iterable

from enforcers.link import options
from enforcers.link.kernel.netlink import ETH_P_ALL, ROOT, Counters, Netlink, TcObject
from enforcers.link.tree import BANKS, MAJOR, UNMATCHED_MINOR, HtbClass, LeafQdisc, Tree, U32Filter, home_minor

HANDLE = MAJOR << 16
DRAIN_S = 3.0
STUCK_S = 2.0
_STAGES = {priority: stage for bank in BANKS for stage, priority in enumerate(bank)}


def _minor(handle: int) -> int:
    return 0 if handle == ROOT else handle & 0xFFFF


class HtbReconciler:
    """The egress of one interface. Everything that it knows of the tree, it reads from the kernel."""

    def __init__(self, netlink: Netlink, index: int) -> None:
        self.index = index
        self.names: dict[int, str] = {}  # of the leaves in use, by minor
        self._netlink = netlink
        self._stuck: dict[int, float] = {}  # a leaf whose priority changed, and that has not been empty since -> when
        self._on_spares: set[int] = set()
        self._draining: dict[int, float] = {}  # a class that is no longer wanted -> when it goes, empty or not

    def read(self) -> Tree | None:
        """Our tree as it stands, without others' filters. None if the root qdisc is not ours."""
        root = self._root()
        if not root or (root.handle, root.kind) != (HANDLE, "htb"):
            return None
        if options.read_htb_default(root.options) != UNMATCHED_MINOR:
            return None
        classes = {
            _minor(node.handle): options.read_htb_class(_minor(node.parent), node.options)
            for node in self._netlink.dump(self.index, "class")
            if node.handle >> 16 == MAJOR
        }
        queues = {
            minor: queue
            for minor, node in self._leaves().items()
            if node.handle == minor << 16 and (queue := options.read_queue(node.kind, node.options))
        }
        filters = tuple(
            U32Filter(_STAGES[node.priority], found[0], _minor(found[1]))
            for node in self._filters()
            if node.kind == "u32" and (found := options.read_u32(node.options))
        )
        return Tree(classes, queues, filters)

    def counters(self) -> dict[int, Counters]:
        """Each leaf qdisc's counters, by minor. A class's own counters would miss what a splitting queue drops."""
        counters = {minor: node.counters for minor, node in self._leaves().items()}
        self._stuck = {minor: at for minor, at in self._stuck.items() if counters.get(minor, Counters()).backlog_bytes}
        return counters

    def reconcile(self, wanted: Tree) -> list[str]:
        """Returns what differed. No queued packet is lost, unless the tree was damaged or a class cannot drain."""
        self._on_spares &= wanted.classes.keys()
        differed = self._make_equal(wanted.with_spares(self._on_spares))
        # HTB reads a class's priority only when its queue stops being empty. One that never empties must move to a
        # new leaf. That is the last resort, because the new leaf overtakes the old one and TCP resends needlessly.
        if self._stuck:
            self.counters()
        if due := {minor for minor, at in self._stuck.items() if time.monotonic() > at + STUCK_S} & self.names.keys():
            self._on_spares ^= {home_minor(minor) for minor in due - {UNMATCHED_MINOR}}
            self._stuck = {minor: at for minor, at in self._stuck.items() if minor not in due}
            self._make_equal(wanted.with_spares(self._on_spares))
        return differed

    def _make_equal(self, wanted: Tree) -> list[str]:
        self.names = wanted.names
        found, differed = self.read(), []
        if found is None or self._is_regrafted(found, wanted):
            self.remove()
            self._netlink.put(self.index, TcObject("qdisc", ROOT, HANDLE, "htb", options.htb_qdisc(UNMATCHED_MINOR)))
            found, differed = Tree({}, {}, ()), ["the root qdisc"]
        for minor, htb in wanted.classes.items():
            name = wanted.names.get(minor, "root")
            if found.classes.get(minor) != htb:
                self._put_class(minor, htb)
                differed.append(f"class {name}")
            if found.classes.get(minor, htb).prio != htb.prio:
                self._stuck[minor] = time.monotonic()
            if minor in wanted.queues and found.queues.get(minor) != wanted.queues[minor]:
                self._put_queue(minor, wanted.queues[minor])
                differed.append(f"the queue of {name}")
        if found.filters != wanted.filters:
            self._swap_filters(wanted.filters)
            differed.append("the filters")
        differed += self._retire({minor: htb for minor, htb in found.classes.items() if minor not in wanted.classes})
        return differed[:1] if differed[:1] == ["the root qdisc"] else differed

    def remove(self) -> None:
        """Delete our root qdisc, if it is there. The kernel puts its default back."""
        if self.is_ours():
            self._netlink.delete(self.index, TcObject("qdisc", ROOT, HANDLE))

    def is_ours(self) -> bool:
        root = self._root()
        return root is not None and root.handle == HANDLE

    def _root(self) -> TcObject | None:
        return next((node for node in self._netlink.dump(self.index, "qdisc") if node.parent == ROOT), None)

    def _leaves(self) -> dict[int, TcObject]:
        qdiscs = self._netlink.dump(self.index, "qdisc")
        return {_minor(node.parent): node for node in qdiscs if node.parent >> 16 == MAJOR}

    def _filters(self) -> list[TcObject]:
        return [node for node in self._netlink.dump(self.index, "filter", HANDLE) if node.priority in _STAGES]

    @staticmethod
    def _is_regrafted(found: Tree, wanted: Tree) -> bool:
        """HTB cannot move a class to another parent, so a tree of another shape is built anew."""
        return any(
            htb.parent in wanted.queues or htb.parent != wanted.classes.get(minor, htb).parent
            for minor, htb in found.classes.items()
        )

    def _put_class(self, minor: int, htb: HtbClass) -> None:
        self._netlink.put(
            self.index, TcObject("class", HANDLE | htb.parent, HANDLE | minor, "htb", options.htb_class(htb))
        )

    def _put_queue(self, minor: int, queue: LeafQdisc) -> None:
        kind, packed = options.queue(queue)
        old = self._leaves().get(minor)
        if old and old.handle and old.kind != kind:
            self._netlink.delete(self.index, old)
        self._netlink.put(self.index, TcObject("qdisc", HANDLE | minor, minor << 16, kind, packed))

    def _swap_filters(self, filters: Iterable[U32Filter]) -> None:
        """At every moment a packet meets either its old filter or its new one."""
        old = {node.priority: node for node in self._filters()}
        bank = BANKS[1] if old.keys() & set(BANKS[0]) else BANKS[0]
        self._delete_filters(old.pop(priority) for priority in bank if priority in old)
        try:
            for stage, keys, minor in filters:
                packed = options.u32(keys, HANDLE | minor)
                self._netlink.put(self.index, TcObject("filter", HANDLE, 0, "u32", packed, bank[stage], ETH_P_ALL))
        except OSError:
            self._delete_filters({n.priority: n for n in self._filters() if n.priority not in old}.values())
            raise
        self._delete_filters(old.values())

    def _delete_filters(self, one_of_each_priority: Iterable[TcObject]) -> None:
        for node in one_of_each_priority:
            self._netlink.delete(self.index, node._replace(handle=0))

    def _retire(self, unwanted: dict[int, HtbClass]) -> list[str]:
        """Deletes unwanted classes once drained, since deleting drops the backlog. Returns those newly found."""
        new = sorted(unwanted.keys() - self._draining.keys())
        now = time.monotonic()
        self._draining = {minor: self._draining.get(minor, now + DRAIN_S) for minor in unwanted}
        counters = self.counters() if unwanted else {}

        def depth(minor: int) -> int:
            return 1 + depth(unwanted[minor].parent) if minor in unwanted else 0

        for minor, htb in sorted(unwanted.items(), key=lambda each: -depth(each[0])):
            if not counters.get(minor, Counters()).backlog_bytes or now > self._draining[minor]:
                try:
                    self._netlink.delete(self.index, TcObject("class", 0, HANDLE | minor))
                    del self._draining[minor]
                except OSError as error:
                    if error.errno != errno.EBUSY:  # a child still drains, or someone else's filter points to it
                        raise
            elif minor in new:  # under higher classes it might never drain
                self._put_class(minor, htb._replace(rate_bytes_s=htb.ceil_bytes_s))
        return [f"stray class {MAJOR:x}:{minor:x}" for minor in new]
