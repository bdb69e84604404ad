"""Language models: tokenizing, streaming text, and logits."""

import os
import re
import warnings
from array import array
from collections.abc import Callable, Collection, Generator, Iterable, Mapping
from contextlib import closing
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._chat import Chat, ChatSettings, ChatStream, Messages, take_members
from ._engine import Engine, Event, Finish, Job, answer_of, unless_closed
from ._generation import Answer, Plan, Settings, whole_number
from ._grammar import take_constraint
from ._locate import model_file
from ._vocabulary import Text

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

_AUTO, _CPU, _CUDA = range(3)
_CACHE_TYPES = "f16", "q8_0", "q4_0"  # in the order of tamis_cache_type
_SPECULATIONS = "auto", "off", "ngram", "model", "mtp"  # and of tamis_speculation
_DECODERS = "auto", "graph", "persistent"  # and of tamis_decoder
_ROPE_SCALINGS = "none", "linear", "yarn"  # and of tamis_rope_scaling, from 1

Prompt = TypeVar("Prompt")


def _read_device(device: str | None) -> tuple[int, int]:
    if device is None:
        return _AUTO, 0
    name = re.fullmatch(r"cpu|(cuda)(?::([0-9]{1,9}))?", str(device).lower())
    if not name:
        raise ValueError(f"device takes cpu, cuda or cuda:N, not {device!r}")
    return _CUDA if name[1] else _CPU, int(name[2] or 0)


def _warn_of_cut(event: Event, stacklevel: int) -> None:
    cause = "a stop string" if event.finish == Finish.STOP else "max_tokens"
    warnings.warn(f"{cause} cut the text short, so it may not be valid", RuntimeWarning, stacklevel + 1)


def _one_of(names: tuple[str, ...], argument: str, name: str) -> int:
    if not isinstance(name, str) or name.lower() not in names:
        others = ", ".join(f'"{other}"' for other in names[:-1])
        raise ValueError(f'{argument} must be {others} or "{names[-1]}", not {name!r}')
    return names.index(name.lower())


class Model:
    """A model, loaded onto a device. Threads may share it.

    path is a GGUF file, a Hugging Face folder, or a str "owner/repo[@REVISION][:TYPE]". The last two are
    downloaded and converted into the cache once, as by the command.

    device is "cpu", "cuda" or "cuda:N", by default the GPU if there is one. context_length is the most tokens
    in a prompt and its answer, by default the model's. threads is by default one a core.
    gpu_layers stay on the GPU, by default as many as fit, and the others are streamed to it.
    The experts of the first host_expert_layers stay in host memory, by default only if they do not fit.
    max_sequences is the most answers that are generated at once, and cache_bytes the most memory for their
    attention cache, which grows as it is used. cache_type_k and cache_type_v are how that stores keys and
    values: "f16", "q8_0" or "q4_0".

    speculate says where drafts come from, which speed up an answer and never change it: "auto", "off",
    "ngram", "model" or "mtp". draft_model is a smaller model with the same vocabulary, named as path is.
    max_drafts is the most that one answer has in a pass, from 1 to 7.

    batch is the most prompt tokens in a pass. decoder is "auto", or on a GPU "graph" or "persistent".

    rope_scaling ("none", "linear" or "yarn"), rope_factor and rope_original_context replace the file's, to
    stretch the model over a longer context.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        device: str | None = None,
        context_length: int | None = None,
        threads: int | None = None,
        gpu_layers: int | None = None,
        host_expert_layers: int | None = None,
        max_sequences: int | None = None,
        cache_bytes: int | None = None,
        cache_type_k: str = "f16",
        cache_type_v: str = "f16",
        speculate: str = "auto",
        draft_model: str | os.PathLike[str] | None = None,
        max_drafts: int | None = None,
        batch: int | None = None,
        decoder: str = "auto",
        rope_scaling: str | None = None,
        rope_factor: float | None = None,
        rope_original_context: int | None = None,
    ) -> None:
        backend, ordinal = _read_device(device)
        threads = 0 if threads is None else whole_number("threads", threads, 1, 1024)
        key_type = _one_of(_CACHE_TYPES, "cache_type_k", cache_type_k)
        value_type = _one_of(_CACHE_TYPES, "cache_type_v", cache_type_v)
        speculation = _one_of(_SPECULATIONS, "speculate", speculate)
        if _SPECULATIONS[speculation] not in ("auto", "model"):
            draft_model = None
        handle, on_gpu, vocabulary_size, bos = _native.model_load(
            model_file(path, threads),
            backend,
            ordinal,
            threads,
            0 if context_length is None else whole_number("context_length", context_length, 1, 2**24),
            -1 if gpu_layers is None else whole_number("gpu_layers", gpu_layers, 0),
            -1 if host_expert_layers is None else whole_number("host_expert_layers", host_expert_layers, 0),
            0 if max_sequences is None else whole_number("max_sequences", max_sequences, 1, 1024),
            0 if cache_bytes is None else whole_number("cache_bytes", cache_bytes, 1, 2**63 - 1),
            key_type,
            value_type,
            speculation,
            0 if max_drafts is None else whole_number("max_drafts", max_drafts, 1, 7),
            b"" if draft_model is None else model_file(draft_model, threads),
            0 if batch is None else whole_number("batch", batch, 1, 2**16),
            _one_of(_DECODERS, "decoder", decoder),
            0 if rope_scaling is None else 1 + _one_of(_ROPE_SCALINGS, "rope_scaling", rope_scaling),
            rope_factor or 0,
            whole_number("rope_original_context", rope_original_context or 0, 0, 2**24),
        )
        self._text = Text(handle, vocabulary_size, bos)
        del handle  # which a traceback would hold
        self._device = f"cuda:{ordinal}" if on_gpu else "cpu"
        stated = _native.model_sampling(self._text.handle)
        self._sampling_defaults: dict[str, Any] = {name: value for name, value, is_set in stated if is_set}
        try:
            self._engine = Engine(self._text.handle)
        except MemoryError as error:
            # The traceback must not hold the weights while the caller tries a shorter context.
            self._text.handle = None
            raise error.with_traceback(None) from None

    @property
    def device(self) -> str:
        """Where it runs: "cpu" or "cuda:N"."""
        return self._device

    @property
    def context_length(self) -> int:
        """The most tokens in a prompt and its answer."""
        return self._engine.context_length

    @property
    def vocabulary_size(self) -> int:
        """The number of logits. Ids run from 0."""
        return self._text.size

    @property
    def sampling_defaults(self) -> dict[str, Any]:
        """The settings that the model's makers recommend, which apply unless a call gives others."""
        return dict(self._sampling_defaults)

    @property
    def info(self) -> dict[str, Any]:
        """Its sizes and where its layers lie, by the names in C's tamis_model_info."""
        return _native.model_info(unless_closed(self._text.handle))

    def close(self) -> None:
        """Frees the model. Later calls, and unfinished streams, raise ValueError."""
        self._text.handle = None
        self._engine.close()

    def __enter__(self) -> "Self":
        unless_closed(self._text.handle)
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def tokenize(self, text: str, *, add_special: bool = True, parse_special: bool = False) -> list[int]:
        """The ids of a text.

        add_special adds the tokens that the model wants around a text, such as the one that begins it.
        With parse_special, text that spells a control token becomes it: never use it on untrusted text.
        """
        return self._text.tokenize(text, add_special, parse_special)

    def detokenize(self, tokens: Iterable[int]) -> str:
        """The text of some ids. Control tokens have none, and broken UTF-8 becomes U+FFFD."""
        return self._text.detokenize(tokens)

    def logits(self, prompt: str | Iterable[int], *, last: int | None = None) -> NDArray[np.float32]:
        """The logits of what would follow each token of a text or of ids, a row a token.

        last keeps only so many of the last rows, and saves the work of the others.
        """
        tokens = self._text.read_prompt(prompt)
        self._check_room(len(tokens), 0)
        rows = len(tokens) if last is None else whole_number("last", last, 1, len(tokens))
        logits = np.empty((rows, self._text.size), np.float32)
        self._own_engine().logits(tokens, logits)
        return logits

    def generate(
        self, prompt: str | Iterable[int] = "", **settings: "Unpack[Settings]"
    ) -> Generator[str, None, None]:
        """Streams the continuation of a text or of ids, as `tamis run` does.

        The settings, with their defaults: max_tokens=None, stop=None, ignore_eos=False, seed=None,
        temperature=0.8, top_k=40, top_p=0.95, min_p=0.05, temp_last=False, repetition_penalty=1,
        frequency_penalty=0, presence_penalty=0, repeat_last_n=64, logit_bias=None, spare_prompt=False,
        logprobs=None, cache_key="". The model's own sampling_defaults take the place of these.

        One of json_schema, regex and choices constrains the text: to an instance of a JSON Schema ({} for any
        JSON), to a whole match of a regular expression, or to one of some strings.
        """
        job, plan = Job(self._text.read_prompt(prompt)), self._plan(settings)
        self._check_room(len(job.prompt), not plan.only_reads)
        return self._pieces(job, plan)

    def chat(
        self,
        messages: Messages,
        *,
        chat_template: str | os.PathLike[str] | None = None,
        **settings: "Unpack[ChatSettings]",
    ) -> ChatStream:
        """Streams the answer to a conversation, or to one message from the user, as `tamis chat` does.

        A message is {"role": "system", "user", "assistant" or "tool", "content": text}, as in OpenAI's API.
        What is cached from earlier calls is not run again. chat_template takes the place of the file's: a
        format's name such as "chatml", Jinja, or the Path of a file that holds it.

        The settings are those of generate, and tools, tool_choice ("auto", "required", "none" or a tool's
        name), parallel_tool_calls, thinking, reasoning_effort and chat_template_kwargs. Stop strings and
        constraints apply to the text, and not to the reasoning.
        """
        chat, plan = self._plan_chat(chat_template, settings)
        job = chat.job(messages)
        self._check_room(len(job.prompt), not plan.only_reads)
        return ChatStream(len(job.prompt), self._events(job, plan, stacklevel=4), plan.has_logprobs)

    def generate_many(
        self, prompts: Iterable[str | Iterable[int]], **settings: "Unpack[Settings]"
    ) -> list[Answer]:
        """The continuations of many prompts, in order. They run together, and each is what generate gives.

        A prompt that is too long or not valid fails alone: its answer has the finish_reason "error".
        """
        return self._many(prompts, lambda prompt: Job(self._text.read_prompt(prompt)), self._plan(settings))

    def chat_many(
        self,
        conversations: Iterable[Messages],
        *,
        chat_template: str | os.PathLike[str] | None = None,
        **settings: "Unpack[ChatSettings]",
    ) -> list[Answer]:
        """The answers to many conversations, in order, as generate_many gives them. Each is that of chat."""
        chat, plan = self._plan_chat(chat_template, settings)
        return self._many(conversations, chat.job, plan)

    def _check_room(self, prompt: int, more: int) -> None:
        if prompt + more > self._engine.context_length:
            raise ValueError(
                f"the prompt has {prompt} tokens, which leaves no room in a context of "
                f"{self._engine.context_length}; shorten it, or raise context_length"
            )

    def _own_engine(self) -> Engine:
        if self._engine.is_inherited:
            self._engine = Engine(unless_closed(self._text.handle))
        return self._engine

    def _merge(self, settings: Settings, names: Collection[str]) -> dict[str, Any]:
        unless_closed(self._text.handle)
        if unknown := settings.keys() - names:
            raise TypeError(f"{min(unknown)!r} is no setting; they are {', '.join(names)}")
        return {**self._sampling_defaults, **settings}

    def _plan(self, settings: Settings) -> Plan:
        merged = self._merge(settings, Settings.__annotations__)
        constraint = take_constraint(merged)
        grammar = _native.grammar_create(self._text.handle, *constraint) if constraint else None
        return Plan(False, constraint is not None, grammar, **merged)

    def _plan_chat(
        self, template: str | os.PathLike[str] | None, settings: ChatSettings
    ) -> tuple[Chat, Plan]:
        merged = self._merge(settings, ChatSettings.__annotations__)
        members, constraint = take_members(merged), take_constraint(merged)
        plan = Plan(True, constraint is not None, None, **merged)
        members |= {"stop": plan.stops} | (constraint.members() if constraint else {})
        return Chat(unless_closed(self._text.handle), template, members), plan

    def _many(self, prompts: Iterable[Prompt], read: Callable[[Prompt], Job], plan: Plan) -> list[Answer]:
        if isinstance(prompts, str | Mapping):
            raise TypeError(f"give a list of prompts or conversations, not one {type(prompts).__name__}")
        answers: dict[int, Answer] = {}
        accepted: dict[int, Job] = {}
        for index, prompt in enumerate(prompts):
            job = Job(array("i"))
            try:
                job = read(prompt)
                self._check_room(len(job.prompt), not plan.only_reads)
                accepted[index] = job
            except ValueError as error:
                answers[index] = answer_of(
                    len(job.prompt), [Event(-1, b"", Finish.ERROR, 0, error)], plan.has_logprobs
                )
        unless_closed(self._text.handle)
        results = self._own_engine().run(accepted.values(), plan)
        for (index, job), events in zip(accepted.items(), results, strict=True):
            answers[index] = answer_of(len(job.prompt), events, plan.has_logprobs)
            if plan.is_constrained and events[-1].finish == Finish.STOP:  # its finish_reason does not tell
                _warn_of_cut(events[-1], stacklevel=3)
        return [answers[index] for index in range(len(answers))]

    def _events(self, job: Job, plan: Plan, stacklevel: int) -> Generator[Event, None, None]:
        """stacklevel is that of the stream's reader, for warnings."""
        with closing(self._own_engine().stream(job, plan)) as events:
            for event in events:
                yield event
                self._check_end(event, stacklevel)
                if plan.is_constrained and event.finish in (Finish.STOP, Finish.LENGTH):
                    _warn_of_cut(event, stacklevel)

    def _pieces(self, job: Job, plan: Plan) -> Generator[str, None, None]:
        with closing(self._events(job, plan, stacklevel=3)) as events:
            for event in events:
                if event.text:
                    yield event.text.decode(errors="replace")

    def _check_end(self, event: Event, stacklevel: int) -> None:
        """Called from a stream, it raises or warns if the event ends that before its time."""
        if event.error:
            raise event.error
        if event.finish == Finish.CONTEXT:
            cause = f"the context of {self.context_length} tokens is full; raise context_length"
        elif event.finish == Finish.MEMORY:
            cause = "the attention cache's memory is full; raise cache_bytes"
        else:
            return
        warnings.warn(f"the text is cut short: {cause}, or set max_tokens", RuntimeWarning, stacklevel + 1)
