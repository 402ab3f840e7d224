"""What an embedded worker does with each request field of OpenAI, vLLM, SGLang and llama.cpp.

A field that is in none of their APIs is ignored. docs/reference/request-fields.md is generated from this table.
"""

from typing import Any, NamedTuple

import msgspec

from engine.gateway.errors import unsupported


class Fields(NamedTuple):
    names: str  # separated by spaces
    note: str
    neutral: tuple[object, ...] = (False, "", [], {})  # of a refused field: values that ask for nothing; 0 is False


HONOURED = (
    Fields("prompt", "A text, a list of token ids, or a list of either."),
    Fields("messages", "Roles `system`, `developer`, `user`, `assistant`, `tool` and `function`. Content is text."),
    Fields(
        "max_completion_tokens max_tokens n_predict",
        "The default is 16, and for chat the rest of the context. An `n_predict` of -1 is the rest too.",
    ),
    Fields("min_tokens", "No end token, stop token or stop string ends the answer sooner. A finished format does."),
    Fields("temperature", "0 to 2; 0 is greedy. The default is 1."),
    Fields("min_p top_k top_p", "Applied in this order, after the temperature. A `top_k` of 0 or -1 is off."),
    Fields("presence_penalty frequency_penalty", "-2 to 2."),
    Fields("repetition_penalty repeat_penalty", "0.01 to 10, over the whole prompt and answer."),
    Fields("seed", "Choice *i* of a prompt uses `seed` + *i*. -1 means no seed."),
    Fields("stop", "Ends the content, also when it spans tokens. It is not looked for in thinking or in a tool call."),
    Fields("stop_token_ids", "More end tokens. They do not cut a forced tool call short."),
    Fields("include_stop_str_in_output no_stop_trim", "Keeps the stop string or stop token in the text."),
    Fields("ignore_eos", "Has no effect under a format."),
    Fields("skip_special_tokens", "False shows special tokens in the text."),
    Fields("add_special_tokens", "False leaves the start token off a `prompt`. For chat, true is refused."),
    Fields("n", "A prompt counts once in `usage`."),
    Fields("logprobs top_logprobs", "In each route's own shape. The end token counts in `usage` but is not listed."),
    Fields("echo", "Repeats the `prompt`. It is refused with `logprobs`, and for chat."),
    Fields("stream stream_options", "`include_usage` adds a last chunk, the only one with `usage`."),
    Fields("response_format", "`text`, `json_object` or `json_schema`."),
    Fields("structured_outputs", "One of `json`, `json_object`, `regex`, `choice` and `grammar`."),
    Fields("guided_json json_schema", "A JSON schema, as an object or as text."),
    Fields("guided_regex regex", "A regular expression for the whole answer, without lookarounds."),
    Fields("guided_choice", "A list of the possible answers."),
    Fields("guided_grammar grammar ebnf", "A grammar in GBNF or Lark."),
    Fields("tools tool_choice parallel_tool_calls", "Function tools, with `strict` and `allowed_tools`."),
    Fields("functions function_call", "The older form of tools. The answer then has a `function_call`."),
    Fields("chat_template_kwargs", 'Variables for the template, such as `{"enable_thinking": false}`.'),
    Fields("add_generation_prompt", "False leaves out the header of the assistant's turn."),
    Fields("continue_final_message", "The answer continues the last message."),
    Fields(
        "reasoning_effort",
        "Sets the template's `reasoning_effort` and `enable_thinking`. It is refused if the template reads neither.",
    ),
    Fields(
        "thinking",
        'In a chat, `{"type": "disabled"}` is a `reasoning_effort` of `none`, and `{"type": "enabled"}` one of '
        "`medium` unless another is given. A budget is refused.",
    ),
    Fields("include_reasoning", "False leaves the thinking out of the answer."),
    Fields("separate_reasoning reasoning_format", "False, or `none`, leaves the thinking in `content`."),
    Fields("cache_salt", "Cached prefixes are shared only among requests with the same salt."),
)

IGNORED = (
    Fields("model", "Chooses among several models. A cluster with one model answers to any name."),
    Fields(
        "user safety_identifier metadata store request_id rid session_id custom_labels",
        "Labels for a provider's own records.",
    ),
    Fields("priority service_tier id_slot", "The request's class decides when and where it runs."),
    Fields(
        "prompt_cache_key prompt_cache_retention prompt_cache_options cache_prompt n_cache_reuse prediction "
        "backend_sampling guided_decoding_backend t_max_prompt_ms",
        "Hints about speed.",
    ),
    Fields("n_keep n_discard", "They steer context shifts, and a request that does not fit the context is refused."),
    Fields(
        "stream_interval stream_reasoning timings_per_token return_progress return_cached_tokens_details "
        "return_spec_tokens_details",
        "They change how a stream is cut into chunks, or add statistics.",
    ),
    Fields("spaces_between_special_tokens", "Tokens are joined as the model wrote them."),
    Fields(
        "media_io_kwargs mm_processor_kwargs mm_payload return_mm_kwargs images_config video_config "
        "max_dynamic_patch min_dynamic_patch use_audio_in_video doc_split_options",
        "Settings for images, sound and documents, which are refused.",
    ),
    Fields(
        "length_penalty truncation_side mirostat_tau mirostat_eta dynatemp_exponent xtc_threshold dry_base "
        "dry_allowed_length dry_penalty_last_n dry_sequence_breakers adaptive_decay grammar_type grammar_triggers "
        "reasoning_budget_start_tag reasoning_budget_end_tag reasoning_budget_message post_sampling_probs "
        "routed_experts_prompt_start routed_experts_start_len sampling_logprobs_mode "
        "return_flat_raw_top_logprobs_b64 return_flat_raw_sampling_mask_b64",
        "They tune a feature whose own field is refused.",
    ),
)

_SAMPLERS = "use temperature, min_p, top_k, top_p and the penalties"
REFUSED = (
    Fields("logit_bias allowed_token_ids bad_words", "to restrict the answer, use structured_outputs"),
    Fields("use_beam_search", "for several answers, use n"),
    Fields("best_of n_cmpl", "for several answers, use n", (1,)),
    Fields("mirostat dynatemp_range xtc_probability dry_multiplier min_keep samplers repetition_detection", _SAMPLERS),
    Fields("typical_p", _SAMPLERS, (1,)),
    Fields("top_n_sigma adaptive_target", _SAMPLERS, (-1,)),
    Fields("repeat_last_n", "penalties count the whole text", (-1,)),
    Fields("stop_regex n_indent", "use stop"),
    Fields("t_max_predict_ms", "use max_tokens", (-1, 0)),
    Fields("thinking_token_budget thinking_budget_tokens reasoning_budget_tokens", "use max_tokens", (-1,)),
    Fields("verbosity", "ask for it in a message", ("medium",)),
    Fields("truncate_prompt_tokens", "shorten the prompt", ()),
    Fields("suffix input_prefix input_suffix input_extra input_ids prompt_embeds", "give the whole prompt"),
    Fields("chat_template documents task generation_prompt", "render the prompt yourself, and use /v1/completions"),
    Fields("chat_format chat_parser parse_tool_calls preserved_tokens", "the gateway reads tool calls itself"),
    Fields("guided_whitespace_pattern structural_tag grammar_lazy", "use a grammar for the whole answer"),
    Fields("prompt_logprobs", "only the answer's tokens have log probabilities", ()),
    Fields("n_probs logprob_token_ids return_flat_raw_output_top_logprobs", "use logprobs"),
    Fields(
        "return_token_ids return_tokens return_tokens_as_token_ids return_token_offsets return_prompt_text "
        "return_prompt_token_ids return_input_ids_in_sglext return_output_ids_in_sglext return_hidden_states "
        "return_routed_experts return_meta_info return_sampling_mask return_flat_raw_sampling_mask response_fields",
        "the answer has OpenAI's fields only",
    ),
    Fields("modalities", "the model writes text only", (["text"],)),
    Fields("audio", "the model writes text only"),
    Fields("web_search_options moderation", "there are no hosted tools", ()),
    Fields("lora lora_path", "merge the adapter into the checkpoint"),
    Fields("extra_key", "use cache_salt"),
    Fields(
        "custom_logit_processor custom_params vllm_xargs session_params kv_transfer_params ec_transfer_params "
        "watermark watermarking",
        "it needs that engine, as an external worker",
    ),
)

REFUSED_BY_NAME = {name: fields for fields in REFUSED for name in fields.names.split()}
# Decodes a body to its refused fields, and skips the others unread.
Refusable: Any = msgspec.defstruct("Refusable", [(name, Any, None) for name in REFUSED_BY_NAME])


def refuse(given: msgspec.Struct) -> None:
    """Raises an ApiError for the first field of a `Refusable` that asks for something."""
    for name, fields in REFUSED_BY_NAME.items():
        value = getattr(given, name)
        if value is not None and value not in fields.neutral:
            raise unsupported(name, fields.note)
