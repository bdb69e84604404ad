"""Who may use the server, its limits, clients that stall or leave, and how it starts and stops."""

import contextlib
import json
import os
import secrets
import select
import shutil
import signal
import socket
from pathlib import Path

import pytest
from cli_support import assert_error
from server_soak import soak
from server_support import ALPHABET, finish, until, user, write_model

BODY = {"prompt": "w", "messages": [user("w")], "input": "w"}
PATHS = ["/v1/completions", "/v1/chat/completions", "/v1/responses", "/v1/messages"]


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def is_closed(connection):
    """Waits for the server to say or do something."""
    try:
        return connection.recv(1) == b""
    except ConnectionError:
        return True


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:1"}, 200),
        ({"Host": "[::1]:1"}, 200),
        ({"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
        ({"Host": "site.example"}, 403),
        ({"Host": "192.0.2.1"}, 403),
        ({"Host": "localhost.site.example"}, 403),
        ({"Host": "127.0.0.1.site.example:80"}, 403),
        ({"Host": "localhost:1@site.example"}, 403),
        ({"Host": "site.example", "Origin": "http://site.example"}, 403),
        ({"Host": "localhost:1", "Origin": "http://localhost:2"}, 403),
        ({"Origin": "https://site.example"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_foreign_hosts_and_origins_are_refused(server, headers, status):
    for reply in (server.request("/v1/completions", BODY, headers), server.request("/", headers=headers)):
        assert reply.status == status
        assert status == 200 or "Access-Control-Allow-Origin" not in reply.headers


def test_flags_allow_hosts_and_origins_and_a_preflight_needs_no_key(serve):
    origins = "https://app.example/,localhost"
    with serve("--api-key", "k", "--cors-origins", origins, "--allowed-hosts", "llm.example") as server:
        asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
        for origin in ("https://app.example", "http://localhost:5173"):
            headers = {"Origin": origin, "Host": "LLM.example:443"}
            reply = server.request(PATHS[1], None, headers | asking, "OPTIONS")
            assert (reply.status, reply.headers["Access-Control-Allow-Origin"]) == (204, origin)
            assert reply.headers["Access-Control-Allow-Headers"] == "authorization"
            for more, status in (({}, 401), (bearer("k"), 200)):
                reply = server.request(PATHS[1], BODY, headers | more)
                assert (reply.status, reply.headers["Access-Control-Allow-Origin"]) == (status, origin)
        for origin in ("http://app.example", "https://app.example.site.example"):
            assert server.request(PATHS[1], None, {"Origin": origin} | asking, "OPTIONS").status == 403


def test_keys_guard_all_but_health_and_the_page(serve, tmp_path):
    (tmp_path / "keys").write_bytes(b"\xef\xbb\xbfthird\r\n# comment\r\n\r\n  fourth \r\n")
    with serve("--api-key", "first,second", "--api-key-file", tmp_path / "keys") as server:
        for key in ("first", "second", "third", "fourth"):
            server.ok("/v1/models", headers=bearer(key))
            server.ok("/v1/messages", BODY, {"x-api-key": key})
        for headers in ({}, *map(bearer, ("", "firs", "firstt", "# comment", "first,second"))):
            for path in [*PATHS, "/v1/messages/count_tokens", "/tokenize", "/detokenize"]:
                reply = server.request(path, BODY, headers)
                assert (reply.status, reply.json["error"]["type"]) == (401, "authentication_error")
                assert (reply.json.get("type") == "error") == path.startswith("/v1/messages")
            assert {server.request(path, headers=headers).status for path in ("/v1/models", "/metrics")} == {
                401
            }
        assert server.ok("/health").json == {"status": "ok"}
        assert "default-src 'none'" in server.ok("/").headers["Content-Security-Policy"]


@pytest.mark.parametrize("variable", ["TAMIS_API_KEY", "LLAMA_API_KEY"])
def test_a_key_from_the_environment(serve, variable):
    with serve(env={variable: "k"}) as server:
        assert [server.request("/v1/models", headers=each).status for each in ({}, bearer("k"))] == [401, 200]


def test_no_key_or_an_empty_one_does_not_open_the_server(tamis, tmp_path):
    """The model is absent, so that a server that passed these checks would still not stay up."""
    start = ["serve", tmp_path / "absent.gguf", "--port", 0]
    assert_error(tamis(*start, "--host", "0.0.0.0"), "needs an API key", status=2)
    assert_error(tamis(*start, "--api-key", ""), "empty", status=2)
    assert_error(tamis(*start, env={"TAMIS_API_KEY": " "}), "empty", status=2)
    (tmp_path / "keys").write_text("# none yet\n")
    assert_error(tamis(*start, "--api-key-file", tmp_path / "keys"), "no API key")


def test_off_loopback_any_address_and_the_machines_name_are_its_own(serve):
    """The test connects only through loopback, and names the others in its headers."""
    key = secrets.token_hex()
    with serve("--host", "0.0.0.0", env={"TAMIS_API_KEY": key}) as server:
        for host in ("192.0.2.1:8080", "[2001:db8::1]", socket.gethostname(), "localhost"):
            assert server.request(PATHS[0], BODY, {"Host": host}).status == 401
            server.ok(PATHS[0], BODY, {"Host": host, "Origin": f"http://{host}"} | bearer(key))
        for headers in ({"Host": "site.example"}, {"Host": "192.0.2.1", "Origin": "http://192.0.2.2"}):
            assert server.request(PATHS[0], BODY, headers | bearer(key)).status == 403


def test_keys_share_no_prefix_and_logs_hold_no_secrets(serve):
    with serve("--api-key", "secret-one,secret-two", "-v") as server:
        cached = []
        for key in ("secret-one", "secret-two", "secret-one"):
            usage = server.ok(PATHS[0], {"prompt": "secret " * 40 + "w"}, bearer(key)).json["usage"]
            cached.append(usage["prompt_tokens_details"]["cached_tokens"])
        assert cached == [0, 0, 280]
        server.request("/secret?key=secret", headers=bearer("secret-three"))
        server.request(PATHS[3], {"messages": [user([{"type": "secret"}])]}, bearer("secret-one"))
        until(lambda: "/messages: 400" in server.log and "401" in server.log)
        assert "281 prompt tokens (280 cached)" in server.log
        assert "secret" not in server.log
        assert "xyz" not in server.log


def test_unknown_paths_and_methods(server):
    assert server.request("/v1/embeddings", BODY).json["error"]["type"] == "not_found_error"
    reply = server.request("/v1/files", headers={"anthropic-version": "2023-06-01"})
    assert (reply.status, reply.json["type"]) == (404, "error")
    reply = server.request(PATHS[0])
    assert (reply.status, reply.headers["Allow"]) == (405, "POST, OPTIONS")
    assert server.ok("/health", method="HEAD").body == b""
    server.ok("/chat/completions", BODY)


@pytest.mark.parametrize(
    ("body", "word"),
    [
        (b"", "JSON"),
        (b'{"prompt": "a"', "JSON"),
        (b"[]", "object"),
        (b'{"prompt": "\xff"}', "UTF-8"),
        (b'{"prompt": "a", "x": ' + b"[" * 100000, "64 levels"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_body_that_is_no_request(server, body, word):
    for path in PATHS:
        reply = server.request(path, body)
        assert reply.status == 400
        assert word in reply.json["error"]["message"]


def test_a_large_body_is_refused_before_it_is_sent(server, serve):
    reply = server.request(PATHS[3], b"", {"Content-Length": str((16 << 20) + 1)})
    assert (reply.status, reply.json["error"]["type"]) == (413, "request_too_large")
    server.ok(PATHS[0], BODY | {"padding": " " * (1 << 20)})
    with serve("--max-body", "1KiB") as small:
        for size, status in ((1024, 200), (1025, 413)):
            chunks = iter([json.dumps(BODY).ljust(size - 1).encode(), b" "])
            assert small.request(PATHS[0], chunks).status == status


def unread_bytes(server):
    """In the queues of its connections, at both ends."""
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    queues = (row[4] for row in rows if f"{server.port:04X}" in (row[1][-4:], row[2][-4:]))
    return sum(int(size, 16) for queue in queues for size in queue.split(":"))


def test_large_bodies_share_a_budget(serve):
    size, large = 60 << 20, BODY | {"padding": " " * (1 << 20)}
    head = f"POST {PATHS[0]} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {size + 1}\r\n\r\n"
    with serve("--max-body", "64MiB") as server:
        with contextlib.ExitStack() as stack:
            for length in [size] * 8 + [(512 << 20) - 8 * size]:
                connection = stack.enter_context(server.connect())
                connection.sendall(head.encode())
                server.ok(PATHS[0], BODY)
                connection.sendall(bytes(length - (1 << 16)))
            until(lambda: unread_bytes(server) == 0)
            reply = server.request(PATHS[0], large)
            assert (reply.status, reply.headers["Retry-After"]) == (429, "1")
            server.ok(PATHS[0], BODY | {"padding": " " * (200 << 10)})
        until(lambda: server.request(PATHS[0], large).status == 200)


def test_counting_stops_in_a_text_that_is_far_too_long(serve):
    with serve("-c", 32) as server:
        for path in PATHS:
            long = "a" * 70000
            name = "prompt" if path == PATHS[0] else "input"
            reply = server.request(path, {name: long, "messages": [user(long)], "stream": True})
            assert reply.status == 400
            assert "prompt is too long: 65537 tokens > 31 maximum, where" in reply.json["error"]["message"]
        most = "a" * (1 << 20)
        assert len(server.ok("/tokenize", {"content": most}).json["tokens"]) == len(most)
        for path in ("/tokenize", "/v1/messages/count_tokens"):
            reply = server.request(path, {"content": most + "a", "messages": [user(most)]})
            assert reply.status == 400
            assert "more than the 1048576 tokens" in reply.json["error"]["message"]


def test_a_response_has_a_limit_which_a_stream_of_logprobs_may_pass(tamis, serve, tmp_path):
    piece = "long " * 200
    with serve(model=write_model(tamis.path, tmp_path, {"?": [piece]})) as server:
        token = server.ok("/v1/models").json["data"][0]["meta"]["n_vocab"] - 1
        assert server.ok("/detokenize", {"tokens": [token]}).json["content"] == piece
        scored = {"prompt": "0", "logprobs": 2, "logit_bias": {token: 1000}, "n": 16, "max_tokens": 450}
        for path, body in [
            ("/detokenize", {"tokens": [token] * 100000}),
            (PATHS[0], {"prompt": [token] * 600, "echo": True, "n": 128, "max_tokens": 1}),
            (PATHS[0], scored),
        ]:
            reply = server.request(path, body)
            assert reply.status == 400
            assert "limit of 64 MiB" in reply.json["error"]["message"]
        assert server.ok(PATHS[0], scored | {"stream": True}).body.endswith(b"data: [DONE]\n\n")


def test_a_silent_stream_is_pinged(serve):
    """One waits for its turn. The other gets tokens all along, but they are a call that is not yet whole."""
    tool = {"name": "f", "parameters": {"properties": {"a": {"pattern": "^x+$"}}, "required": ["a"]}}
    endless_call = {
        "tools": [{"function": tool}],
        "tool_choice": "required",
        "logit_bias": {ord("x"): 1000},
        "thinking": False,
    }
    with serve("-np", 1, "--sse-ping-interval", 1) as server, contextlib.ExitStack() as stack:
        responses = []
        for fields in (endless_call, {}):
            connection = server.send(PATHS[1], BODY | fields | {"stream": True})
            responses.append(stack.enter_context(contextlib.closing(connection)).getresponse())
        calling, waiting = responses
        assert b'"role"' in calling.readline()
        assert [calling.readline(), calling.readline(), waiting.readline()] == [b"\n", *[b": ping\n"] * 2]


def test_the_page_is_found_without_the_prefixs_last_slash(serve):
    with serve("--api-prefix", "/llm", "--api-key", "k") as server:
        reply = server.request("/llm")
        assert (reply.status, reply.headers["Location"]) == (307, "/llm/")
        assert b"<html" in server.ok("/llm/").body


def test_a_prompt_is_never_cut(serve):
    with serve("-c", 32) as server:
        long = "a" * 32
        for path in PATHS:
            name = "prompt" if path == PATHS[0] else "input"
            reply = server.request(path, {name: long, "messages": [user(long)], "stream": True})
            assert reply.status == 400
            assert reply.json["error"]["message"].startswith("prompt is too long")
            assert path == PATHS[3] or reply.json["error"]["code"] == "context_length_exceeded"
        [choice] = server.complete(long[2:], max_tokens=99)["choices"]
        assert (choice["text"], choice["finish_reason"]) == ("bc", "length")
        assert (
            server.ok(PATHS[3], {"messages": [user("0")]}).json["stop_reason"]
            == "model_context_window_exceeded"
        )


@pytest.mark.parametrize("streams", [False, True])
def test_a_queued_client_that_leaves_never_starts(serve, streams):
    with serve("-np", 1, "--max-queue", 1) as server:
        with server.endless_stream() as first:
            with contextlib.closing(server.send(PATHS[0], {"prompt": "abc", "stream": streams})):
                until(lambda: server.metrics()["requests_waiting"] == 1)
                for path in PATHS:
                    reply = server.request(path, BODY | {"stream": True})
                    assert (reply.status, reply.json["error"]["type"]) == (429, "rate_limit_error")
                    assert reply.headers["Retry-After"] == "1"
            until(lambda: server.metrics()["requests_cancelled_total"] == 1)
            count = int(server.metrics()["generated_tokens_total"]) + 10
            lines = (first.readline() for _ in range(2 * count))
            text = "".join(json.loads(line[6:])["choices"][0]["text"] for line in lines if line.strip())
            assert text == ("1234567890" * count)[:count]
        until(lambda: server.metrics()["requests_cancelled_total"] == 2)
        metrics = server.metrics()
        assert (metrics["prompt_tokens_total"], metrics["cache_held_tokens"]) == (1, 0)


def test_a_client_that_leaves_frees_every_choice(server):
    before = server.metrics()["requests_cancelled_total"]
    with contextlib.closing(server.send(PATHS[0], {"prompt": "0", "n": 3})):
        until(lambda: server.metrics()["requests_running"] == 3)
    until(lambda: server.metrics()["requests_cancelled_total"] == before + 3)


def test_silent_and_dripping_clients_time_out(serve):
    start = b"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\n"
    with serve("--timeout", 1) as server, contextlib.ExitStack() as stack:
        silent, in_headers, in_body = (stack.enter_context(server.connect()) for _ in range(3))
        in_headers.sendall(start + b"X-Slow: ")
        in_body.sendall(start + b"Content-Length: 99999\r\n\r\n")
        server.ok(PATHS[0], BODY)
        dripping = {in_headers, in_body}

        def drip():
            for connection in dripping:
                with contextlib.suppress(ConnectionError):
                    connection.send(b" ")
            dripping.difference_update(select.select(dripping, [], [], 0.1)[0])
            return not dripping

        until(drip)
        assert all(map(is_closed, (silent, in_headers, in_body)))


def test_a_client_that_does_not_read_is_dropped_and_one_that_waits_is_not(serve):
    with serve("--timeout", 1, "-np", 1) as server:
        body = {"prompt": "0", "stream": True, "logprobs": 20}
        with contextlib.closing(server.send(PATHS[0], body)):
            until(lambda: server.metrics()["requests_running"] == 1)
            waiting = [server.send(PATHS[0], BODY | {"stream": streams}) for streams in (False, True)]
            whole, stream = map(finish, waiting)
            assert (whole.json["choices"][0]["text"], stream.events[-1]) == ("xyz", "[DONE]")
            metrics = server.metrics()
            assert (metrics["requests_cancelled_total"], metrics["requests_finished_total"]) == (1, 2)
            assert metrics["queue_seconds_sum"] > 1


def test_a_client_that_falls_far_behind_gets_an_error(serve):
    with serve("-np", 128) as server:
        connection = server.send(PATHS[0], {"prompt": "0", "stream": True, "logprobs": 20, "n": 128})
        until(lambda: server.metrics()["requests_cancelled_total"] == 128)
        assert b"no room" in finish(connection).body[-200:]


def test_idle_connections_keep_nobody_out(serve):
    with (
        serve(launcher=["prlimit", "--nofile=224"]) as server,
        contextlib.ExitStack() as stack,
    ):  # 32 connections
        idle = []
        for _ in range(48):
            idle.append(stack.enter_context(server.connect()))
            server.ok("/health")
        assert is_closed(idle[0])


def refuses_connections(server):
    try:
        server.connect().close()
    except ConnectionError:
        return True
    return False


def test_sigterm_finishes_what_has_begun(serve):
    with serve("-np", 1) as server:
        kept = server.send("/health")
        kept.getresponse().read()
        with server.endless_stream() as running:
            queued = server.send(PATHS[0], {"prompt": "`"})
            until(lambda: server.metrics()["requests_waiting"] == 1)
            server.process.terminate()
            until(lambda: refuses_connections(server))
            kept.request("GET", "/health")
            assert finish(kept).status == 503
            assert len(running.read(1 << 16)) == 1 << 16
        assert finish(queued).json["choices"][0]["text"] == ALPHABET
        assert server.process.wait(60) == 0


def test_a_second_signal_ends_it_at_once(serve):
    with serve(status=-signal.SIGINT) as server, server.endless_stream():
        server.process.send_signal(signal.SIGINT)
        until(lambda: "finishing" in server.log)
        server.process.send_signal(signal.SIGINT)
        server.process.wait(60)


def test_a_model_that_is_overwritten_stops_the_server(serve, scripted, tmp_path):
    model = shutil.copy(scripted, tmp_path)
    with serve(model=model, status=1) as server:
        os.truncate(model, 100)
        reply = server.request(PATHS[0], BODY)
        assert (reply.status, reply.json["error"]["type"]) == (500, "server_error")
        assert str(tmp_path) not in reply.json["error"]["message"]
        server.process.wait(60)
        assert "scripted.gguf" in server.log


def test_a_port_in_use(tamis, scripted, server):
    assert_error(tamis("serve", scripted, "--port", server.port), "in use", "--port")


def test_a_line_for_llama_server(serve):
    line = "-c 4096 -np 2 -ngl 99 -fa on --jinja --metrics --threads-http 4 -cb --no-webui -a name,other -n 2"
    line += " --no-direct-io -cpent 1024 --spec-draft-type-k q8_0 --spec-ngram-simple-size-n 8"
    with serve(
        *line.split(), "--api-prefix", "/llm", env={"LLAMA_ARG_CTX_SIZE": "8", "LLAMA_ARG_MODEL": "x"}
    ) as server:
        completion = server.ok("/llm/v1/completions", {"prompt": "a", "max_tokens": 9}).json
        assert (completion["model"], completion["choices"][0]["text"]) == ("name", "bc")
        assert server.ok("/llm/v1/models").json["data"][0]["max_model_len"] == 4096
        assert [server.request(path).status for path in ("/llm/", "/llm", "/health")] == [404] * 3
        assert "--threads-http" in server.log


def test_flags_and_variables_are_the_defaults_of_requests(serve):
    flags = ["--chat-template-kwargs", '{"note": "12345"}', "--temp", 30, "--min-p", 0, "--seed", 1]
    with serve(*flags, env={"LLAMA_ARG_REASONING": "off", "LLAMA_ARG_CACHE_PROMPT": "0"}) as server:
        texts = [server.complete("ab", max_tokens=9, ignore_eos=True) for _ in range(2)]
        assert texts[0]["choices"] == texts[1]["choices"]
        assert texts[1]["choices"][0]["text"] != ALPHABET[2:11]
        assert texts[1]["usage"]["prompt_tokens_details"]["cached_tokens"] == 0
        usual, own = (
            server.chat("?", temperature=0, **x).json for x in ({}, {"chat_template_kwargs": {"note": ""}})
        )
        assert usual["choices"][0]["message"]["content"] == ALPHABET
        assert usual["usage"]["prompt_tokens"] == own["usage"]["prompt_tokens"] + 5
        assert (
            "reasoning_content"
            in server.chat("?", temperature=0, thinking=True).json["choices"][0]["message"]
        )


def test_a_model_with_no_template_still_continues_texts(serve, alphabet):
    with serve(model=alphabet) as server:
        assert server.complete("w")["choices"][0]["text"] == "xyz"
        reply = server.request(PATHS[1], BODY)
        assert reply.status == 400
        assert "--chat-template" in reply.json["error"]["message"]


def test_metrics_are_prometheus_text(serve):
    parser = pytest.importorskip("prometheus_client.parser")
    with serve() as server:
        server.complete("uvw", n=2)
        server.request("/absent")
        until(lambda: server.metrics()["requests_finished_total"] == 2)
        families = list(parser.text_string_to_metric_families(server.ok("/metrics").body.decode()))
    assert all(
        family.type in ("counter", "gauge", "histogram") and family.documentation for family in families
    )
    samples = {
        (each.name, *each.labels.values()): each.value for family in families for each in family.samples
    }
    assert (samples["tamis_prompt_tokens_total",], samples["tamis_generated_tokens_total",]) == (6, 8)
    assert samples["tamis_http_responses_total", "404"] == 1
    assert (
        samples["tamis_first_token_seconds_bucket", "+Inf"]
        == samples["tamis_first_token_seconds_count",]
        == 2
    )


def test_a_short_soak(tamis, scripted):
    outcomes = soak(tamis.path, scripted, 400)
    assert outcomes.keys() == {"good", "broken", "abandoned"}


def test_a_seed_of_minus_one_is_random_under_the_servers_seed(serve):
    hot = {"temperature": 100, "top_k": 0, "top_p": 1, "min_p": 0, "max_tokens": 24, "ignore_eos": True}
    with serve("--seed", 5) as server:
        seeds = [{}, {"seed": 5}, {"seed": -1}, {"seed": -1}]
        texts = [server.complete("a", **hot | seed)["choices"][0]["text"] for seed in seeds]
    assert texts[0] == texts[1]
    assert len(set(texts)) == 3
