"""A tiny model that recites scripts, a running `tamis serve`, and a plain HTTP client for it."""

import contextlib
import http.client
import json
import re
import socket
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from cli_support import EOS, WIDTH, alphabet_files, safetensors, successor, tokenizer, write_folder

CONTEXT = 1 << 16
ALPHABET = "abcdefghijklmnopqrstuvwxyz"
MARKUP = '<img src=x onerror="window.ran=1"><script>window.ran=1</script> &amp; **b**'


def call(city):
    return f'<tool_call>\n{{"name": "weather", "arguments": {{"city": "{city}"}}}}\n</tool_call>'


# What the model says after a cue, a token a piece. After any other byte it goes on as the alphabet model
# does: letters end after z, and digits never do.
SCRIPTS = {
    "?": ["<think>", "Let me", " see.", "</think>", "\n\nIt is", " sunny."],
    "!": ["Looking.\n", call("Oslo")[:30], call("Oslo")[30:], "\n" + call("Rome")],
    "#": ["<think>Hm.</think>" + call("Bern")],
    "%": [MARKUP],
    "&": [b"caf\xc3", b"\xa9 \xff", b'\x00"\\\r\n\n'],
}

# An answer starts with the last character of the last message, which is the model's cue.
TEMPLATE = """\
{%- for tool in tools or [] %}{{ tool | tojson }}{% endfor %}
{%- for m in messages %}[{{ m.role }}]
{%- if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content or '' }}
{%- for c in m.tool_calls or [] %}
{{- '\\n<tool_call>\\n{"name": "' + c.function.name + '", "arguments": ' }}
{{- c.function.arguments | tojson + '}\\n</tool_call>' }}
{%- endfor %}<|end|>{% endfor %}
{%- if add_generation_prompt %}[assistant]{{ note | default('') }}{{ reasoning_effort | default('') }}
{%- if enable_thinking is false and messages[-1].content == '?' %}<think></think>`
{%- elif messages[-1].content is string %}{{ messages[-1].content[-1:] }}{% endif %}{% endif %}"""

TOOL = {
    "name": "weather",
    "description": "Tells the weather in a city.",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
}
TOOLS = [{"type": "function", "function": TOOL}]


def write_model(tamis, folder, scripts=SCRIPTS, template=TEMPLATE, controls=(), end="<|end|>"):
    """Its attention adds a little, so that log-probabilities and hot draws depend on the whole prompt."""
    words = tokenizer()
    vocabulary = words["model"]["vocab"]
    spelling = {token: text for text, token in vocabulary.items()}
    vocabulary[end] = vocabulary.pop("<|end|>")
    words["added_tokens"][-1]["content"] = end
    for text in (text for text in controls if text != end):
        words["added_tokens"].append({"id": len(vocabulary), "content": text, "special": True})
        vocabulary[text] = len(vocabulary)
    following = {}
    for cue, pieces in scripts.items():
        token = ord(cue)
        for piece in pieces:
            text = "".join(spelling[byte] for byte in (piece.encode() if isinstance(piece, str) else piece))
            following[token] = token = vocabulary.setdefault(text, len(vocabulary))
        following[token] = EOS
    size = len(vocabulary)
    generator = np.random.default_rng(1)
    embeddings, output = generator.choice([-1.0, 1.0], (size, WIDTH)), np.zeros((size, WIDTH))
    for token in range(size):
        output[following.get(token, successor(token))] += embeddings[token]
    weights = {"model.embed_tokens": embeddings, "lm_head": output, "model.norm": np.ones(WIDTH)}
    layer = {f"self_attn.{x}_proj": generator.normal(0, 0.04, (WIDTH, WIDTH)) for x in "qkvo"}
    layer |= {f"mlp.{x}_proj": np.zeros((WIDTH, WIDTH)) for x in ("gate", "up", "down")}
    layer |= {f"{x}_layernorm": np.ones(WIDTH) for x in ("input", "post_attention")}
    weights |= {f"model.layers.0.{name}": array for name, array in layer.items()}
    files = alphabet_files(vocab_size=size, max_position_embeddings=CONTEXT) | {
        "tokenizer.json": json.dumps(words).encode(),
        "tokenizer_config.json": json.dumps({"bos_token": "<|begin|>", "eos_token": end}).encode(),
        "chat_template.jinja": template.encode(),
        "model.safetensors": safetensors(
            {f"{name}.weight": (array.shape, array.ravel().tolist()) for name, array in weights.items()}
        ),
    }
    model = write_folder(folder, files) / "scripted.gguf"
    subprocess.run([tamis, "quantize", folder, model, "F16"], check=True, capture_output=True)
    return model


def until(condition, seconds=60):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return value


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body.decode())

    @property
    def events(self):
        """The data of a stream. An event's name must be its type."""
        assert self.headers["Content-Type"] == "text/event-stream", self.body
        *blocks, rest = self.body.decode().split("\n\n")
        assert rest == ""
        events = []
        for block in (block for block in blocks if not block.startswith(":")):
            name, data = re.fullmatch(r"(?:event: (\S+)\n)?data: ([^\r\n]*)", block).groups()
            events.append(data if data == "[DONE]" else json.loads(data))
            assert name is None or name == events[-1]["type"]
        return events


class Client:
    def __init__(self, port):
        self.port = port
        self.url = f"http://127.0.0.1:{port}"

    def send(self, path, body=None, headers=None, method=None):
        """Returns the connection, whose response is yet to be read."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        data = json.dumps(body) if isinstance(body, dict) else body
        connection.request(method or ("GET" if body is None else "POST"), path, data, headers or {})
        return connection

    def request(self, *arguments, **options):
        return finish(self.send(*arguments, **options))

    def ok(self, *arguments, **options):
        reply = self.request(*arguments, **options)
        assert reply.status == 200, reply.body
        return reply

    def complete(self, prompt, **fields):
        return self.ok("/v1/completions", {"prompt": prompt} | fields).json

    def chat(self, content, **fields):
        return self.ok("/v1/chat/completions", {"messages": [user(content)]} | fields)

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=60)

    def metrics(self, headers=None):
        lines = self.ok("/metrics", headers=headers).body.decode().splitlines()
        samples = (line.split() for line in lines if not line.startswith("#"))
        return {name.removeprefix("tamis_"): float(value) for name, value in samples}

    @contextlib.contextmanager
    def endless_stream(self):
        """Yields a response that has begun, and leaves it at the end."""
        with contextlib.closing(self.send("/v1/completions", {"prompt": "0", "stream": True})) as connection:
            response = connection.getresponse()
            assert response.status == 200
            assert response.peek(1)
            with response:
                yield response


def finish(connection):
    with contextlib.closing(connection):
        response = connection.getresponse()
        return Reply(response.status, response.headers, response.read())


def user(content):
    return {"role": "user", "content": content}


class Server(Client):
    """As a context, it checks that SIGTERM ends it with status 0, which a sanitizer's report would not."""

    def __init__(self, tamis, *arguments, env=None, launcher=(), status=0):
        self.status = status
        self.log_file = tempfile.NamedTemporaryFile()  # noqa: SIM115 - __exit__ closes it
        command = [*launcher, tamis, "serve", "--port", 0, "--device", "cpu", "-t", 1, *arguments]
        self.process = subprocess.Popen([str(word) for word in command], stderr=self.log_file, env=env)

        def address():
            assert self.process.poll() is None, self.log
            return re.search(r"listening on http://[\d.]+:(\d+)\S*\n", self.log)

        try:
            super().__init__(int(until(address, 300)[1]))
        except BaseException:
            self.process.kill()
            raise

    @property
    def log(self):
        return Path(self.log_file.name).read_text()

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        with self.log_file, self.process:
            try:
                if not failure:
                    self.process.terminate()
                    assert self.process.wait(120) == self.status, self.log
            finally:
                self.process.kill()
                if failure:
                    print(self.log)
