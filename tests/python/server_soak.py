"""Sends a server good, broken and abandoned requests all at once. usage: server_soak.py TAMIS REQUESTS

Every good one must get the answer that it got alone, from a server with no cache. At the end the server
must hold no request, no cache and no more files than it began with, and must exit with status 0.
"""

import collections
import contextlib
import json
import random
import re
import socket
import struct
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from server_support import SCRIPTS, TOOL, TOOLS, Server, until, user, write_model

CLIENTS = 24
KEYS = ["one", "two"]
FLAGS = ["-c", 1024, "-n", 200, "--api-key", ",".join(KEYS), "--max-body", "512KiB"]
# So small that requests wait, are turned away, and lose their cache to others.
CROWDED = ["-np", 8, "--max-queue", 14, "--cache-size", "256KiB"]
# Ids, times, and what was cached.
VARYING = re.compile(
    rb'(?:cmpl-|msg_|resp_|rs_|fc_)[0-9a-f]{32}|"created(?:_at)?":\d+|"timings":\{[^}]*\}|"cached_tokens":\d+'
    rb'|"input_tokens":\d+,"cache_read_input_tokens":\d+|: ping\n\n'
)


def good_request(rng):
    shared = "Prompts share their starts. " * rng.choice([0, 1, 5, 11])
    text = shared + "".join(rng.choices("abc é\n", k=rng.randrange(20))) + rng.choice([*SCRIPTS, "a", "0"])
    length = rng.choice([1, 5, 20, 70])
    body = {"seed": rng.randrange(99), "temperature": rng.choice([0, 0.8, 30]), "min_p": 0, "top_k": 0}
    body |= {"stream": rng.random() < 0.5, "max_tokens": length, "max_output_tokens": length}
    body |= rng.choice([{}, {"ignore_eos": True}, {"presence_penalty": 20}, {"logit_bias": {"120": 30}}])
    schema = {"type": "json_schema", "schema": TOOL["parameters"]}
    path, fields, extras = rng.choice(
        [
            (
                "completions",
                {"prompt": text},
                [{"logprobs": 2}, {"stop": "45", "logprobs": 1}, {"n": 3, "stream": False}],
            ),
            (
                "chat/completions",
                {"messages": [user(text)]},
                [{"logprobs": True}, {"stop": "45"}, {"tools": TOOLS}],
            ),
            ("chat/completions", {"messages": [user(text)]}, [{"response_format": schema}]),
            (
                "responses",
                {"input": text},
                [{"tools": [{"type": "function"} | TOOL], "tool_choice": "required"}],
            ),
            (
                "messages",
                {"messages": [user(text)]},
                [
                    {"stop_sequences": ["45"]},
                    {"thinking": {"type": "enabled", "budget_tokens": 2, "display": "omitted"}},
                ],
            ),
            rng.choice(
                [
                    ("messages/count_tokens", {"messages": [user(text)]}, []),
                    ("tokenize", {"content": text}, []),
                ]
            ),
        ]
    )
    return f"/v1/{path}", body | fields | rng.choice([{}, *extras])


def on_the_wire(path, body, key, length=None):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nAuthorization: Bearer {key}\r\n"
    return f"{head}Content-Length: {length or len(data)}\r\n\r\n".encode() + data


def answer_of(server, path, body, key):
    while (reply := server.request(path, body, {"x-api-key": key})).status == 429:
        time.sleep(0.2)
    assert reply.status == 200, (path, body, reply.body)
    return VARYING.sub(b"", reply.body)


def send_broken(server, rng, path, body):
    """Each is refused, though a full queue may be the cause that is given."""
    key, text = rng.choice(KEYS), json.dumps(body).encode()
    wrong = rng.choice([1.5, [[None]], {"a": 1}, True])
    data, statuses = rng.choice(
        [
            (on_the_wire(path, text[: rng.randrange(len(text))], key), (400, 429)),
            (
                on_the_wire(path, body | dict.fromkeys(["prompt", "messages", "input"], wrong), key),
                (400, 429),
            ),
            (on_the_wire(path, b"[" * 300_000, key), (400, 429)),
            (on_the_wire(path, text.replace(b'"', b'"\xff', 1), key), (400, 429)),
            (on_the_wire("/v1/completions", {"prompt": "long " * 300}, key), (400, 429)),
            (on_the_wire(path, b"", key, length=1 << 30), (413,)),
            (on_the_wire(path, body, "wrong"), (401,)),
            (on_the_wire(path + "/absent", body, key), (404,)),
        ]
    )
    with server.connect() as connection, connection.makefile("rb") as reader:
        connection.sendall(data)
        response = reader.read()
    assert int(response.split()[1]) in statuses, (data[:999], response)
    assert json.loads(response.partition(b"\r\n\r\n")[2])["error"]["message"]


def abandon(server, rng, path, body):
    data = on_the_wire(path, body | {"max_tokens": -1, "ignore_eos": True}, rng.choice(KEYS))
    stage = rng.choice(["sending", "noise", "waiting", "reading"])
    with server.connect() as connection, contextlib.suppress(ConnectionError):
        cut = rng.randrange(len(data))
        connection.sendall({"sending": data[:cut], "noise": data[:cut] + rng.randbytes(99)}.get(stage, data))
        if stage == "reading":
            connection.recv(rng.choice([1, 999]))
        time.sleep(rng.choice([0, 0.001, 0.01]))
        if rng.random() < 0.5:  # a reset, in place of an orderly close
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def soak(tamis, model, count):
    """Returns how many requests there were of each kind."""
    rng = random.Random(1)
    requests = [good_request(rng) for _ in range(min(count // 8, 500))]
    with Server(tamis, model, *FLAGS, "-np", 1, "--no-cache-prompt") as server:
        alone = [answer_of(server, *request, KEYS[0]) for request in requests]

    def send(number):
        rng = random.Random(number)
        index = rng.randrange(len(requests))
        kind = rng.choice(["good", "good", "broken", "abandoned"])
        if kind == "good":
            assert answer_of(server, *requests[index], rng.choice(KEYS)) == alone[index], requests[index]
        else:
            (send_broken if kind == "broken" else abandon)(server, rng, *requests[index])
        return kind

    def is_at_rest():
        metrics = server.metrics({"x-api-key": KEYS[0]})
        busy = metrics["requests_running"] + metrics["requests_waiting"] + metrics["cache_held_tokens"]
        return not busy and metrics

    with Server(tamis, model, *FLAGS, *CROWDED) as server, ThreadPoolExecutor(CLIENTS) as pool:
        files = Path(f"/proc/{server.process.pid}/fd")
        files_at_start = len(list(files.iterdir()))
        outcomes = collections.Counter(pool.map(send, range(count)))
        metrics = until(is_at_rest)
        until(lambda: len(list(files.iterdir())) <= files_at_start)
    print(dict(outcomes), {name: int(value) for name, value in metrics.items() if "seconds" not in name})
    assert metrics["requests_failed_total"] == 0
    assert metrics["requests_cancelled_total"] > 0
    assert metrics["cached_tokens_total"] > 0
    return outcomes


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        soak(sys.argv[1], write_model(sys.argv[1], Path(folder)), int(sys.argv[2]))
