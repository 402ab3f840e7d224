"""Builds a lab and shapes it, to learn whether this machine can. A failure's reason is the last line on stderr."""

import sys

from enforcers.link.policy import Flow, LinkClass, LinkPolicy
from enforcers.link.reconcile import HtbReconciler
from enforcers.link.tree import build_tree
from setpoint.lab.network import Lab

_POLICY = LinkPolicy(rate_bit_s=10**8, classes={"trial": LinkClass(flows=(Flow(dscp=1),))})


def main() -> None:
    needs = "network namespaces, veth, a writable /proc/sys/net and sch_tbf"
    try:
        with Lab(_POLICY.rate_bit_s) as lab:
            needs = "sch_htb and cls_u32"
            lab.sender.with_netlink(lambda netlink, index: HtbReconciler(netlink, index).reconcile(build_tree(_POLICY)))
    except OSError as error:
        sys.exit(f"a shaped test network needs {needs}, and the kernel says: {error.strerror}")


if __name__ == "__main__":
    main()
