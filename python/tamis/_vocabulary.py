"""A model's vocabulary without its weights: tokens, chat prompts, and grammars' masks for other engines."""

import os
from array import array
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._chat import Chat, Messages, take_members
from ._engine import unless_closed
from ._generation import whole_number
from ._grammar import Schema, take_constraint
from ._locate import model_file

_BARE, _SPECIAL, _PROMPT = 1, 2, 4  # TAMIS_TOKENIZE_ bits


class Matcher:
    """Where one text stands in a grammar. Grammar.matcher makes it."""

    def __init__(self, handle: object, size: int) -> None:
        self._handle, self._size = handle, size

    def mask(self, vocabulary_size: int | None = None) -> NDArray[np.int32]:
        """The tokens that may come next, as a row of sample's mask. For padded logits, pass their size."""
        size = self._size if vocabulary_size is None else vocabulary_size
        words = np.empty((whole_number("vocabulary_size", size, self._size) + 31) // 32, np.int32)
        _native.matcher_fill_mask(self._handle, words.ctypes.data, len(words))
        return words

    def accept(self, token: int) -> None:
        """Adds a token to the text. One that the mask forbids raises ValueError, and changes nothing."""
        _native.matcher_accept(self._handle, whole_number("token", token, 0))

    def rewind(self, tokens: int) -> None:
        """Takes back up to 63 of the last tokens, such as rejected drafts."""
        _native.matcher_rewind(self._handle, whole_number("tokens", tokens, 0))

    @property
    def may_end(self) -> bool:
        """Whether the text so far is complete and valid."""
        return _native.matcher_ends(self._handle)[0]

    @property
    def must_end(self) -> bool:
        """Whether, besides, nothing can be added to it."""
        return _native.matcher_ends(self._handle)[1]


class Grammar:
    """A compiled constraint, which many texts may share. Vocabulary.grammar makes it."""

    def __init__(self, owner: object, handle: object, size: int) -> None:
        self._owner, self._handle, self._size = owner, handle, size

    def matcher(self) -> Matcher:
        """One at the start of a text."""
        return Matcher(_native.matcher_create(self._owner, self._handle), self._size)


class Text:
    """What a Vocabulary and a Model share. A model may have more ids than its vocabulary has tokens."""

    def __init__(self, handle: object, size: int, bos: int) -> None:
        self.handle: object | None = handle
        self.size, self.bos = size, bos

    def tokenize(self, text: str, add_special: bool, parse_special: bool) -> list[int]:
        if not isinstance(text, str):
            raise TypeError(f"text must be a str, not {type(text).__name__}")
        flags = _BARE * (not add_special) | _SPECIAL * bool(parse_special)
        return array("i", _native.tokenize(unless_closed(self.handle), text, flags)).tolist()

    def detokenize(self, tokens: Iterable[int]) -> str:
        ids = self._read_ids(tokens)
        text = self._bytes_of(ids)
        # SentencePiece puts a space before a whole text.
        if ids and ids[0] == self.bos and self._bytes_of(self.tokenize("a", True, False)).startswith(b" "):
            text = text.removeprefix(b" ")
        return text.decode(errors="replace")

    def read_prompt(self, prompt: str | Iterable[int]) -> "array[int]":
        if isinstance(prompt, str):
            tokens = array("i", _native.tokenize(unless_closed(self.handle), prompt, _PROMPT))
        else:
            tokens = self._read_ids(prompt)
        if not tokens and self.bos < 0:
            raise ValueError("this model has no token to begin a text; give a prompt")
        return tokens or array("i", [self.bos])

    def _bytes_of(self, ids: Iterable[int]) -> bytes:
        return b"".join(_native.token_text(unless_closed(self.handle), token) for token in ids)

    def _read_ids(self, tokens: Iterable[int]) -> "array[int]":
        unless_closed(self.handle)
        if isinstance(tokens, bytes | bytearray):
            raise TypeError("bytes are neither a text nor ids; decode them to a str")
        return array("i", (whole_number("a token", token, 0, self.size - 1) for token in tokens))


class Vocabulary:
    """The tokenizer of a model, which is named as for Model. No weights are loaded. Threads may share it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._text = Text(*_native.vocabulary_load(model_file(path, 0)))

    def __len__(self) -> int:
        return self._text.size

    def tokenize(self, text: str, *, add_special: bool = True, parse_special: bool = False) -> list[int]:
        """As Model.tokenize."""
        return self._text.tokenize(text, add_special, parse_special)

    def detokenize(self, tokens: Iterable[int]) -> str:
        """As Model.detokenize."""
        return self._text.detokenize(tokens)

    def tokenize_chat(
        self, messages: Messages, *, chat_template: str | os.PathLike[str] | None = None, **settings: Any
    ) -> list[int]:
        """The prompt that Model.chat would run. The settings are those of a chat alone, such as tools."""
        members = take_members(settings)
        if settings:
            raise TypeError(f"{min(settings)!r} is no setting; they are {', '.join(sorted(members))}")
        return Chat(self._text.handle, chat_template, members).job(messages).prompt.tolist()

    def grammar(
        self,
        *,
        json_schema: Schema | None = None,
        regex: str | None = None,
        choices: Iterable[str] | None = None,
    ) -> Grammar:
        """Compiles one of the constraints that Model.generate takes."""
        constraint = take_constraint({"json_schema": json_schema, "regex": regex, "choices": choices})
        if constraint is None:
            raise TypeError("give one of json_schema, regex and choices")
        return Grammar(self._text.handle, _native.grammar_create(self._text.handle, *constraint), len(self))
