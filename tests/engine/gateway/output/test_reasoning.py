import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer

from engine.checkpoint.base import ChatFormat
from engine.checkpoint.prompting import SamplingDefaults
from engine.gateway.inputs.processor import InputProcessor
from engine.gateway.output.reasoning import ReasoningParser
from engine.gateway.output.text import PlainTextParser, joined
from engine.gateway.output.vocabulary import Vocabulary

TEMPLATE = """{% for tool in tools or () %}{{ tool | tojson }}{% endfor %}{% for m in messages %}{{ m.role }}:
{%- if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}|{% endfor %}
{%- if add_generation_prompt %}assistant:{{ "<think></think>" if enable_thinking is false }}
{{- "<think>\\n" if opens }}{% endif %}"""
MARKERS = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
CLOCK = {"name": "clock", "parameters": {"properties": {}}}
CALL = '<tool_call>\n{"name": "clock", "arguments": {}}\n</tool_call>'
OPENED = {"chat_template_kwargs": {"opens": True}}


@pytest.fixture(scope="module", params=["text", "added tokens", "special tokens"])
def model(request, tokenizer):
    """Its markers are plain text, tokens of their own as in Qwen3, or special tokens."""
    own = tokenizer if request.param == "text" else Tokenizer.from_str(tokenizer.to_str())
    if request.param != "text":
        (own.add_tokens if request.param == "added tokens" else own.add_special_tokens)(MARKERS)
        own.add_special_tokens(["[TOOL_CALLS]"])
    processor = InputProcessor(Vocabulary(own), ChatFormat(TEMPLATE, {}, frozenset([2])), SamplingDefaults())
    return {"processor": processor, "tokenizer": own}


@pytest.fixture
async def thinker(start, model):
    return await start("both", **model)


def parts(choice):
    message = choice.message
    assert getattr(message, "reasoning", None) == getattr(message, "reasoning_content", None)
    return getattr(message, "reasoning", None), message.content or None, len(message.tool_calls or ())


async def test_a_call_that_is_only_thought_of_is_none(thinker):
    tools = [{"type": "function", "function": CLOCK}]
    for stream in False, True:
        thinker.says(f"<think>\nMaybe {CALL}?\n</think>\n\nNoon.")
        choice = await thinker.message(stream, tools=tools, stop="Maybe")
        assert (*parts(choice), choice.finish_reason) == (f"Maybe {CALL}?", "Noon.", 0, "stop")
        thinker.says(f"<think>\nI must look.\n</think>\n\n{CALL}")
        assert parts(await thinker.message(stream, tools=tools)) == ("I must look.", None, 1)


async def test_where_the_thinking_goes(thinker):
    said = "<think>\nHm.\n</think>\n\nNoon."
    thinker.says(said)
    assert parts(await thinker.message(False, include_reasoning=False)) == (None, "Noon.", 0)
    for inline in {"separate_reasoning": False}, {"reasoning_format": "none"}:
        assert parts(await thinker.message(True, **inline)) == (None, said, 0)
    thinker.says("Hm.\n</think>\n\nNoon.")
    assert parts(await thinker.message(False, **OPENED)) == ("Hm.", "Noon.", 0)
    thinker.says("<think>Cut sho")
    assert parts(await thinker.message(False)) == ("Cut sho", None, 0)


async def test_thinking_is_rendered_back_and_the_effort_reaches_the_template(thinker):
    thinker.says("<think>Hm.</think>Noon.")
    answer = (await thinker.chat()).choices[0].message
    for turn in answer, {"role": "assistant", "content": "Noon.", "reasoning": "Hm."}:
        await thinker.chat(messages=[turn], reasoning_effort="none")
        assert thinker.prompt() == "assistant:<think>Hm.</think>Noon.|assistant:<think></think>"


async def test_the_thinking_field_turns_thinking_off_and_on(thinker):
    thinker.says("Noon.")
    for fields, header in [
        ({"thinking": {"type": "disabled"}}, "|assistant:<think></think>"),
        ({"thinking": {"type": "disabled", "budget_tokens": 0}, "reasoning_effort": "high"}, "<think></think>"),
        ({"thinking": {"type": "enabled"}, "reasoning_effort": "none"}, "|assistant:"),
        ({"thinking": {}}, "|assistant:"),
    ]:
        await thinker.message(False, **fields)
        assert thinker.prompt().endswith(header)
    await thinker.message(False, guided_choice=["yes"], thinking={"type": "enabled"})
    assert thinker.allows("<think>Hm.</think>yes")


async def test_a_model_that_does_not_think_refuses_only_to_be_told_to(rig):
    rig.says("Noon.")
    assert parts(await rig.message(False, thinking={"type": "disabled"})) == (None, "Noon.", 0)
    assert (await rig.post(thinking={"type": "disabled"})).status == 200
    assert (await rig.post(thinking={"type": "enabled"})).status == 400
    for asked in {"type": "enabled"}, {"type": "enabled", "budget_tokens": 1024}, True:
        with pytest.raises(openai.BadRequestError) as refusal:
            await rig.message(False, thinking=asked)
        assert (refusal.value.param, refusal.value.code) == ("thinking", "unsupported_parameter")


async def test_a_format_binds_the_content_and_not_the_thinking(thinker):
    thinker.says("Hm.</think>yes")
    texts = ["yes", "<think>\nHm, no.\n</think>\n\nyes", "Hm.</think>yes", "<think>Hm.</think>no"]
    for fields, allowed in ({}, texts[:1]), ({"reasoning_effort": "low"}, texts[:2]):
        await thinker.message(False, guided_choice=["yes"], **fields)
        assert list(filter(thinker.allows, texts)) == allowed
    assert parts(await thinker.message(False, guided_choice=["yes"], **OPENED)) == ("Hm.", "yes", 0)
    assert (thinker.allows("Hm.</think>yes"), thinker.allows("yes")) == (True, False)


async def test_strict_tools_bind_the_calls_after_the_thinking(thinker):
    thinker.says("Noon.")
    await thinker.message(False, tools=[{"type": "function", "function": CLOCK | {"strict": True}}])
    wrong = CALL.replace("{}", '{"a": 1}')
    right = ["Noon.", CALL, f"<think>\nHm.\n</think>\n\n{CALL}\n{CALL}", f"<think>{wrong}</think>Noon."]
    right += ['[TOOL_CALLS][{"name": "clock", "arguments": {}}]']
    assert list(filter(thinker.allows, [*right, wrong, f"<think>Hm.</think>\n\n{wrong}"])) == right


async def test_a_model_that_does_not_think_keeps_such_tags_in_its_content(rig):
    rig.says("<think>Hm.</think>")
    assert parts(await rig.message(False, reasoning_effort="none")) == (None, "<think>Hm.</think>", 0)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from(["<think>", "</think>", "\n", "a", "<", "</th"]), max_size=8), st.integers(1, 9))
def test_the_parts_do_not_depend_on_how_the_text_is_cut(words, step):
    text = "".join(words)
    expected = (text, "")
    if text.lstrip().startswith("<think>"):
        thought, _, content = text.lstrip().removeprefix("<think>").partition("</think>")
        expected = (content.lstrip("\n"), thought.strip("\n"))
    for shown, wanted in ("apart", expected), ("in_content", (text, "")):
        reader = ReasoningParser(PlainTextParser(), False, shown)
        deltas = [reader.feed(text[at : at + step], False) for at in range(0, len(text), step)]
        whole = joined([*deltas, reader.feed("", True)])
        assert (whole.content, whole.reasoning) == wanted
