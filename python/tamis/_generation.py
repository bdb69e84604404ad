"""How text is generated: the settings, and the answers."""

import json
import operator
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias, TypedDict

from ._grammar import Schema

_IGNORE_EOS, _LOGPROBS, _SPARE_PROMPT, _PROMPT_ONLY = 1, 2, 4, 8  # TAMIS_REQUEST_ bits

Reason: TypeAlias = Literal["stop", "tool_calls", "length", "error"]


class Settings(TypedDict, total=False):
    """The keywords of Model.generate and Model.chat. Plan has their defaults."""

    max_tokens: int | None
    stop: str | Iterable[str] | None
    ignore_eos: bool
    seed: int | None
    temperature: float
    top_k: int
    top_p: float
    min_p: float
    temp_last: bool
    repetition_penalty: float
    frequency_penalty: float
    presence_penalty: float
    repeat_last_n: int
    logit_bias: Mapping[int, float] | None
    spare_prompt: bool
    logprobs: int | None
    cache_key: str | bytes
    json_schema: Schema | None
    regex: str | None
    choices: Iterable[str] | None


def whole_number(name: str, value: int, least: int, most: int = 2**31 - 1) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}") from None
    if not least <= number <= most:
        raise ValueError(f"{name} must be from {least} to {most}, not {number}")
    return number


class Plan:
    """Settings with the command's defaults filled in. The library checks the sampler's own."""

    def __init__(
        self,
        is_chat: bool = False,
        is_constrained: bool = False,
        grammar: object | None = None,
        /,
        *,
        max_tokens: int | None = None,
        stop: str | Iterable[str] | None = None,
        ignore_eos: bool = False,
        seed: int | None = None,
        temperature: float = 0.8,
        top_k: int = 40,
        top_p: float = 0.95,
        min_p: float = 0.05,
        temp_last: bool = False,
        repetition_penalty: float = 1.0,
        frequency_penalty: float = 0.0,
        presence_penalty: float = 0.0,
        repeat_last_n: int = 64,
        logit_bias: Mapping[int, float] | None = None,
        spare_prompt: bool = False,
        logprobs: int | None = None,
        cache_key: str | bytes = b"",
    ) -> None:
        limit = 0 if max_tokens is None else whole_number("max_tokens", max_tokens, 0)
        self.only_reads = max_tokens is not None and limit == 0
        stops = (stop,) if isinstance(stop, str) else tuple(stop or ())
        if not all(isinstance(text, str) for text in stops):
            raise TypeError("stop takes a str, or several")
        if "" in stops:
            raise ValueError("a stop string cannot be empty")
        recent = whole_number("repeat_last_n", repeat_last_n, -1, 2**20 - 1)
        penalties = (repetition_penalty, frequency_penalty, presence_penalty) if recent else (1, 0, 0)
        self._seed = None if seed is None else whole_number("seed", seed, 0, 2**64 - 1)
        self.is_constrained = is_constrained
        self.stops = stops  # a chat's go into its request, as its constraint does
        self.has_logprobs = logprobs is not None
        if not isinstance(cache_key, str | bytes):
            raise TypeError(f"cache_key takes a str or bytes, not {type(cache_key).__name__}")
        flags = _IGNORE_EOS * bool(ignore_eos) | _SPARE_PROMPT * bool(spare_prompt)
        self._arguments = (
            flags | _LOGPROBS * self.has_logprobs | _PROMPT_ONLY * self.only_reads,
            limit,
            temperature,
            whole_number("top_k", top_k, 0),
            top_p,
            min_p,
            temp_last,
            (*penalties, max(recent, 0)),
            tuple((logit_bias or {}).items()),
            () if is_chat else stops,
            grammar,
            whole_number("logprobs", logprobs or 0, 0, 256),
            cache_key.encode() if isinstance(cache_key, str) else cache_key,
        )

    def arguments(self) -> tuple[Any, ...]:
        """For one request, which gets a fresh seed unless one was given."""
        return (secrets.randbits(64) if self._seed is None else self._seed, *self._arguments)


@dataclass(frozen=True)
class ToolCall:
    """A call that the model asks for. The message with its result gives the id as "tool_call_id"."""

    id: str
    name: str
    arguments: dict[str, Any]


class Delta(NamedTuple):
    """A piece of a chat's answer. Exactly one of its fields is set."""

    text: str = ""
    reasoning: str = ""
    tool_call: ToolCall | None = None


@dataclass(frozen=True)
class Answer:
    """A result of Model.generate_many or Model.chat_many, or the whole of a ChatStream.

    tokens are those that were generated, with any that ended the text or spelled a stop string.
    finish_reason is "stop" for those two endings, or "tool_calls" if the model ended with calls; "length" at
    max_tokens, or if the context or the memory is full; and "error" if this request failed, which `error`
    then explains.
    """

    text: str
    tokens: list[int]
    finish_reason: Reason
    prompt_tokens: int
    generated_tokens: int
    cached_tokens: int = field(compare=False)  # of the prompt's, those that did not have to run
    error: str | None = None
    reasoning: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    drafted_tokens: int = field(default=0, compare=False)
    accepted_tokens: int = field(default=0, compare=False)  # of those
    logprobs: list[float] | None = None  # of each token, if they were asked for
    top_logprobs: list[dict[int, float]] | None = None  # of the likeliest at each position, in that order

    @property
    def message(self) -> dict[str, Any]:
        """The assistant's message, to add to the conversation."""
        calls = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": json.dumps(call.arguments, ensure_ascii=False)},
            }
            for call in self.tool_calls
        ]
        message = {"role": "assistant", "content": self.text or (None if calls else "")}
        more = {"reasoning_content": self.reasoning, "tool_calls": calls}
        return {**message, **{name: value for name, value in more.items() if value}}
