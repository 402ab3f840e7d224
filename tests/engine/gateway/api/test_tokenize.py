import pytest

from engine.gateway import limits


async def tokenize(rig, **body):
    return await (await rig.http.post("/tokenize", json=body)).json()


async def test_it_gives_the_tokens_that_a_worker_gets_and_counts_for_no_class(rig):
    text = "Hello <|im_end|> 世界" * 1000  # longer than the context
    expected = {"count": len(rig.ids(text)), "max_model_len": 2048, "tokens": rig.ids(text)}
    assert await tokenize(rig, prompt=text) == await tokenize(rig, content=text) == expected
    asked = {
        "messages": [{"role": "user", "content": "Hi"}],
        "tools": [{"type": "function", "function": {"name": "f"}}],
    }
    answer = await tokenize(rig, **asked)
    assert await rig.totals() == {}
    rig.says("Yes.")
    await rig.chat(**asked)
    assert answer["tokens"] == rig.worker.submits[0].prompt


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({}, "one of prompt"),
        ({"prompt": "a", "content": "b"}, "one of prompt"),
        ({"prompt": [1]}, "must be a string"),
        ({"prompt": "a", "return_token_strs": True}, "return_token_strs"),
        ({"messages": [{"role": "user", "content": "a"}], "chat_template": "x"}, "chat_template"),
        ({"prompt": "a " * 101}, "limit of 100 tokens"),
    ],
)
async def test_a_bad_body_is_refused_with_its_cause(rig, monkeypatch, body, words):
    monkeypatch.setattr(limits, "TOKENIZED_TOKENS", 100)
    assert words in (await tokenize(rig, **body))["error"]["message"]
