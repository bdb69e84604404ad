"""A model's engine, which all its streams, batches and threads share."""

import json
import os
from array import array
from collections.abc import Generator, Iterable, Iterator, Sequence
from enum import IntEnum
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from . import _native
from ._generation import Answer, Delta, Plan, Reason, ToolCall

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Value = TypeVar("Value")

_TEXT, _REASONING = 1, 2  # TAMIS_DELTA_ kinds


def unless_closed(value: Value | None) -> Value:
    if value is None:
        raise ValueError("the model is closed")
    return value


class Finish(IntEnum):
    """tamis_finish."""

    NONE = 0
    END = 1
    STOP = 2
    LENGTH = 3
    CONTEXT = 4
    MEMORY = 5
    ERROR = 6


class Event(NamedTuple):
    """A part of tamis_event. The text ends between characters, and the token is -1 if there is none."""

    token: int
    text: bytes
    finish: int
    cached_tokens: int
    error: Exception | None
    deltas: Sequence[tuple[int, str, str, str]] = ()  # of a chat, in place of text: kind, text, name and id
    drafted_tokens: int = 0
    accepted_tokens: int = 0
    logprob: float = 0
    top_tokens: bytes | None = None  # of int32
    top_logprobs: bytes | None = None  # of float32

    def top(self) -> dict[int, float]:
        return dict(
            zip(array("i", self.top_tokens or b""), array("f", self.top_logprobs or b""), strict=True)
        )

    def parts(self) -> Iterator[Delta]:
        for kind, text, name, call_id in self.deltas:
            if kind in (_TEXT, _REASONING):
                yield Delta(text=text) if kind == _TEXT else Delta(reasoning=text)
            else:
                yield Delta(tool_call=ToolCall(call_id, name, json.loads(text)))


class Job(NamedTuple):
    """A prompt and, for a chat, the native reply that reads its answer."""

    prompt: "array[int]"
    reply: object | None = None


def answer_of(prompt_tokens: int, events: list[Event], has_logprobs: bool) -> Answer:
    drawn, last = [event for event in events if event.token >= 0], events[-1]
    parts = [part for event in events for part in event.parts()]
    calls = [part.tool_call for part in parts if part.tool_call]
    plain = b"".join(event.text for event in events).decode(errors="replace")
    reason: Reason = "stop" if last.finish in (Finish.END, Finish.STOP) else "length"
    return Answer(
        text=plain + "".join(part.text for part in parts),
        tokens=[event.token for event in drawn],
        finish_reason="error"
        if last.error
        else "tool_calls"
        if calls and last.finish == Finish.END
        else reason,
        prompt_tokens=prompt_tokens,
        generated_tokens=len(drawn),
        cached_tokens=last.cached_tokens,
        error=str(last.error) if last.error else None,
        reasoning="".join(part.reasoning for part in parts),
        tool_calls=calls,
        drafted_tokens=last.drafted_tokens,
        accepted_tokens=last.accepted_tokens,
        logprobs=[event.logprob for event in drawn] if has_logprobs else None,
        top_logprobs=[event.top() for event in drawn] if has_logprobs else None,
    )


class Engine:
    """Any thread may use it or close it. Its memory goes once no native call is using it."""

    def __init__(self, model: object) -> None:
        self._handle: object | None
        self._handle, self.context_length = _native.engine_create(model)
        self._process = os.getpid()

    @property
    def is_inherited(self) -> bool:
        """Whether it came through a fork, which a thread that was using it did not survive."""
        return self._process != os.getpid()

    def close(self) -> None:
        self._handle = None

    def logits(self, tokens: "array[int]", logits: "NDArray[np.float32]") -> None:
        """Fills logits with the rows of the last tokens."""
        _native.engine_logits(self._open(), tokens.tobytes(), len(logits), logits.ctypes.data)

    def stream(self, job: Job, plan: Plan) -> Generator[Event, None, None]:
        """One request's events, up to the one with a finish. Closing it cancels the request."""
        ids: list[int] = []
        events: list[_native.Event] = []
        try:
            _native.engine_submit(
                self._open(), ids, events, True, job.prompt.tobytes(), job.reply, plan.arguments()
            )
            while True:
                self._open()
                while not events:
                    _native.engine_step(self._open(), ids[0], events, 0)
                event = Event(*events.pop(0))
                yield event
                if event.finish:
                    return
        finally:
            self._cancel(ids)

    def run(self, jobs: Iterable[Job], plan: Plan) -> list[list[Event]]:
        """All the events of each request. They run together."""
        ids: list[int] = []
        lists: list[list[_native.Event]] = []
        try:
            for prompt, reply in jobs:
                lists.append([])
                _native.engine_submit(
                    self._open(), ids, lists[-1], False, prompt.tobytes(), reply, plan.arguments()
                )
            for request, events in zip(ids, lists, strict=True):
                while not ((known := len(events)) and Event(*events[known - 1]).finish):
                    _native.engine_step(self._open(), request, events, known)
        finally:
            self._cancel(ids)
        return [list(map(Event._make, events)) for events in lists]

    def _open(self) -> object:
        if self.is_inherited:
            raise RuntimeError("this stream began before a fork; start a new one in this process")
        return unless_closed(self._handle)

    def _cancel(self, ids: list[int]) -> None:
        if (handle := self._handle) is not None and not self.is_inherited:
            _native.engine_cancel(handle, ids)
