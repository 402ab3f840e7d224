import asyncio
import time
from types import SimpleNamespace

import pytest

from engine.gateway import limits
from engine.gateway.dialects.response_store import ResponseStore, StoredResponse
from tests.support.waiting import until


def stored(response_id, text="Hi"):
    return StoredResponse({"id": response_id}, [{"role": "user", "content": text}])


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "responses"


async def test_a_response_outlasts_a_restart_and_its_file_goes_when_it_expires(folder, monkeypatch):
    monkeypatch.setattr("engine.gateway.dialects.response_store._SWEEP_S", 0.01)
    assert await ResponseStore(folder).put("ada", stored("a"))
    assert [each.stat().st_mode & 0o77 for each in (folder, *folder.iterdir())] == [0, 0]
    later = SimpleNamespace(s=limits.RESPONSE_KEPT_S - 600)
    store = ResponseStore(folder, lambda: time.time() + later.s)
    sweeping = asyncio.create_task(store.expire_forever())
    assert await store.get("ada", "a") == stored("a")
    later.s += 601
    assert await store.get("ada", "a") is None
    await until(lambda: not list(folder.iterdir()))
    sweeping.cancel()


async def test_a_key_that_fills_the_store_loses_only_its_own_oldest(folder, monkeypatch):
    monkeypatch.setattr(limits, "STORED_RESPONSES_BYTES", 35_000)
    store, ids = ResponseStore(folder), ["a", *"12345"]
    owners = {each: "ada" if each == "a" else "eve" for each in ids}
    for each in ids:
        await store.put(owners[each], stored(each, "x" * 10_000))
    assert [each for each in ids if await store.get(owners[each], each)] == ["a", "4", "5"]
    assert sum(file.stat().st_size for file in folder.iterdir()) <= 35_000


async def test_half_a_file_is_no_response(folder):
    store = ResponseStore(folder)
    await store.put("", stored("a"))
    (file,) = folder.iterdir()
    file.write_bytes(file.read_bytes()[:20])
    assert await store.get("", "a") is None
