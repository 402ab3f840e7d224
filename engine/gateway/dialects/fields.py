"""What becomes of each field of the two APIs. docs/reference/request-fields.md is generated from these tables."""

from typing import NamedTuple, TypeVar

from engine.gateway.api.fields import Fields
from engine.gateway.dialects.conversation import Json
from engine.gateway.errors import RequestError, invalid, unsupported

T = TypeVar("T")


class FieldTable(NamedTuple):
    """A field that is not listed goes into the chat request as it is, where chat's own rules hold."""

    translated: tuple[Fields, ...]
    ignored: tuple[Fields, ...]
    refused: tuple[Fields, ...]

    def passed_on(self, body: Json) -> Json:
        """Raises a RequestError for the first refused field that asks for something."""
        for fields in self.refused:
            for name in fields.names.split():
                if body.get(name) is not None and body[name] not in fields.neutral:
                    raise unsupported(name, fields.note)
        listed = {name for group in self for fields in group for name in fields.names.split()}
        return {name: value for name, value in body.items() if name not in listed and value is not None}


def needed(value: T | None, what: str, field: str, param: str) -> T:
    if value is None:
        raise invalid(f"{what} needs {field}", param)
    return value


def unsupported_type(param: str, what: str, kind: str, known: str) -> RequestError:
    return invalid(f"{what} of type {kind!r} is not supported; use {known}", param, "unsupported_value")


_ONE_ANSWER = Fields("n", "send one request for each answer", (1,))
_OLDER_TOOLS = Fields("functions function_call", "use tools")
_KEEPS_ALL = "Nothing is dropped from a conversation. One that does not fit the context is refused."

RESPONSES = FieldTable(
    translated=(
        Fields(
            "input",
            "A text, or items of type `message`, `function_call`, `function_call_output` and `reasoning`. Content is "
            "text, and for external workers also an `input_image` with an `image_url`.",
        ),
        Fields("instructions", "The system prompt. A later response does not inherit it."),
        Fields("previous_response_id store metadata", "See [stored responses](inference-api.md#stored-responses)."),
        Fields("max_output_tokens", "A response that reaches it is `incomplete`."),
        Fields("tools tool_choice", "Function tools, with `strict` and `allowed_tools`. Other tools are refused."),
        Fields(
            "text",
            "`format` is `text`, `json_object` or `json_schema`. `verbosity` is ignored, since the Agents SDK sends "
            "it by default.",
        ),
        Fields(
            "reasoning",
            "`effort` is chat's `reasoning_effort`. A reasoning item has the thinking itself in `content`, and no "
            "summary. A `mode` other than `standard` is refused.",
        ),
        Fields(
            "include top_logprobs",
            "`message.output_text.logprobs` adds log probabilities. The other values name nothing that is made here.",
        ),
        Fields("stream", "The events of OpenAI's API."),
    ),
    ignored=(
        Fields("safety_identifier access_programs storage_routing", "Labels for a provider's own records."),
        Fields("service_tier", "The request's class decides when and where it runs."),
        Fields("prompt_cache_key prompt_cache_retention prompt_cache_options image", "Hints about speed and size."),
        Fields("stream_options", "Events are never padded."),
        Fields("truncation context_management", _KEEPS_ALL),
        Fields("max_tool_calls background_options", "They tune hosted tools and `background`, which are refused."),
    ),
    refused=(
        Fields("background", "use /v1/batches"),
        Fields("conversation previous_input_messages", "use previous_response_id"),
        Fields("prompt messages", "give instructions and input"),
        Fields("moderation", "there are no hosted tools"),
        Fields("enable_response_messages", "the answer has OpenAI's fields only"),
        _ONE_ANSWER,
        _OLDER_TOOLS,
    ),
)

MESSAGES = FieldTable(
    translated=(
        Fields(
            "messages",
            "Blocks of type `text`, `tool_use`, `tool_result` and `thinking`, and for external workers also `image`. "
            "The answer continues a last message of the assistant.",
        ),
        Fields("system", "A text, or text blocks."),
        Fields("max_tokens", "Required, except by `count_tokens`."),
        Fields("stop_sequences", "llama-server does not say which one it met, so its answer ends with `end_turn`."),
        Fields("tools tool_choice", "The client's own tools, with `strict` and `input_examples`. Others are refused."),
        Fields(
            "thinking",
            "`disabled` is a `reasoning_effort` of `none`, and `adaptive` leaves it to the model. `enabled` passes "
            "`budget_tokens` on, which an embedded worker refuses. A `display` of `omitted` leaves the thinking out.",
        ),
        Fields("output_config output_format", "A JSON schema for the answer. `effort` is chat's `reasoning_effort`."),
        Fields("metadata", "`user_id` is chat's `user`."),
        Fields("stream", "The events of Anthropic's API. The input tokens are in `message_delta`."),
    ),
    ignored=(
        Fields("service_tier speed", "The request's class decides when and where it runs."),
        Fields("cache_control diagnostics", "Prefixes are cached without being marked."),
        Fields("billing_policy fallback_credit_token server_timeout_minutes", "Settings of a provider's account."),
        Fields("context_management", _KEEPS_ALL),
    ),
    refused=(
        Fields("container mcp_servers", "there are no hosted tools"),
        Fields("thread resumption compaction", "send the whole conversation"),
        Fields("fallbacks inference_geo", "the cluster file decides which workers serve a model"),
        Fields("logprobs top_logprobs", "use /v1/chat/completions"),
        _ONE_ANSWER,
        _OLDER_TOOLS,
    ),
)
