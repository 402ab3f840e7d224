"""Unmodified clients, through the gateway, to an engine with SmolLM2's real weights."""

import enum
import json
from datetime import date
from pathlib import Path
from typing import Annotated

import agents
import anthropic
import openai
import pytest
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from msgspec.structs import replace
from pydantic import BaseModel, Field

from engine.sampling.grammar import GrammarCompiler
from tests.support.workers import load_model, new_engine

ASK = "Ada is 36, was born on 1815-12-10, and likes red. Her notes are in /home/ada."
SETTINGS = {"model": "any", "temperature": 0, "max_tokens": 120}


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Home(BaseModel):
    notes: Path


class Person(BaseModel):
    name: str
    age: Annotated[int, Field(ge=0, le=150)]
    born: date | None
    likes: Annotated[set[Colour], Field(max_length=3)]
    home: Home


@tool
def age_of(name: str) -> int:
    """Look up a person's age."""
    return 36


@pytest.fixture(scope="module")
def engine(smollm):
    model = load_model(smollm)
    return new_engine(model, blocks=160), GrammarCompiler(smollm, model.architecture.vocab)


@pytest.fixture
def real(rig, engine):
    engine, grammars = engine

    def play(submit):
        submit = replace(submit, sampling=replace(submit.sampling, seed=0))  # clients' defaults sample at random
        engine.add(submit, submit.sampling.grammar and grammars.compile(submit.sampling.grammar))
        while engine.has_work:
            rig.worker.send(*engine.step())

    rig.worker.play, rig.worker.answer = play, []
    return rig


@pytest.fixture
def langchain(real):
    return ChatOpenAI(base_url=f"{real.url}/v1", api_key="none", max_retries=0, **SETTINGS)


async def test_parse_gives_a_pydantic_model_as_content_and_as_arguments(real):
    asked = {"messages": [{"role": "user", "content": ASK}], **SETTINGS}
    answer = await real.openai.chat.completions.parse(response_format=Person, **asked)
    assert isinstance(answer.choices[0].message.parsed, Person)
    tools = [openai.pydantic_function_tool(Home)]
    answer = await real.openai.chat.completions.parse(tools=tools, tool_choice="required", **asked)
    assert isinstance(answer.choices[0].message.tool_calls[0].function.parsed_arguments, Home)


async def test_langchain_calls_a_tool_and_sends_its_result_back(langchain):
    question = HumanMessage("How old is Ada?")
    first, *chunks = [chunk async for chunk in langchain.bind_tools([age_of], tool_choice="any").astream([question])]
    said = sum(chunks, first)
    (call,) = said.tool_calls
    assert (call["name"], list(call["args"])) == ("age_of", ["name"])
    answer = await langchain.bind_tools([age_of], strict=True).ainvoke(
        [question, said, age_of.invoke(call)], max_tokens=8
    )
    assert answer.content or answer.tool_calls


@pytest.mark.parametrize("method", ["json_schema", "function_calling"])
async def test_langchain_gives_structured_output(langchain, method):
    assert isinstance(await langchain.with_structured_output(Home, method=method).ainvoke(ASK), Home)


async def test_a_schema_with_a_thousand_optional_properties_is_answered(real):
    schema = {"type": "object", "properties": {f"p{number}": {"const": 1} for number in range(1000)}}
    response = await real.post(
        prompt="JSON:", guided_json=schema | {"required": ["p999"]}, max_tokens=10, temperature=0
    )
    assert (await response.json())["choices"][0]["text"].startswith('{"p')


async def test_a_schema_that_leads_nowhere_is_the_clients_fault_and_costs_its_class_nothing(real):
    count = {"type": "object", "properties": {"count": {"const": 1}}, "required": ["count"]}
    count |= {"patternProperties": {"^count$": {"minimum": 0}}, "additionalProperties": False}
    vast = {"type": "object", "properties": {f"{number:x}": {} for number in range(1300)}}
    prompt = '{"count": 1, "next": 2}\n' * 4  # so that the model goes on with a comma
    for fields in {"guided_json": count}, {"guided_json": vast}, {"grammar": "root ::= root"}:
        response = await real.post(prompt=prompt, temperature=0, **fields)
        assert response.status == 400, json.dumps(await response.json())
        assert "cannot be followed" in (await response.json())["error"]["message"]
    assert not {"arrived", "failed"} & (await real.totals()).keys()


async def test_the_openai_clients_responses_parse_stream_and_remember(real):
    asked = {"model": "any", "temperature": 0, "max_output_tokens": 120}
    first = await real.openai.responses.parse(input=ASK, text_format=Home, **asked)
    assert isinstance(first.output_parsed, Home)
    asked |= {"previous_response_id": first.id, "max_output_tokens": 8}
    async with real.openai.responses.stream(input="How old is Ada?", **asked) as events:
        said = "".join([event.delta async for event in events if event.type == "response.output_text.delta"])
    assert said and ASK in real.prompt() and first.output_text in real.prompt()


@pytest.mark.parametrize("streamed", [False, True])
async def test_the_agents_sdk_calls_a_tool_and_answers(real, monkeypatch, streamed):
    """A model this small calls a tool only when it must. The SDK lifts that after the first call."""
    monkeypatch.setenv("OPENAI_BASE_URL", f"{real.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    agents.set_tracing_disabled(True)
    monkeypatch.setattr("agents.models.openai_provider._http_client", None)  # it is bound to an earlier test's loop
    asked = []

    @agents.function_tool
    def age_of(name: str) -> int:
        """Look up a person's age."""
        asked.append(name)
        return 36

    agent = agents.Agent(name="clerk", tools=[age_of], model_settings=agents.ModelSettings(tool_choice="required"))
    if streamed:
        result = agents.Runner.run_streamed(agent, "How old is Ada?")
        assert [event async for event in result.stream_events()]
    else:
        result = await agents.Runner.run(agent, "How old is Ada?")
    assert asked and result.final_output and "<tool_response>36</tool_response>" in real.prompt()


async def test_the_anthropic_client_streams_a_call_and_sends_its_result_back(real):
    schema = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
    asked = {"model": "any", "max_tokens": 40, "tools": [{"name": "age_of", "input_schema": schema}]}
    messages = [{"role": "user", "content": "How old is Ada?"}]
    async with anthropic.AsyncAnthropic(base_url=real.url, api_key="none") as client:
        async with client.messages.stream(messages=messages, tool_choice={"type": "any"}, **asked) as stream:
            first = await stream.get_final_message()
        (call,) = first.content
        assert (first.stop_reason, call.name, list(call.input)) == ("tool_use", "age_of", ["name"])
        result = {"type": "tool_result", "tool_use_id": call.id, "content": "36"}
        messages += [{"role": "assistant", "content": first.content}, {"role": "user", "content": [result]}]
        async with client.messages.stream(messages=messages, **asked) as stream:
            assert "".join([text async for text in stream.text_stream])
    assert "<tool_response>36</tool_response>" in real.prompt()
