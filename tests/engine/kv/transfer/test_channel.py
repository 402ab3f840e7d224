"""What one end of a channel sends arrives whole, or is known not to have: for any damage, anywhere."""

import asyncio
import socket
from contextlib import closing, suppress

from hypothesis import given, settings
from hypothesis import strategies as st

from engine.kv.transfer.channel import TransferChannel
from engine.kv.transfer.protocol import TransferError

HARMS = {
    "none": lambda wire, at: wire,
    "a flipped bit": lambda wire, at: wire[:at] + bytes([wire[at] ^ 1]) + wire[at + 1 :],
    "a lost byte": lambda wire, at: wire[:at] + wire[at + 1 :],
    "cut short": lambda wire, at: wire[:at],
    "sent twice": lambda wire, at: wire + wire,
}


async def carried(messages, harm, where):
    loop, received = asyncio.get_running_loop(), []
    with socket.create_server(("127.0.0.1", 0)) as listener:
        near, far = socket.create_connection(listener.getsockname()), listener.accept()[0]
    with closing(TransferChannel(near, 60)) as sender, closing(TransferChannel(far, 60)) as receiver:
        await asyncio.gather(
            sender.handshake(b"secret", as_sender=True), receiver.handshake(b"secret", as_sender=False)
        )
        for message in messages:
            await sender.send(message)
        await loop.sock_sendall(near, b"the end")
        wire = b""
        while not wire.endswith(b"the end"):  # taken off the wire, to be put on it again
            wire += await loop.sock_recv(far, 2**16)
        wire = wire.removesuffix(b"the end")
        await loop.sock_sendall(near, HARMS[harm](wire, round(where * (len(wire) - 1))))
        near.shutdown(socket.SHUT_WR)
        with suppress(TransferError, ConnectionError):
            while True:
                received.append(await receiver.receive(bytes))
    return received


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(st.lists(st.binary(max_size=40), min_size=1, max_size=4), st.sampled_from(sorted(HARMS)), st.floats(0, 1))
def test_the_messages_before_any_damage_arrive_and_no_others(messages, harm, where):
    received = asyncio.run(carried(messages, harm, where))
    assert received == messages[: len(received)]
    assert (received == messages) == (harm in ("none", "sent twice"))
