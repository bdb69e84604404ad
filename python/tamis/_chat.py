"""Chat requests as the library takes them, and the stream of an answer."""

import json
import os
from array import array
from collections.abc import Generator, Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

from . import _native
from ._engine import Event, Finish, Job, answer_of
from ._generation import Answer, Delta, Settings

Messages: TypeAlias = str | Iterable[Mapping[str, Any]]

_ROLES = ("system", "user", "assistant", "tool", "developer", "function", "ipython", "observation")


class ChatSettings(Settings, total=False):
    """The keywords of Model.chat, besides chat_template."""

    tools: Iterable[Mapping[str, Any]] | None
    tool_choice: str | Mapping[str, Any] | None
    parallel_tool_calls: bool | None
    thinking: bool | None
    reasoning_effort: str | None
    chat_template_kwargs: Mapping[str, Any] | None


def _check_message(message: Mapping[str, Any]) -> Mapping[str, Any]:
    if not isinstance(message, Mapping) or not (
        isinstance(message.get("content"), str | list | tuple)
        or (message.get("content") is None and message.get("tool_calls"))
    ):
        raise TypeError('a message must be like {"role": "user", "content": "Hello"}, with a str for content')
    if message.get("role") not in _ROLES:
        raise ValueError(f"a message's role is system, user, assistant or tool, not {message.get('role')!r}")
    return message


def _plain(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"messages and tools can hold only what JSON can, not {type(value).__name__}")


class Chat:
    """A template, and all of a request but its messages."""

    def __init__(
        self, model: object, template: str | os.PathLike[str] | None, members: dict[str, Any]
    ) -> None:
        name: str | None
        jinja: str | None
        if isinstance(template, os.PathLike):
            name, jinja = None, Path(template).read_text(encoding="utf-8-sig")
        else:
            name, jinja = (None, template) if template and "{" in template else (template, None)
        self._model, self._members, self._source = model, members, (name, jinja)

    @cached_property
    def _template(self) -> object:
        return _native.chat_template_create(self._model, *self._source)

    def job(self, messages: Messages) -> Job:
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        request = self._members | {"messages": list(map(_check_message, messages))}
        text = json.dumps(request, ensure_ascii=False, default=_plain)
        reply, tokens = _native.reply_create(self._model, self._template, text)
        return Job(array("i", tokens), reply)


def take_members(settings: dict[str, Any]) -> dict[str, Any]:
    """Removes the settings that only a chat has, and returns them as the members of a request."""
    names = ChatSettings.__optional_keys__ - Settings.__optional_keys__
    members = {name: settings.pop(name, None) for name in names}
    if isinstance(members["tools"], str | Mapping):
        raise TypeError("tools takes a list of tools")
    if members["tools"] is not None:
        members["tools"] = list(members["tools"])
    if isinstance(members["tool_choice"], str) and members["tool_choice"] not in ("auto", "required", "none"):
        members["tool_choice"] = {"function": {"name": members["tool_choice"]}}
    return members


def _deltas_of(events: Generator[Event, None, None], seen: list[Event]) -> Generator[Delta, None, None]:
    try:
        for event in events:
            seen.append(event)
            yield from event.parts()
    finally:
        events.close()


class ChatStream(Generator[str, None, None]):
    """The text of an answer, in pieces. deltas() and answer() also give its reasoning and tool calls."""

    def __init__(
        self, prompt_tokens: int, events: Generator[Event, None, None], has_logprobs: bool = False
    ) -> None:
        self._prompt_tokens, self._has_logprobs = prompt_tokens, has_logprobs
        self._events: list[Event] = []
        self._deltas = _deltas_of(events, self._events)

    def __next__(self) -> str:
        for delta in self._deltas:
            if delta.text:
                return delta.text
        raise StopIteration

    def send(self, value: None, /) -> str:
        return next(self)

    def throw(self, *exception: Any) -> str:
        return self._deltas.throw(*exception).text

    def close(self) -> None:
        self._deltas.close()

    def deltas(self) -> Iterator[Delta]:
        """The rest of the stream, with its reasoning and calls."""
        return self._deltas

    def answer(self) -> Answer:
        """Reads to the end, and gives the whole answer. That of a closed stream ends for its length."""
        for _ in self._deltas:
            pass
        return answer_of(
            self._prompt_tokens, self._events or [Event(-1, b"", Finish.LENGTH, 0, None)], self._has_logprobs
        )
