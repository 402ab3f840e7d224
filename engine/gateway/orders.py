"""From a request's body to what the workers are asked for, in token ids."""

from pathlib import Path
from typing import NamedTuple

import jinja2

from engine.checkpoint import ChatFormat, ModelError, load_tokenizer, read_chat_format
from engine.gateway import limits
from engine.gateway.bodies import Body, ChatBody, CompletionBody
from engine.gateway.chat import ChatTemplate
from engine.gateway.errors import ApiError, invalid
from engine.gateway.schemas import output_schema
from engine.gateway.vocabulary import Vocabulary
from engine.messages import Sampling

_COMPLETION_TOKENS = 16  # OpenAI's default; a chat may run to the end of the context


class Order(NamedTuple):
    """A valid request. Choice i answers prompt i // n."""

    prompts: list[list[int]]
    n: int
    sampling: Sampling
    stops: tuple[str, ...]
    tenant: str
    stream: bool
    starts_text: bool  # the answer is a text of its own, and does not continue the prompt's
    echoes: list[str]  # for each prompt, if it is to be repeated


class Orders:
    """Makes orders for one model. It holds no state of a request, so any thread may use it."""

    def __init__(self, vocabulary: Vocabulary, chat: ChatFormat) -> None:
        self.vocabulary = vocabulary
        self._end_tokens = tuple(sorted(chat.end_ids))
        self._template = ChatTemplate(chat.template, chat.special_tokens, vocabulary.defuse) if chat.template else None

    @classmethod
    def load(cls, path: Path) -> "Orders":
        try:
            return cls(Vocabulary(load_tokenizer(path)), read_chat_format(path))
        except jinja2.TemplateError as error:
            raise ModelError(f"the chat template of {path} does not compile: {error}") from error

    def make(self, body: ChatBody | CompletionBody, context_tokens: int) -> Order:
        """Raises an ApiError that names what is wrong with the request."""
        max_tokens = body.max_completion_tokens or body.max_tokens
        echoes = []
        if isinstance(body, ChatBody):
            prompts = [self._chat_prompt(body, context_tokens)]
        else:
            given = _prompts(body)
            prompts = [self._tokens(prompt, context_tokens) for prompt in given]
            if body.echo:
                echoes = [prompt if isinstance(prompt, str) else self.vocabulary.text_of(prompt) for prompt in given]
        longest = max(map(len, prompts))
        room = context_tokens - longest
        if room < (max_tokens or 1):
            raise _too_long(f"the prompt has {longest} tokens and asks for {max_tokens or 1} more", context_tokens)
        max_tokens = max_tokens or (room if isinstance(body, ChatBody) else min(room, _COMPLETION_TOKENS))
        sampling = self._sampling(body, max_tokens, body.alternatives)
        tenant, is_chat = body.cache_salt or "", isinstance(body, ChatBody)
        return Order(prompts, body.n or 1, sampling, body.stops, tenant, bool(body.stream), is_chat, echoes)

    def _chat_prompt(self, body: ChatBody, context_tokens: int) -> list[int]:
        if self._template is None:
            raise invalid("this model has no chat template; use /v1/completions", "messages")
        tokens = self._encode(self._template.render(body), context_tokens, add_special_tokens=False)
        if not tokens:
            raise invalid("the model's chat template makes an empty prompt of these messages", "messages")
        return tokens

    def _tokens(self, prompt: str | list[int], context_tokens: int) -> list[int]:
        tokens = self._encode(prompt, context_tokens, add_special_tokens=True) if isinstance(prompt, str) else prompt
        if not prompt or not tokens:
            raise invalid("the prompt is empty", "prompt")
        for token in min(tokens), max(tokens):
            if not 0 <= token < self.vocabulary.size:
                raise invalid(f"token id {token} is outside the vocabulary, 0 to {self.vocabulary.size - 1}", "prompt")
        return tokens

    def _encode(self, text: str, context_tokens: int, add_special_tokens: bool) -> list[int]:
        tokens = self.vocabulary.encode(text, add_special_tokens, context_tokens)
        if tokens is None:
            raise _too_long(f"the prompt has more than {2 * context_tokens} tokens", context_tokens)
        return tokens

    def _sampling(self, body: Body, max_tokens: int, alternatives: int | None) -> Sampling:
        schema = output_schema(body)
        greedy = body.top_p == 0  # only the likeliest token is left
        return Sampling(
            max_tokens=max_tokens,
            temperature=0.0 if greedy else 1.0 if body.temperature is None else body.temperature,
            top_p=body.top_p or 1.0,
            top_k=max(body.top_k or 0, 0),
            presence_penalty=body.presence_penalty or 0.0,
            frequency_penalty=body.frequency_penalty or 0.0,
            repetition_penalty=body.repetition_penalty or 1.0,
            seed=body.seed,
            stop_tokens=() if body.ignore_eos and schema is None else self._end_tokens,
            logprobs=alternatives,
            json_schema=schema,
        )


def _prompts(body: CompletionBody) -> list[str | list[int]]:
    """A prompt is a text or a list of token ids, and the field holds one or a list of them."""
    if isinstance(body.prompt, str):
        return [body.prompt]
    prompts = [item for item in body.prompt if not isinstance(item, int)]
    if not prompts:
        return [[item for item in body.prompt if isinstance(item, int)]]
    if len(prompts) < len(body.prompt):
        raise invalid("the prompt mixes token ids with texts or lists", "prompt")
    if (choices := len(prompts) * (body.n or 1)) > limits.CHOICES:
        raise invalid(f"the prompts times n make {choices} choices; the limit is {limits.CHOICES}", "prompt")
    return prompts


def _too_long(cause: str, context_tokens: int) -> ApiError:
    message = f"{cause}, but the maximum context length is {context_tokens} tokens"
    return invalid(message, code="context_length_exceeded")
