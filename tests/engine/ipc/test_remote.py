"""Calls and streams to a process on another machine, here on loopback."""

import asyncio
import socket

import pytest

from engine.ipc import wire
from engine.ipc.remote import Remote
from setpoint.processes.machine import free_port
from setpoint.processes.ray.identity import kept_identity


def address(folder, name, port, cluster="ours"):
    Remote("127.0.0.1", port, str(kept_identity(folder / f"{cluster}.pem"))).write(folder / name)
    return folder / name


async def call(path):
    return await asyncio.to_thread(wire.call, path, "name", str, 30)


async def test_a_caller_follows_the_address_in_its_file(tmp_path):
    for name in ("here", "there"):
        port = free_port()
        async with await wire.serve(address(tmp_path, name, port), {"name": lambda name=name: name}):
            assert await call(address(tmp_path, "caller", port)) == name


async def test_the_certificate_of_another_cluster_is_refused_by_either_end(tmp_path):
    port, calls = free_port(), []
    async with await wire.serve(address(tmp_path, "own", port), {"name": lambda: calls.append(1) or "own"}):
        stranger = address(tmp_path, "stranger", port, "theirs")
        with pytest.raises(wire.CallError, match="certificate verify failed"):
            await call(stranger)
        trusting = Remote("127.0.0.1", port, str(tmp_path / "theirs.pem")).tls(server=False)
        trusting.load_verify_locations(tmp_path / "ours.pem")  # contexts are shared, so only the server objects now
        with pytest.raises(wire.CallError):
            await call(stranger)
        assert calls == []
        assert await call(tmp_path / "own") == "own"


async def test_a_stream_carries_large_frames_and_watches_for_a_dead_machine(tmp_path):
    async def echo(reader, writer):
        writer.write(wire.frame(len(await wire.read_frame(reader))))
        await writer.drain()

    async with await wire.listen(path := address(tmp_path, "own", free_port()), echo):
        reader, writer = await wire.connect(path)
        writer.write(wire.frame(bytes(2**20)))
        assert await wire.read_frame(reader) == wire.frame(2**20 + 5)[4:]
        assert writer.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        writer.close()


def test_a_file_that_holds_no_address_is_named(tmp_path):
    (tmp_path / "w0.sock").write_text("{")
    with pytest.raises(wire.CallError, match="neither a socket nor the address of one"):
        wire.call(tmp_path / "w0.sock", "name", str)
