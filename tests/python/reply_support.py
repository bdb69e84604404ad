"""Turns and replies through ctypes, on vocabularies that are made for a test."""

import ctypes
import json
import re
from ctypes import byref, c_char_p, c_int32, c_int64, c_size_t, c_uint32, c_void_p
from dataclasses import dataclass, field
from itertools import pairwise

import cli_support
import pytest
from chat_support import Template, Vocabulary

gguf = pytest.importorskip("gguf")

TEXT, REASONING, CALL, END = 1, 2, 3, 4
ENDED, STOPPED, LENGTH = 1, 2, 3
CONTROL, USER_DEFINED = 3, 4
EOS = "</s>"

# Qwen's markers, in a template that is small enough to read.
HERMES = """
{%- if tools %}<|im_start|>system
You can call these tools: {{ tools | tojson }}
Write a call as <tool_call>{"name": NAME, "arguments": OBJECT}</tool_call><|im_end|>
{% endif %}
{%- for message in messages %}<|im_start|>{{ message.role }}
{{ message.content or "" }}
{%- for call in message.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""
THINKING = HERMES + "{% if enable_thinking is false %}<think></think>\n{% endif %}"


def tool(name, strict=None, **properties):
    """All the properties are required."""
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    function = {"name": name, "description": "Does it.", "parameters": parameters}
    return {"type": "function", "function": function | ({"strict": strict} if strict else {})}


class Tokens(Vocabulary):
    """Every byte as its own id, then EOS, the markers and the other texts."""

    def __init__(self, library, folder, markers=(), kind=CONTROL, texts=()):
        letters = gguf.vocab.bytes_to_unicode()
        markers = [EOS, *sorted(set(markers) - {EOS})]
        texts = sorted({text for text in [b"th", *texts] if len(text) > 1})
        self.pieces = [*(bytes([byte]) for byte in range(256)), *map(str.encode, markers), *texts]
        self.ids = {piece: token for token, piece in reversed(list(enumerate(self.pieces)))}
        self.markers = re.compile("({})".format("|".join(map(re.escape, sorted(markers, key=len)[::-1]))))
        writer = gguf.GGUFWriter(folder / "vocabulary.gguf", "llama")
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("gpt-2")
        spelled = [text.decode("latin-1").translate(letters) for text in [*self.pieces[:256], *texts]]
        writer.add_token_list([*spelled[:256], *markers, *spelled[256:]])
        writer.add_token_types([*[1] * 256, CONTROL, *[kind] * (len(markers) - 1), *[1] * len(texts)])
        writer.add_token_merges(["t h"])
        writer.add_eos_token_id(256)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.close()
        super().__init__(library, folder / "vocabulary.gguf")

    def split(self, text):
        """Markers as their tokens, and the rest in bytes."""
        parts = self.markers.split(text)
        return [
            t for i, part in enumerate(parts) for t in ([self.ids[part.encode()]] if i % 2 else part.encode())
        ]

    def call(self, name, *arguments):
        self.check(getattr(self.library, f"tamis_{name}")(self.context, *arguments))

    def turn(self, jinja, **request):
        return Turn(Template(self, jinja), {"messages": [{"role": "user", "content": "Hi"}]} | request)


class Event(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_uint32),
        ("finish", c_int32),
        ("request", c_int64),
        ("user", c_void_p),
        ("token", c_int32),
        ("rest", ctypes.c_char * 256),
    )


class Delta(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_uint32),
        ("kind", c_int32),
        ("text", c_void_p),
        ("text_bytes", c_size_t),
        ("name", c_char_p),
        ("id", c_char_p),
        ("calls", c_int32),
        ("finish", c_int32),
        ("reasoning_tokens", c_int64),
    )


@dataclass
class Parts:
    text: str = ""
    reasoning: str = ""
    calls: list = field(default_factory=list)  # of names and arguments
    finish: int = ENDED
    stop: str = ""
    ids: list = field(default_factory=list, compare=False)
    kinds: list = field(default_factory=list, compare=False)  # of the deltas of each token
    reasoning_tokens: int = field(default=0, compare=False)

    def add(self, delta):
        text = ctypes.string_at(delta.text, delta.text_bytes + 1).decode()
        assert text[-1] == "\0"
        assert delta.calls == len(self.calls)
        assert delta.kind == END or (delta.text_bytes > 0 and not delta.finish)
        self.kinds[-1].append(delta.kind)
        self.reasoning_tokens = delta.reasoning_tokens
        if delta.kind == TEXT:
            self.text += text[:-1]
        elif delta.kind == REASONING:
            self.reasoning += text[:-1]
        elif delta.kind == CALL:
            self.calls.append((delta.name.decode(), json.loads(text[:-1], parse_constant=pytest.fail)))
            self.ids.append(delta.id.decode())
        else:
            self.finish, self.stop = delta.finish, text[:-1]


class Turn:
    def __init__(self, template, request):
        self.template, self.vocabulary, self.library = template, template.vocabulary, template.library
        self.handle, data, count = c_void_p(), json.dumps(request).encode(), c_int64()
        self.library.tamis_turn_tokens.restype = ctypes.POINTER(c_int32)
        self.library.tamis_turn_grammar.restype = c_void_p
        self.library.tamis_reply_next.restype = ctypes.POINTER(Delta)
        self.vocabulary.call("turn_create", template.handle, data, c_size_t(len(data)), byref(self.handle))
        self.tokens = self.library.tamis_turn_tokens(self.handle, byref(count))[: count.value]
        self.prompt = b"".join(self.vocabulary.pieces[token] for token in self.tokens).decode()
        self.grammar = c_void_p(self.library.tamis_turn_grammar(self.handle))

    def __del__(self):
        self.library.tamis_turn_destroy(self.handle)

    def read(self, tokens, finish=ENDED):
        """The parts of a text or of tokens. It checks them against the reply's message."""
        tokens = self.vocabulary.split(tokens) if isinstance(tokens, str) else tokens
        reply, parts, event, message = c_void_p(), Parts(finish=0), Event(ctypes.sizeof(Event)), c_char_p()
        self.vocabulary.call("reply_create", self.handle, byref(reply))
        for i, event.token in enumerate(tokens):
            event.finish = finish if i == len(tokens) - 1 else 0
            self.vocabulary.call("reply_read", reply, byref(event))
            parts.kinds.append([])
            while delta := self.library.tamis_reply_next(reply):
                assert not parts.finish
                parts.add(delta.contents)
        self.vocabulary.call("reply_message", reply, byref(message))
        whole = json.loads(message.value)
        self.library.tamis_reply_destroy(reply)
        calls = whole.get("tool_calls", [])
        assert whole["content"] == (parts.text or (None if calls else ""))
        assert whole.get("reasoning_content", "") == parts.reasoning
        assert [(c["function"]["name"], json.loads(c["function"]["arguments"])) for c in calls] == parts.calls
        assert [call["id"] for call in calls] == parts.ids
        return parts

    def allows(self, text):
        """Whether the grammar allows the text, and its end."""
        matcher, accept = c_void_p(), self.library.tamis_matcher_accept
        self.vocabulary.call("matcher_create", self.grammar, byref(matcher))
        taken = all(accept(self.vocabulary.context, matcher, t) == 0 for t in self.vocabulary.split(text))
        may_end = self.library.tamis_matcher_may_end(matcher)
        self.library.tamis_matcher_destroy(matcher)
        return taken and bool(may_end)

    def wander(self, generator, limit=1500):
        """Random tokens that the grammar allows, often markers and closers. None if too long."""
        vocabulary, matcher, tokens = self.vocabulary, c_void_p(), []
        vocabulary.call("matcher_create", self.grammar, byref(matcher))
        mask = (c_uint32 * (len(vocabulary.pieces) // 32 + 1))()
        liked = [*range(256, len(vocabulary.pieces)), *b'"}],\n<']
        while not self.library.tamis_matcher_must_end(matcher) and len(tokens) < limit:
            vocabulary.call("matcher_fill_mask", matcher, mask, c_int64(len(mask)))
            bits = int.from_bytes(mask, "little")
            near = [token for token in liked if bits >> token & 1] if generator.random() < 0.5 else []
            tokens.append(generator.choice(near or [t for t in range(bits.bit_length()) if bits >> t & 1]))
            vocabulary.call("matcher_accept", matcher, tokens[-1])
        self.library.tamis_matcher_destroy(matcher)
        return tokens if len(tokens) < limit else None


def reciting_model(tamis, folder, pieces, template):
    """A GGUF file that answers with these pieces, a token each. They take the ids of unused bytes."""
    ids = range(0xF5, 0xF5 + len(pieces))
    follows = dict(pairwise([ord("\n"), *ids, cli_support.EOS]))
    files = cli_support.alphabet_files(follow=lambda token: follows.get(token, cli_support.successor(token)))
    tokenizer, letters = json.loads(files["tokenizer.json"]), gguf.vocab.bytes_to_unicode()
    for token, piece in zip(ids, pieces, strict=True):
        del tokenizer["model"]["vocab"][letters[token]]
        tokenizer["model"]["vocab"][piece.encode().decode("latin-1").translate(letters)] = token
    files |= {"tokenizer.json": json.dumps(tokenizer).encode(), "chat_template.jinja": template.encode()}
    cli_support.output_of(
        tamis("quantize", cli_support.write_folder(folder, files), folder / "m.gguf", "F16")
    )
    return folder / "m.gguf"
