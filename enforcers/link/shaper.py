"""Takes over one interface, keeps its qdiscs equal to a tree, and restores it afterwards."""

import errno
import logging
from pathlib import Path

import msgspec

from enforcers.link import foreign, ingress
from enforcers.link.errors import LinkError
from enforcers.link.kernel.netlink import Interface, Netlink, TcObject
from enforcers.link.reconcile import HtbReconciler
from enforcers.link.tree import Tree, ifb_name

log = logging.getLogger(__name__)


class SavedQdiscs(msgspec.Struct):
    """What an interface had when it was claimed. It is kept on disk for the successor of a killed agent."""

    index: int
    egress: list[TcObject]
    had_ingress_qdisc: bool


class Shaper:
    """Touches nothing until the first `apply`."""

    def __init__(self, netlink: Netlink, name: str, saved_path: Path, take_over: bool, with_ingress: bool) -> None:
        self.name = name
        self.egress: HtbReconciler | None = None
        self.ingress: HtbReconciler | None = None
        self._netlink = netlink
        self._saved_path = saved_path
        self._take_over = take_over
        self._with_ingress = with_ingress
        if not netlink.may_shape():
            raise LinkError(
                f"shaping {name} needs CAP_NET_ADMIN; run as root, or grant it (systemd: AmbientCapabilities=)"
            )

    def check(self) -> None:
        """Raises LinkError if the interface is missing, or is someone else's."""
        self._inspect(self.interface().number)

    def interface(self) -> Interface:
        found = self._netlink.interface(self.name)
        if found is None:
            raise LinkError(f"there is no interface {self.name}; `ip link` shows the names, or set the link's netns")
        return found

    def apply(self, egress: Tree, arriving: Tree) -> list[str]:
        """Make the kernel hold these trees, the second only if ingress is shaped. Returns what differed."""
        interface = self.interface()
        index, egress, arriving = interface.number, egress.for_mtu(interface.mtu), arriving.for_mtu(interface.mtu)
        try:
            if self.egress is None or self.egress.index != index:
                self.egress = self._claim(index)
            differed = self.egress.reconcile(egress)
            if self._with_ingress:
                differed += [f"{each} for ingress" for each in self._apply_ingress(index, arriving)]
        except OSError as error:
            fix = "; load the modules with `modprobe -a sch_htb sch_tbf cls_u32 sch_ingress act_mirred`"
            hint = fix if error.errno in (errno.ENOENT, errno.EOPNOTSUPP) else ""
            raise LinkError(f"the kernel refused a change to {self.name}: {error.strerror}{hint}") from error
        return differed

    def release(self) -> None:
        """Remove what is ours, a killed predecessor's included, and put back what was there."""
        found = self._netlink.interface(self.name)
        if found:
            saved = self._load_saved(found.number)
            ingress.remove_redirect(self._netlink, found.number, keep_qdisc=bool(saved and saved.had_ingress_qdisc))
            HtbReconciler(self._netlink, found.number).remove()
            if saved and not foreign.snapshot(self._netlink, found.number):
                for refusal in foreign.restore(self._netlink, found.number, saved.egress):
                    log.warning("could not restore on %s: %s", self.name, refusal)
        if ifb := self._netlink.interface(ifb_name(self.name)):
            self._netlink.remove_interface(ifb.number)
        self._saved_path.unlink(missing_ok=True)
        self.egress = self.ingress = None

    def _inspect(self, index: int) -> list[TcObject]:
        theirs = foreign.snapshot(self._netlink, index)
        if theirs and not self._take_over:
            raise LinkError(
                f"{self.name} already has someone else's qdisc ({theirs[0].kind} {theirs[0].handle >> 16:x}:); "
                "set `takeOver: true` on the link to replace it while Setpoint runs, or remove it"
            )
        return theirs

    def _claim(self, index: int) -> HtbReconciler:
        theirs, device = self._inspect(index), HtbReconciler(self._netlink, index)
        if device.read() is None or self._load_saved(index) is None:
            saved = SavedQdiscs(index, theirs, ingress.qdisc(self._netlink, index) is not None)
            partial = self._saved_path.with_suffix(".partial")
            partial.write_bytes(msgspec.json.encode(saved))
            partial.replace(self._saved_path)
        if not self._with_ingress and (ifb := self._netlink.interface(ifb_name(self.name))):
            ingress.remove_redirect(self._netlink, index, keep_qdisc=True)  # a killed agent shaped ingress
            self._netlink.remove_interface(ifb.number)
        return device

    def _load_saved(self, index: int) -> SavedQdiscs | None:
        try:
            saved = msgspec.json.decode(self._saved_path.read_bytes(), type=SavedQdiscs)
        except (FileNotFoundError, msgspec.DecodeError):
            return None
        return saved if saved.index == index else None

    def _apply_ingress(self, index: int, tree: Tree) -> list[str]:
        ifb = ingress.ensure_ifb(self._netlink, ifb_name(self.name))
        if self.ingress is None or self.ingress.index != ifb:
            self.ingress = HtbReconciler(self._netlink, ifb)
        differed = self.ingress.reconcile(tree)
        return [*differed, "the redirect"] if ingress.ensure_redirect(self._netlink, index, ifb) else differed
