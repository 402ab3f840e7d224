import json
import shutil
from typing import get_type_hints

import pytest
from openai.types import completion_create_params
from openai.types.chat import completion_create_params as chat_create_params
from tokenizers import Tokenizer, processors

from engine.checkpoint.base import ChatFormat
from engine.checkpoint.prompting import SamplingDefaults
from engine.gateway.api.bodies import ChatBody, CompletionBody
from engine.gateway.api.fields import HONOURED, IGNORED, REFUSED
from engine.gateway.inputs.processor import InputProcessor
from engine.gateway.output.vocabulary import Vocabulary
from engine.messages import Sampling

END = 2  # <|im_end|>


def names(*tables):
    return [name for table in tables for fields in table for name in fields.names.split()]


async def text(rig, **fields):
    response = await rig.post(**fields)
    assert response.status == 200, await response.text()
    return (await response.json())["choices"][0]["text"]


def test_the_table_has_each_field_once_and_honours_exactly_what_the_bodies_hold():
    listed = names(HONOURED, IGNORED, REFUSED)
    assert len(listed) == len(set(listed))
    assert set(names(HONOURED)) == {*ChatBody.__struct_fields__, *CompletionBody.__struct_fields__}


@pytest.mark.parametrize("route", [completion_create_params, chat_create_params])
def test_the_table_has_every_field_of_the_official_client(route):
    assert get_type_hints(route.CompletionCreateParamsStreaming).keys() <= set(names(HONOURED, IGNORED, REFUSED))


async def test_each_refused_field_gets_a_400_that_names_it(rig):
    rig.says("served")
    for name in names(REFUSED):
        response = await rig.post(**{name: 7})
        error = (await response.json())["error"]
        assert (response.status, error["param"], error["code"]) == (400, name, "unsupported_parameter")
        assert error["message"].startswith(name)
    for asks in {"prompt_logprobs": 0}, {"web_search_options": {}}, {"typical_p": 0}, {"modalities": ["audio"]}:
        assert (await rig.post(**asks)).status == 400
    assert await rig.totals() == {}


async def test_defaults_that_clients_spell_out_and_ignored_fields_change_nothing(rig):
    rig.says("served")
    spelt = {"best_of": 1, "logit_bias": {}, "typical_p": 1.0, "mirostat": 0, "use_beam_search": False, "grammar": ""}
    spelt |= {"bad_words": [], "modalities": ["text"], "top_n_sigma": -1, "xtc_probability": 0.0, "suffix": ""}
    for fields in {}, spelt, dict.fromkeys(names(REFUSED)), dict.fromkeys([*names(IGNORED), "in_no_api"], 7):
        assert await text(rig, **fields) == "served"
    assert len({submit.sampling for submit in rig.worker.submits}) == 1


@pytest.mark.parametrize(
    ("fields", "settings"),
    [
        ({"seed": -1, "n": 2}, {"seed": None}),
        ({"min_p": 0.1, "min_tokens": 20}, {"min_p": 0.1, "min_tokens": 20, "max_tokens": 20}),
        ({"repeat_penalty": 1.2, "n_predict": 5}, {"repetition_penalty": 1.2, "max_tokens": 5}),
        ({"n_predict": -1}, {"max_tokens": 2046}),
        ({"stop_token_ids": [9], "ignore_eos": True, "max_tokens": 1}, {"stop_tokens": (9,), "max_tokens": 1}),
    ],
    ids=str,
)
async def test_the_peers_sampling_fields_reach_the_worker(rig, fields, settings):
    rig.says("a")
    await rig.post(**fields)
    expected = Sampling(**{"max_tokens": 16, "temperature": 1.0, "stop_tokens": (END,)} | settings)
    assert {submit.sampling for submit in rig.worker.submits} == {expected}


async def test_what_ends_the_text_and_what_it_shows(rig):
    rig.says(" one two<|im_start|> three two four")
    assert await text(rig, stop_token_ids=rig.ids(" three")) == " one two"
    assert await text(rig, stop_token_ids=rig.ids(" three"), include_stop_str_in_output=True) == " one two three"
    assert await text(rig, stop="tw", no_stop_trim=True) == " one tw"
    assert await text(rig, stop="two", min_tokens=2) == " one two three "
    assert await text(rig, skip_special_tokens=False) == " one two<|im_start|> three two four"


async def test_a_checkpoints_sampling_defaults_fill_in_what_a_request_leaves_out(start, smollm, tmp_path):
    for name in "tokenizer.json", "tokenizer_config.json":
        shutil.copy(smollm / name, tmp_path)
    stated = {"temperature": 0.6, "top_p": 0.95, "top_k": 20, "repetition_penalty": 1.05}
    config = stated | {"do_sample": True, "min_p": None, "max_new_tokens": 300}
    (tmp_path / "generation_config.json").write_text(json.dumps(config))
    rig = await start("both", processor=InputProcessor.load(tmp_path))
    rig.says("a")
    await rig.chat()
    await rig.chat(temperature=0, top_p=1, max_tokens=400, extra_body={"top_k": -1, "repeat_penalty": 1})
    expected = [Sampling(max_tokens=300, stop_tokens=(END,), **stated), Sampling(max_tokens=400, stop_tokens=(END,))]
    assert [submit.sampling for submit in rig.worker.submits] == expected


async def test_the_start_token_and_the_template_follow_the_request(start, tokenizer):
    own = Tokenizer.from_str(tokenizer.to_str())
    own.post_processor = processors.TemplateProcessing(single="start $A", special_tokens=[("start", 1)])
    chat = ChatFormat("plain", {}, frozenset([END]), tool_template="for {{ tools[0].function.name }}")
    rig = await start("both", processor=InputProcessor(Vocabulary(own), chat, SamplingDefaults()))
    rig.says("a")
    await rig.post(prompt="Hi")
    await rig.post(prompt="Hi", add_special_tokens=False)
    await rig.chat()
    await rig.chat(tools=[{"type": "function", "function": {"name": "f"}}])
    expected = ["<|im_start|>Hi", "Hi", "plain", "for f"]
    assert [submit.prompt for submit in rig.worker.submits] == list(map(rig.ids, expected))
