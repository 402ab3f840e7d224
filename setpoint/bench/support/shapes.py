"""The requests of the differential test. A server may refuse one, and then the gateway must pass on its refusal."""

from typing import Any

from engine.gateway.api.bodies import CHAT, COMPLETIONS

Body = dict[str, Any]
_PIXEL = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"
)
_CITY = {"type": "object", "properties": {"city": {"enum": ["Paris", "Rome"]}}, "required": ["city"]}
_SCHEMA = _CITY | {"additionalProperties": False}
_TOOLS = [{"type": "function", "function": {"name": "weather", "description": "The weather", "parameters": _SCHEMA}}]
_CALL = {"id": "abcdefghi", "type": "function", "function": {"name": "weather", "arguments": '{"city": "Rome"}'}}
_STORY = "Nothing happened that day. " * 60


def _user(content: object) -> Body:
    return {"role": "user", "content": content}


def _image(url: str) -> Body:
    return {
        "messages": [_user([{"type": "text", "text": "What is it?"}, {"type": "image_url", "image_url": {"url": url}}])]
    }


_QUESTION = _user("What is the capital of France?")
_CHATS: dict[str, Body] = {
    "plain": {},
    "to its end": {"max_tokens": 24},
    "one token": {"max_tokens": 1},
    "max_completion_tokens": {"max_tokens": None, "max_completion_tokens": 3},
    "system message": {"messages": [{"role": "system", "content": "Answer in one word."}, _QUESTION]},
    "several turns": {"messages": [_QUESTION, {"role": "assistant", "content": "Paris."}, _user("And of Italy?")]},
    "text parts": {"messages": [_user([{"type": "text", "text": "Count"}, {"type": "text", "text": "to five."}])]},
    "characters of several tokens": {"messages": [_user("Repeat: 日本語 😀")], "max_tokens": 10},
    "long prompt": {"messages": [_user(_STORY + "What is the capital of Italy?")]},
    "continued message": {
        "messages": [_QUESTION, {"role": "assistant", "content": "It is"}],
        "continue_final_message": True,
        "add_generation_prompt": False,
    },
    "stop string": {"stop": ["France"]},
    "stop string never completed": {"stop": ["France is not"], "max_tokens": 4},
    "stop at once": {"stop": ["The"]},
    "stop token": {"stop_token_ids": [282]},
    "seeded sampling": {"temperature": 0.9, "seed": 7, "top_p": 0.9, "top_k": 20, "min_p": 0.05},
    "penalties": {"presence_penalty": 1, "frequency_penalty": 1, "repetition_penalty": 1.3},
    "logit_bias": {"logit_bias": {"504": -100}},
    "min_tokens and ignore_eos": {"min_tokens": 12, "max_tokens": 12, "ignore_eos": True},
    "two choices": {"n": 2, "temperature": 0.5, "seed": 3, "top_k": 1},
    "logprobs": {"logprobs": True},
    "top_logprobs": {"logprobs": True, "top_logprobs": 3},
    "token ids": {"return_token_ids": True},
    "prompt_logprobs": {"prompt_logprobs": 0},
    "JSON object": {"response_format": {"type": "json_object"}},
    "JSON schema": {
        "response_format": {"type": "json_schema", "json_schema": {"name": "city", "schema": _SCHEMA}},
        "max_tokens": 16,
    },
    "choice": {"structured_outputs": {"choice": ["Paris", "Rome"]}},
    "grammar": {"grammar": 'root ::= "yes" | "no"'},
    "tools": {"tools": _TOOLS},
    "required tool": {"tools": _TOOLS, "tool_choice": "required", "max_tokens": 24},
    "named tool": {
        "tools": _TOOLS,
        "tool_choice": {"type": "function", "function": {"name": "weather"}},
        "max_tokens": 16,
    },
    "tool result": {
        "tools": _TOOLS,
        "messages": [
            _user("How is the weather in Rome?"),
            {"role": "assistant", "content": None, "tool_calls": [_CALL]},
            {"role": "tool", "tool_call_id": _CALL["id"], "content": "sunny"},
        ],
    },
    "template arguments": {"chat_template_kwargs": {"enable_thinking": False}},
    "usage": {"stream_options": {"include_usage": True}},
    "no usage": {"stream_options": {"include_usage": False}},
    "running usage": {"stream_options": {"include_usage": True, "continuous_usage_stats": True}},
    "timings": {"timings_per_token": True},
    "unknown field": {"no_such_field": {"a": [1]}},
    "image": _image(_PIXEL),
    "image of 5 MB": _image(_PIXEL.rstrip("=") + "A" * 5_000_000),
    "bad temperature": {"temperature": "warm", "seed": 1},  # llama-server samples at its default
    "no message": {"messages": []},
}
_COMPLETIONS: dict[str, Body] = {
    "plain": {},
    "token ids": {"prompt": [504, 3575, 282, 4649, 314]},
    "long prompt": {"prompt": _STORY + "The capital of Italy is"},
    "two prompts": {"prompt": ["1, 2, 3,", "a, b, c,"]},
    "stop string": {"stop": "5"},
    "echo": {"echo": True},
    "logprobs": {"logprobs": 2},
    "logprobs of none but the chosen": {"logprobs": 0},
    "echo with logprobs": {"echo": True, "logprobs": 1},
    "usage": {"stream_options": {"include_usage": True}},
    "suffix": {"suffix": "9"},
    "too long": {"prompt": [1000] * 40_000},
}
_GREEDY = {"temperature": 0, "max_tokens": 6}
SHAPES: dict[str, tuple[str, Body]] = {
    **{f"chat, {name}": (CHAT, _GREEDY | {"messages": [_QUESTION]} | body) for name, body in _CHATS.items()},
    **{
        f"completion, {name}": (COMPLETIONS, _GREEDY | {"prompt": "1, 2, 3,"} | body)
        for name, body in _COMPLETIONS.items()
    },
}
