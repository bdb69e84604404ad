"""Two replicas behind examples/nginx.conf, in which only the ports are changed."""

import contextlib
import json
import os
import shutil
import socket
import subprocess

import pytest
from conftest import ROOT
from server_support import Client, until, user

CONVERSATIONS = 24


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture
def cluster(serve, tmp_path):
    nginx = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
    if not nginx:
        pytest.skip("nginx is absent: scripts/install-packages.sh server")
    with serve() as first, serve() as second:
        proxy = Client(free_port())
        text = (ROOT / "examples/nginx.conf").read_text()
        for port, server in ((8080, proxy), (8081, first), (8082, second)):
            text = text.replace(f"127.0.0.1:{port}", f"127.0.0.1:{server.port}")
        folders = "".join(
            f"{name}_temp_path {name};" for name in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        )
        start = "daemon off; master_process off; pid nginx.pid; events {}"
        (tmp_path / "nginx.conf").write_text(f"{start} http {{ access_log off; {folders}\n{text} }}")

        def is_up():
            assert process.poll() is None
            with contextlib.suppress(ConnectionError):
                return proxy.ok("/health")

        with subprocess.Popen([nginx, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]) as process:
            try:
                until(is_up)
                yield proxy, first, second
            finally:
                process.terminate()


def test_a_conversation_stays_on_one_replica(cluster):
    proxy, *replicas = cluster
    system = {"role": "system", "content": "All of them share this. " * 40}

    def replica_of(messages, headers=None):
        before = replicas[0].metrics()["first_token_seconds_count"]
        body = {"messages": messages, "padding": " " * 100_000}
        assert (
            proxy.ok("/v1/chat/completions", body, headers).json["choices"][0]["message"]["content"] == "xyz"
        )
        return replicas[0].metrics()["first_token_seconds_count"] - before

    used = set()
    for number in range(CONVERSATIONS):
        turns = [
            user(f"Conversation {number} w"),
            {"role": "assistant", "content": "xyz"},
            user(f"{number} w"),
        ]
        [replica] = {replica_of([system, *turns[:length]]) for length in (1, 3)}
        used.add(replica)
    assert len(used) == 2
    assert len({replica_of([user(f"{number} w")], {"X-Conversation-Id": "7"}) for number in range(12)}) == 1


@pytest.mark.parametrize("style", [{"sort_keys": True}, {"indent": 2}, {"separators": (",", ":")}])
def test_a_conversation_is_known_however_a_client_writes_it(cluster, style):
    proxy, first, _ = cluster

    def replica_of(path, **body):
        before = first.metrics()["first_token_seconds_count"]
        proxy.ok(path, json.dumps(body | {"max_tokens": 1, "max_output_tokens": 1}, **style))
        return first.metrics()["first_token_seconds_count"] - before

    system = {"role": "system", "content": [{"type": "text", "text": 'All share "role": "user" ]}\\'}]}
    later = [{"role": "assistant", "content": "xyz"}, user("More")]
    used = set()
    for number in range(CONVERSATIONS):
        text = f'{{"a": [1]}}\\ {number}'
        part = {"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}
        [replica] = {
            replica_of("/v1/chat/completions", messages=[system, user(text), *later]),
            replica_of("/v1/messages", messages=[user([part])]),
            replica_of("/v1/responses", input=text),
            replica_of("/v1/completions", prompt=text),
        }
        used.add(replica)
    assert len(used) == 2


def test_streams_pass_through_and_any_replica_gives_the_same_answer(cluster):
    proxy, first, second = cluster
    with proxy.endless_stream() as stream:
        assert stream.readline().startswith(b"data: {")
    until(lambda: sum(each.metrics()["requests_cancelled_total"] for each in (first, second)) == 1)

    def answers():
        fields = {"seed": 1, "temperature": 30, "min_p": 0, "max_tokens": 9}
        return [proxy.chat(f"Conversation {i}", **fields).json["choices"] for i in range(CONVERSATIONS)]

    with_both = answers()
    first.process.terminate()
    first.process.wait(60)
    assert answers() == with_both


def test_a_replica_whose_machine_is_silent_is_passed_over(cluster):
    """A listener whose backlog is full drops new connections without a word, as a dead machine does."""
    proxy, first, second = cluster

    def goes_to_second(name):
        before = second.metrics()["first_token_seconds_count"]
        proxy.ok("/v1/completions", {"prompt": "w"}, {"X-Conversation-Id": name})
        return second.metrics()["first_token_seconds_count"] > before

    name = next(name for name in map(str, range(100)) if not goes_to_second(name))
    first.process.terminate()
    first.process.wait(60)
    with socket.create_server(("127.0.0.1", first.port), backlog=0), first.connect():
        assert goes_to_second(name)
