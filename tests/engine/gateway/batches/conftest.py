import asyncio
import hashlib
import json
import time

import msgspec
import pytest

from engine.gateway.admission.keys import Keyring, KeyStore
from engine.gateway.batches import input_file
from engine.gateway.batches.store import BatchStore
from engine.ipc import wire
from engine.reports import JobReport
from tests.support.batches import COMPLETIONS, jsonl


class Jobs:
    """The official client's view of a gateway that keeps jobs, on a clock that a test can put forward."""

    def __init__(self, folder):
        self.folder, self.skipped_s, self._keys = folder / "batches", 0, folder / "keys.json"
        self.store = BatchStore(self.folder, lambda: time.time() + self.skipped_s)
        self.set_keys()

    async def start(self, start):
        self.rig = await start("both", keys=KeyStore(self._keys), batches=self.store)
        self.client, self.worker = self.rig.openai, self.rig.worker
        return self

    def set_keys(self, **classes):
        digests = {hashlib.sha256(key.encode()).hexdigest(): name for key, name in classes.items()}
        self._keys.write_bytes(msgspec.json.encode(Keyring(bool(classes), digests)))

    def use_key(self, key):
        self.client = self.rig.openai.with_options(api_key=key)

    async def upload(self, data, **options):
        return await self.client.files.create(file=("rows.jsonl", data), **{"purpose": "batch", **options})

    async def create(self, bodies, endpoint=COMPLETIONS, window="24h", traffic_class="", **options):
        file = await self.upload(bodies if isinstance(bodies, bytes) else jsonl(bodies, endpoint))
        return await self.client.batches.create(
            input_file_id=file.id,
            endpoint=endpoint,
            completion_window=window,
            extra_headers={"X-Setpoint-Class": traffic_class},
            **options,
        )

    async def ended(self, job):
        async with asyncio.timeout(30):
            while (job := await self.client.batches.retrieve(job.id)).status in UNFINISHED:
                await asyncio.sleep(0.01)
        return job

    async def lines(self, file_id):
        return [json.loads(line) for line in (await self.client.files.content(file_id)).content.splitlines()]

    async def reported(self, holds):
        """The operator's list, once it holds."""
        async with asyncio.timeout(30):
            while not holds(found := await asyncio.to_thread(wire.call, self.rig.control, "jobs", list[JobReport])):
                await asyncio.sleep(0.01)
        return found

    def on_disk(self):
        return b"".join(path.read_bytes() for path in self.folder.rglob("*") if path.is_file())


UNFINISHED = ("validating", "in_progress", "cancelling")


@pytest.fixture
async def jobs(tmp_path, start, monkeypatch):
    async def validate(source, copy, endpoint):
        """Without a process of its own, which test_process.py covers."""
        with source.open("rb") as rows, copy.open("wb") as copied:
            return input_file.copy_rows(rows, copied, endpoint)

    monkeypatch.setattr(input_file, "validate", validate)
    for name in ("runner._COMMIT_S", "runner._SWEEP_S", "runner._RETRY_S", "run._PAUSE_S", "run._LONGEST_PAUSE_S"):
        monkeypatch.setattr(f"engine.gateway.batches.{name}", 0.02)
    return await Jobs(tmp_path).start(start)
