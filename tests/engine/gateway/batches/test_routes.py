"""Files and jobs through the official client: their shapes, their owners and their limits."""

import openai
import pytest
from openai.types import Batch, FileObject

from engine.gateway import limits
from engine.gateway.batches.store import BatchStore
from engine.gateway.dialects.response_store import ResponseStore
from engine.gateway.errors import RequestError
from tests.support.batches import CHAT, COMPLETIONS, jsonl, prompts
from tests.support.waiting import until


async def test_a_job_answers_its_rows_and_sets_the_bad_ones_apart(jobs):
    jobs.rig.says("Yes")
    good = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
    job = await jobs.create([good, good | {"temperature": 9}, good], CHAT, metadata={"run": "7"})
    assert (job.status, job.expires_at - job.created_at) == ("validating", 86400)

    job = Batch.model_validate((await jobs.ended(job)).to_dict())
    assert (job.status, job.model, job.metadata) == ("completed", "m", {"run": "7"})
    assert job.request_counts.to_dict() == {"total": 3, "completed": 2, "failed": 1}
    assert job.created_at <= job.in_progress_at <= job.finalizing_at <= job.completed_at
    assert (job.usage.input_tokens, job.usage.output_tokens) == (2 * len(jobs.worker.submits[0].prompt), 4)
    lines = await jobs.lines(job.output_file_id)
    answers = {line["custom_id"]: line["response"]["body"]["choices"][0]["message"]["content"] for line in lines}
    assert answers == {"row-0": "Yes", "row-2": "Yes"}
    (bad,) = await jobs.lines(job.error_file_id)
    assert (bad["custom_id"], bad["response"]["status_code"]) == ("row-1", 400)
    assert bad["response"]["body"]["error"]["param"] == "temperature"
    assert (
        FileObject.model_validate((await jobs.client.files.retrieve(job.output_file_id)).to_dict()).purpose
        == "batch_output"
    )
    with pytest.raises(openai.ConflictError, match="ended as completed"):
        await jobs.client.batches.cancel(job.id)


async def test_a_row_of_responses_is_stored_only_if_it_asks_to_be(jobs, tmp_path):
    jobs.rig.gateway.dialects.store = ResponseStore(tmp_path / "responses")
    jobs.rig.says("Yes")
    asked = [{"input": "Hi"}, {"input": "Hi", "store": None}, {"input": "Hi", "store": True}]
    job = await jobs.ended(await jobs.create(asked, "/v1/responses"))
    bodies = {line["custom_id"]: line["response"]["body"] for line in await jobs.lines(job.output_file_id)}
    assert {body["output"][0]["content"][0]["text"] for body in bodies.values()} == {"Yes"}
    assert job.usage.output_tokens == 6
    found = {row: (await jobs.rig.http.get(f"/v1/responses/{body['id']}")).status for row, body in bodies.items()}
    assert found == {"row-0": 404, "row-1": 404, "row-2": 200}


async def test_a_bad_file_fails_its_job_before_any_row_runs(jobs):
    job = await jobs.ended(await jobs.create(jsonl(prompts(2)) + b"oops\n"))
    assert (job.status, [error.line for error in job.errors.data], jobs.worker.submits) == ("failed", [3], [])


async def test_a_file_comes_back_as_it_was_sent(jobs):
    data = bytes(range(256)) * 20_000  # larger than a request's body may be
    file = await jobs.upload(data)
    assert (file.bytes, file.filename) == (len(data), "rows.jsonl")
    assert (await jobs.client.files.content(file.id)).content == data


async def test_what_a_key_stores_is_its_own(jobs):
    keyless = await jobs.create(prompts(1))
    assert (await jobs.client.files.list()).data == (await jobs.client.batches.list()).data == []

    jobs.set_keys(ada="default", bob="default")
    jobs.use_key("ada")
    job = await jobs.create(prompts(1))
    assert [each.id async for each in jobs.client.batches.list()] == [job.id]
    file, asked = job.input_file_id, {"endpoint": COMPLETIONS, "completion_window": "24h"}
    routes = [("GET", f"files/{file}"), ("GET", f"files/{file}/content"), ("DELETE", f"files/{file}")]
    routes += [("GET", f"batches/{job.id}"), ("POST", f"batches/{job.id}/cancel"), ("POST", "batches")]
    routes += [("GET", f"batches/{keyless.id}")]
    listing = [("GET", "files"), ("POST", "files"), ("GET", "batches")]
    for key, status, tried in ("bob", 404, routes), ("eve", 401, routes + listing), ("planner-key", 403, listing):
        for method, path in tried:
            options = {"headers": {"Authorization": f"Bearer {key}"}, "json": asked | {"input_file_id": file}}
            assert (await jobs.rig.http.request(method, f"/v1/{path}", **options)).status == status, (key, path)
    jobs.use_key("bob")
    assert (await jobs.client.files.list()).data == (await jobs.client.batches.list()).data == []


async def test_paging_goes_on_while_the_files_are_deleted(jobs):
    jobs.set_keys(ada="default")
    jobs.use_key("ada")
    made = [(await jobs.upload(b"x")).id for _ in range(5)]
    assert [file.id async for file in jobs.client.files.list(limit=2, order="asc")] == made
    assert [(await jobs.client.files.delete(file.id)).id async for file in jobs.client.files.list(limit=2)] == made[
        ::-1
    ]


async def test_no_text_is_left_once_the_files_are_deleted_or_have_expired(jobs):
    jobs.rig.says("Confidential")
    hour = {"anchor": "created_at", "seconds": 3600}
    job = await jobs.ended(await jobs.create(prompts(3, "Secret"), output_expires_after=hour))
    assert b"Secret" in jobs.on_disk() and b"Confidential" in jobs.on_disk()
    assert not any(path.stat().st_mode & 0o077 for path in (jobs.folder, *jobs.folder.rglob("file-*")))

    await jobs.client.files.delete(job.input_file_id)
    assert b"Secret" not in jobs.on_disk()
    jobs.skipped_s = 3601
    with pytest.raises(openai.NotFoundError):
        await jobs.client.files.content(job.output_file_id)
    await until(lambda: not list(jobs.folder.rglob("file-*")))
    assert b"Confidential" not in jobs.on_disk()
    jobs.skipped_s = limits.STORED_S + 1
    await until(lambda: not jobs.store.jobs)


@pytest.mark.parametrize(
    ("limit", "value", "cause"),
    [
        ("FILE_BYTES", 9, "over the limit of 9 bytes"),
        ("STORED_BYTES_OF_A_KEY", 14, "a key may take 14 bytes"),
        ("STORED_BYTES", 14, "all keys may take 14 bytes"),
        ("RECORDS_OF_A_KEY", 1, "a key may have 1 files"),
        ("FREE_DISK_BYTES", 2**60, "nearly full"),
    ],
)
async def test_an_upload_past_a_limit_leaves_nothing(jobs, monkeypatch, limit, value, cause):
    first = await jobs.upload(b"12345")
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(openai.APIStatusError, match=cause):
        await jobs.upload(b"0123456789")
    assert [path.name for path in jobs.folder.rglob("file-*")] == [first.id]
    if limit != "FREE_DISK_BYTES":
        await jobs.client.files.delete(first.id)
        await jobs.upload(b"123456789")


async def test_a_bad_request_names_its_field(jobs, monkeypatch):
    monkeypatch.setattr(limits, "UNFINISHED_JOBS_OF_A_KEY", 1)
    for request, field in [
        (jobs.upload(b"x", purpose="fine-tune"), "purpose"),
        (jobs.upload(b""), "file"),
        (jobs.upload(b"x", expires_after={"anchor": "created_at", "seconds": 5}), "expires_after"),
        (jobs.create(prompts(1), window="8d"), "completion_window"),
        (jobs.create(prompts(1), "/v1/moderations"), "endpoint"),
    ]:
        with pytest.raises(openai.BadRequestError) as caught:
            await request
        assert caught.value.param == field
    cut_short = b'--b\r\nContent-Disposition: form-data; name="file"\r\n\r\nhalf'
    for kind, body in (
        ("multipart/form-data; boundary=b", cut_short),
        ("multipart/form-data", b"x"),
        ("text/plain", b"x"),
    ):
        assert (await jobs.rig.http.post("/v1/files", data=body, headers={"Content-Type": kind})).status == 400
    await jobs.create(prompts(1))
    with pytest.raises(openai.RateLimitError, match="1 unfinished jobs"):
        await jobs.create(prompts(1))


async def test_a_second_gateway_keeps_out_of_the_folder(jobs):
    await jobs.upload(b"x")
    with pytest.raises(RequestError, match="another gateway"):
        await BatchStore(jobs.folder).open()
