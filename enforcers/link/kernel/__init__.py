"""Calls into the Linux kernel: netlink, namespaces and TCP's counters."""
