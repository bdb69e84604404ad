"""OpenAI's completions and chat completions, byte for byte, from a model whose text is known."""

import json
import math

import pytest
from cli_support import BOS, EOS, output_of
from server_support import ALPHABET, CONTEXT, TOOL, TOOLS, until, user, write_model

HOT = {"temperature": 30, "top_k": 0, "top_p": 1, "min_p": 0, "max_tokens": 24, "ignore_eos": True}


def text_of(completion):
    return completion["choices"][0]["text"]


def gather(reply):
    """The message and the finish reason that a chat's stream adds up to."""
    *chunks, done = reply.events
    assert done == "[DONE]"
    message = {}
    for choice in (choice for chunk in chunks for choice in chunk["choices"]):
        for name, more in choice["delta"].items():
            message[name] = message.get(name, type(more)()) + more
    assert [each.pop("index") for each in message.get("tool_calls", [])] == [
        *range(len(message.get("tool_calls", [])))
    ]
    [reason] = [
        each["finish_reason"] for chunk in chunks for each in chunk["choices"] if each["finish_reason"]
    ]
    return message | {"content": message["content"] or (None if "tool_calls" in message else "")}, reason


def answer(server, content, **fields):
    """The message and the finish reason, which a stream must agree with."""
    [choice] = server.chat(content, **fields).json["choices"]
    assert gather(server.chat(content, stream=True, **fields)) == (choice["message"], choice["finish_reason"])
    return choice["message"], choice["finish_reason"]


def calls_of(message):
    functions = (each["function"] for each in message["tool_calls"])
    return [(function["name"], json.loads(function["arguments"])) for function in functions]


def test_a_completion(server):
    completion = server.complete("w", model="any name", unknown={"field": [1]}, suffix=None, typical_p=1)
    assert completion["object"] == "text_completion"
    assert completion["model"] == "scripted.gguf"
    assert completion["choices"] == [{"index": 0, "text": "xyz", "finish_reason": "stop", "logprobs": None}]
    usage = completion["usage"]
    assert (usage["prompt_tokens"], usage["completion_tokens"], usage["total_tokens"]) == (1, 4, 5)


@pytest.mark.parametrize(
    ("prompt", "fields", "text", "reason"),
    [
        ([BOS, ord("u")], {}, "vwxyz", "stop"),
        ("<|begin|>", {"max_tokens": 3}, "abc", "length"),
        ("a", {"max_tokens": 0}, "", "length"),
        ("w", {"max_tokens": -1}, "xyz", "stop"),
        ("a", {"stop": "de"}, "bc", "stop"),
        ("a", {"stop": ["", "dx", "fg"]}, "bcde", "stop"),
        ("a", {"stop": ["x", "de"], "include_stop_str_in_output": True}, "bcde", "stop"),
        ("x", {"ignore_eos": True, "max_tokens": 5}, "yz01", "length"),
        ("vw", {"echo": True}, "vwxyz", "stop"),
        ("a", {"logit_bias": {str(ord("Q")): 100}, "max_tokens": 2}, "QQ", "length"),
        ("a", {"json_schema": {"const": [1]}, "temperature": 0}, None, "stop"),
        ("a", {"response_format": {"type": "json_object", "schema": {"const": [1]}}}, None, "stop"),
        ("a", {"response_format": {"type": "json_schema", "schema": {"const": [1]}}}, None, "stop"),
        ("&", {}, 'café \ufffd\0"\\\r\n\n', "stop"),
    ],
)
def test_completions_streamed_and_not(server, prompt, fields, text, reason):
    [choice] = server.complete(prompt, **fields)["choices"]
    assert choice["finish_reason"] == reason
    assert json.loads(choice["text"]) == [1] if text is None else choice["text"] == text
    *chunks, done = server.ok("/v1/completions", {"prompt": prompt, "stream": True} | fields).events
    assert done == "[DONE]"
    assert "".join(map(text_of, chunks)) == choice["text"]
    assert [chunk["choices"][0]["finish_reason"] for chunk in chunks] == [None] * (len(chunks) - 1) + [reason]


def test_a_seed_gives_the_text_of_tamis_run(tamis, scripted, server):
    flags = ["--temp", 30, "--top-k", 20, "--top-p", 0.9, "--min-p", 0.2, "-n", 24, "--ignore-eos", "-s", 7]
    expected = output_of(tamis("run", scripted, "-p", "abc", "--device", "cpu", *flags))
    completion = server.complete("abc", **HOT | {"top_k": 20, "top_p": 0.9, "min_p": 0.2, "seed": 7})
    assert text_of(completion).replace("\ufffd", "") == expected.decode(errors="ignore")
    assert text_of(server.complete("abc", **HOT)) != text_of(server.complete("abc", **HOT))


def test_samplers_choose_the_steps_and_their_order(tamis, scripted, server):
    flags = [
        "--temp",
        30,
        "--top-k",
        2,
        "--min-p",
        1e-30,
        "-n",
        24,
        "--ignore-eos",
        "-s",
        7,
        "--device",
        "cpu",
    ]
    fields = HOT | {"top_k": 2, "min_p": 1e-30, "seed": 7}
    texts = {text_of(server.complete("abc", **fields))}
    for names in (["dry", "temperature"], ["min_p", "temperature"], []):
        text = text_of(server.complete("abc", samplers=names, **fields))
        expected = output_of(tamis("run", scripted, "-p", "abc", *flags, "--samplers", ";".join(names)))
        assert text.replace("\ufffd", "") == expected.decode(errors="ignore")
        texts.add(text)
    assert len(texts) == 4


def test_each_choice_is_the_lone_answer_of_the_next_seed(server):
    completion = server.complete(["ab", [ord("c")]], n=2, seed=5, **HOT)
    alone = [text_of(server.complete(prompt, seed=seed, **HOT)) for prompt in ("ab", "c") for seed in (5, 6)]
    assert [(each["index"], each["text"]) for each in completion["choices"]] == list(enumerate(alone))
    assert len(set(alone)) == 4
    assert server.complete(["ab", [ord("c")]], n_cmpl=2, seed=5, **HOT)["choices"] == completion["choices"]
    assert (completion["usage"]["prompt_tokens"], completion["usage"]["completion_tokens"]) == (3, 4 * 24)


@pytest.mark.parametrize("penalty", ["presence_penalty", "frequency_penalty"])
def test_penalties_count_only_the_answer(server, penalty):
    text = text_of(server.complete("01234567890", max_tokens=11, temperature=0, **{penalty: 1000}))
    assert text.startswith("1234567890")
    assert text[10] != "1"


def test_a_presence_penalty_remembers_the_whole_answer(server):
    fields = {"max_tokens": 200, "temperature": 0, "ignore_eos": True, "logprobs": 0, "presence_penalty": 1e3}
    tokens = server.complete("0", **fields)["choices"][0]["logprobs"]["tokens"]
    assert len(set(tokens)) == 200


@pytest.mark.parametrize("name", ["repeat_penalty", "repetition_penalty"])
def test_a_repetition_penalty_counts_the_prompt(server, name):
    fields = {"max_tokens": 1, "temperature": 0, name: 100}
    assert text_of(server.complete("ba", **fields)) != "b"
    assert text_of(server.complete("ba", repeat_last_n=1, **fields)) == "b"


def test_logprobs_of_a_completion(server):
    biases = dict.fromkeys(map(str, range(128, 256)), 40)
    logprobs = server.complete("w", logprobs=3, temperature=0, logit_bias=biases, max_tokens=2)["choices"][0][
        "logprobs"
    ]
    assert [len(each) for each in logprobs.values()] == [2] * 4
    for token, logprob, top in zip(
        *map(logprobs.get, ("tokens", "token_logprobs", "top_logprobs")), strict=True
    ):
        assert len(top) == 3
        assert top[token] == logprob == max(top.values())
        assert 0 < sum(map(math.exp, top.values())) < 1 + 1e-5
    assert any(name.startswith("bytes:\\x") for name in logprobs["top_logprobs"][0])
    assert server.complete("w", logprobs=0)["choices"][0]["logprobs"]["text_offset"] == [0, 1, 2]


def test_logprobs_of_a_chat_spell_its_bytes(server):
    fields = {"logprobs": True, "top_logprobs": 2}
    whole = server.chat("&", **fields).json["choices"][0]["logprobs"]["content"]
    assert bytes(byte for each in whole for byte in each["bytes"]) == b'caf\xc3\xa9 \xff\x00"\\\r\n\n'
    for each in whole:
        best, second = each["top_logprobs"]
        assert (best["bytes"], best["logprob"]) == (each["bytes"], each["logprob"])
        assert second["logprob"] < best["logprob"] <= 0
    chunks = server.chat("&", stream=True, **fields).events[:-1]
    assert [x for each in chunks for x in (each["choices"][0]["logprobs"] or {}).get("content", [])] == whole


@pytest.mark.parametrize("path", ["/v1/completions", "/v1/chat/completions"])
@pytest.mark.parametrize(
    ("cue", "fields", "last_tokens"),
    [
        ("a", {"stop": "def"}, "bc"),
        ("a", {"stop": "bc"}, []),
        ("a", {"stop": ["cdefx", "efg"]}, "bcd"),
        ("a", {"stop": "dex", "max_tokens": 4}, "bcde"),
        ("a", {"stop": "de", "include_stop_str_in_output": True}, "bcde"),
        ("?", {"stop": " sun"}, ["</think>", "\n\nIt is"]),
        ("?", {"stop": " sun", "tools": TOOLS}, ["</think>", "\n\nIt is"]),
        ("?", {"stop": "is s"}, ["</think>", "\n\nIt is"]),
        ("?", {"stop": "ny"}, ["\n\nIt is", " sunny."]),
    ],
)
def test_logprobs_leave_out_the_tokens_of_a_stop_string(server, path, cue, fields, last_tokens):
    def tokens_of(chunk):
        logprobs = chunk["choices"][0]["logprobs"] or {}
        return logprobs.get("tokens") or [each["token"] for each in logprobs.get("content", [])]

    body = {"prompt": cue, "messages": [user(cue)], "logprobs": True} | fields
    tokens = tokens_of(server.ok(path, body).json)
    assert (tokens if cue == "a" else tokens[-2:]) == [*last_tokens]
    assert [
        x for each in server.ok(path, body | {"stream": True}).events[:-1] for x in tokens_of(each)
    ] == tokens


@pytest.mark.parametrize("path", ["/v1/completions", "/v1/chat/completions"])
@pytest.mark.parametrize("options", [None, {"include_usage": False}, {"include_usage": True}])
def test_a_stream_has_usage_only_if_asked(server, path, options):
    body = {"prompt": "w", "messages": [user("w")], "stream": True, "stream_options": options}
    *chunks, last, done = server.ok(path, body).events
    assert done == "[DONE]"
    assert all(len(chunk["choices"]) == 1 and chunk.get("usage") is None for chunk in chunks)
    assert len({chunk["id"] for chunk in [*chunks, last]}) == 1
    if options and options["include_usage"]:
        assert (last["choices"], last["usage"]["completion_tokens"]) == ([], 4)
    else:
        assert last["choices"][0]["finish_reason"] == "stop"
        assert "usage" not in last


def test_a_chat_takes_parts_and_a_developer(server):
    parts = [{"role": "developer", "content": "Recite."}, user([{"type": "text", "text": "w"}])]
    usual = server.chat(
        "", messages=[{"role": "system", "content": "Recite."}, user("w")], logprobs=True
    ).json
    assert server.chat("", messages=parts, logprobs=True).json["choices"] == usual["choices"]
    assert usual["choices"][0]["message"] == {"role": "assistant", "content": "xyz"}


@pytest.mark.parametrize(
    ("fields", "text", "reason"),
    [
        ({"max_completion_tokens": 2, "max_tokens": 9}, "bc", "length"),
        ({"stop": ["def"]}, "bc", "stop"),
        ({"stop": ["def"], "include_stop_str_in_output": True}, "bcdef", "stop"),
        ({"messages": [user("a"), {"role": "assistant", "content": "uv"}]}, "wxyz", "stop"),
        ({"structured_outputs": {"choice": ["yes"]}, "thinking": False}, "yes", "stop"),
    ],
)
def test_chats_streamed_and_not(server, fields, text, reason):
    assert answer(server, "a", **fields) == ({"role": "assistant", "content": text}, reason)


def test_a_stop_string_ends_the_count_and_the_request(server):
    assert server.chat("0", stop="45").json["usage"]["completion_tokens"] == 5
    until(lambda: server.metrics()["requests_running"] == 0, seconds=5)


def test_choices_of_a_chat_stream_side_by_side(server):
    whole = server.chat("a", n=3, seed=1, **HOT).json["choices"]
    choices = [chunk["choices"][0] for chunk in server.chat("a", n=3, seed=1, stream=True, **HOT).events[:-1]]
    for index, choice in enumerate(whole):
        deltas = [each["delta"] for each in choices if each["index"] == index]
        assert deltas[0]["role"] == "assistant"
        assert "".join(delta.get("content", "") for delta in deltas) == (choice["message"]["content"])


def test_two_calls(server):
    message, reason = answer(server, "!", tools=TOOLS)
    assert (message["content"], reason) == ("Looking.", "tool_calls")
    assert calls_of(message) == [("weather", {"city": "Oslo"}), ("weather", {"city": "Rome"})]
    assert len({each["id"] for each in message["tool_calls"]}) == 2
    message, reason = answer(server, "!", tools=TOOLS, parallel_tool_calls=False)
    assert (calls_of(message), reason) == ([("weather", {"city": "Oslo"})], "tool_calls")


def test_a_choice_of_tools(server):
    assert "tool_calls" not in answer(server, "!", tools=TOOLS, tool_choice="none")[0]
    tools = [*TOOLS, {"type": "function", "function": {"name": "now", "parameters": {"properties": {}}}}]
    only = {"type": "function", "function": {"name": "now"}}
    for choice in (only, {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [only]}}):
        fields = {"tools": tools, "tool_choice": choice, "parallel_tool_calls": False, "temperature": 0}
        assert calls_of(answer(server, "a", **fields)[0]) == [("now", {})]


def test_one_token_spans_reasoning_and_a_call(server):
    message, reason = answer(server, "#", tools=TOOLS)
    assert (message["reasoning_content"], message["content"], reason) == ("Hm.", None, "tool_calls")
    assert calls_of(message) == [("weather", {"city": "Bern"})]


@pytest.mark.parametrize(
    "stop", [None, " see.</think>\n\nIt is cloudy, and " + "so on " * 20, "It is sunny!"]
)
def test_reasoning_is_split_whatever_is_held_back(server, stop):
    expected = {"role": "assistant", "reasoning_content": "Let me see.", "content": "It is sunny."}
    assert answer(server, "?", stop=stop) == (expected, "stop")
    assert server.chat("?").json["usage"]["completion_tokens_details"]["reasoning_tokens"] == 4


@pytest.mark.parametrize(
    "fields",
    [
        {"chat_template_kwargs": {"enable_thinking": False}},
        {"thinking": False},
        {"thinking": {"type": "disabled"}},
        {"reasoning_effort": "none"},
    ],
)
def test_with_thinking_off_all_is_content(server, fields):
    assert answer(server, "?", **fields) == ({"role": "assistant", "content": ALPHABET}, "stop")


@pytest.mark.parametrize(
    "name", ["reasoning_budget_tokens", "thinking_budget_tokens", "thinking_token_budget"]
)
@pytest.mark.parametrize(
    ("budget", "reasoning"), [(0, None), (2, "Let me"), (3, "Let me see."), (-1, "Let me see.")]
)
def test_a_budget_ends_the_reasoning(server, name, budget, reasoning):
    message, _ = answer(server, "?", max_tokens=20, temperature=0, **{name: budget})
    assert message.get("reasoning_content") == reasoning
    assert message["content"][0] == ("I" if budget < 0 else "?")  # which follows the > of a forced </think>


def test_a_budget_changes_no_answer_that_keeps_to_it(server):
    for content, fields in (("a", HOT | {"seed": 3}), ("?", {}), ("!", {"tools": TOOLS})):
        budgeted = answer(server, content, thinking_budget_tokens=4, **fields)
        assert budgeted == answer(server, content, **fields)


def test_a_schema_follows_a_budget_and_its_message(serve):
    schema = {"json_schema": {"enum": [{"a": 1}]}, "temperature": 0}
    with serve("--reasoning-budget", 2, "--reasoning-budget-message", " stop.") as server:
        message, reason = answer(server, "?", **schema)
        assert (message["reasoning_content"], reason) == ("Let me stop.", "stop")
        assert json.loads(message["content"]) == {"a": 1}
        assert answer(server, "?", thinking_budget_tokens=-1)[0]["reasoning_content"] == "Let me see."


def test_a_budget_waits_for_the_end_of_a_character(tamis, serve, tmp_path):
    model = write_model(tamis.path, tmp_path, {"?": ["\n<thi", b"nk>caf\xc3", b"\xa9 </th", "at"]})
    with serve(model=model) as server:
        message, _ = answer(server, "?", thinking_budget_tokens=2, max_tokens=20)
    assert message["reasoning_content"] == "café </th"


def test_a_schema_follows_the_reasoning(server):
    schema = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"enum": [{"a": 1}]}}}
    message, reason = answer(server, "?", response_format=schema, temperature=0)
    assert (message["reasoning_content"], json.loads(message["content"]), reason) == (
        "Let me see.",
        {"a": 1},
        "stop",
    )


@pytest.mark.parametrize("length", [1999, 2000, 2001])
def test_a_long_maxlength_is_enforced(server, length):
    schema = {"type": "json_schema", "json_schema": {"schema": {"type": "string", "maxLength": length}}}
    reply = server.chat(
        "a", response_format=schema, logit_bias={ord("x"): 1000}, thinking=False, max_tokens=2100
    )
    assert json.loads(reply.json["choices"][0]["message"]["content"]) == "x" * length


def test_harmony_goes_on_after_its_reasoning(tamis, serve, outside_data, tmp_path):
    [template] = outside_data("templates").glob("openai-gpt-oss*")
    pieces = ["<|channel|>analysis<|message|>Hm.", "<|end|>", "<|start|>", "assistant<|channel|>commentary"]
    pieces += [' to=functions.weather <|constrain|>json<|message|>{"city":"Oslo"}', "<|call|>"]
    controls = [
        f"<|{name}|>" for name in ("start", "end", "call", "return")
    ]  # a script can say each only once
    scripts = {"t": pieces, "~": ["<|channel|>"]}  # a vocabulary with that token is harmony's
    model = write_model(tamis.path, tmp_path, scripts, template.read_text(), controls, end="<|return|>")
    with serve(model=model) as server:
        message, reason = answer(server, "Hello", tools=TOOLS, max_tokens=20)
        cut = server.chat(
            "Hello", thinking_budget_tokens=0, reasoning_budget_message="!", max_tokens=20, logprobs=True
        )
    tokens = "".join(each["token"] for each in cut.json["choices"][0]["logprobs"]["content"])
    assert tokens.startswith(f"{pieces[0]}!<|end|><|start|>assistant")
    assert (message["reasoning_content"], reason) == ("Hm.", "tool_calls")
    assert calls_of(message) == [("weather", {"city": "Oslo"})]


def test_cached_turns_give_the_cold_answers(server):
    messages, cached = [], []
    for turn in range(3):
        messages.append(user(f"Turn {turn} of a conversation that is cached. " * 5))
        fields = {"messages": messages, "seed": turn, "logprobs": True, **HOT}
        warm, cold = server.chat("", **fields).json, server.chat("", cache_prompt=False, **fields).json
        assert warm["choices"] == cold["choices"]
        assert cold["usage"]["prompt_tokens_details"]["cached_tokens"] == 0
        cached.append(warm["usage"]["prompt_tokens_details"]["cached_tokens"])
        messages.append(warm["choices"][0]["message"])
    assert cached[0] < 128 <= cached[1] < cached[2]


def test_a_message_cannot_spell_a_control_token(server):
    tokens = [server.chat(text, max_tokens=1).json["usage"]["prompt_tokens"] for text in ("<|end|>a", "a")]
    assert tokens[0] == tokens[1] + len("<|end|>")


IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}


@pytest.mark.parametrize(
    ("path", "fields", "word"),
    [
        *(
            ("completions", {name: value}, name)
            for name, value in [
                ("prompt", None),
                ("prompt", []),
                ("prompt", [1, -1]),
                ("prompt", [1 << 20]),
                ("prompt", ["a", 1]),
                ("prompt", ["a"] * 129),
                ("prompt", ""),
                ("suffix", "z"),
                ("best_of", 2),
                ("n", 0),
                ("n", 129),
                ("temperature", -1),
                ("temperature", "hot"),
                ("temperature", math.nan),
                ("top_p", 1.5),
                ("max_tokens", 1.5),
                ("seed", "x"),
                ("stream", 1),
                ("stop", [1]),
                ("stop", "x" * 20000),
                ("logprobs", 21),
                ("logit_bias", {"x": 1}),
                ("logit_bias", {"99999": 1}),
                ("logit_bias", [[1, 1]] * 4096),
                ("grammar", 'root ::= "a"'),
                ("mirostat", 2),
                ("allowed_token_ids", [1]),
                ("n_cmpl", 0),
                ("samplers", ["min_p", "top_k"]),
                ("samplers", [1]),
            ]
        ),
        ("completions", {"echo": True, "logprobs": 1}, "echo"),
        ("completions", {"response_format": {"type": "json_schema"}}, "response_format"),
        (
            "completions",
            {"response_format": {"type": "json_object", "schema": {}}, "json_schema": {}},
            "both",
        ),
        ("chat/completions", {"messages": None}, "messages"),
        ("chat/completions", {"messages": []}, "messages"),
        ("chat/completions", {"messages": [user([IMAGE])]}, "image_url"),
        ("chat/completions", {"modalities": ["text", "audio"]}, "modalities"),
        ("chat/completions", {"functions": [TOOL]}, "functions"),
        ("chat/completions", {"function_call": {"name": "weather"}}, "function_call"),
        ("chat/completions", {"web_search_options": {}}, "web_search_options"),
        ("chat/completions", {"tool_choice": "required"}, "tool_choice"),
        ("chat/completions", {"tools": [{"type": "custom", "custom": {"name": "f"}}]}, "tools"),
        ("chat/completions", {"response_format": {"type": "xml"}}, "response_format"),
        ("chat/completions", {"thinking": "much"}, "thinking"),
        ("chat/completions", {"thinking": {"type": "enabled", "budget_tokens": 0.5}}, "budget_tokens"),
        ("chat/completions", {"thinking": {"type": "enabled", "display": "omitted"}}, "display"),
        ("chat/completions", {"reasoning_format": "none"}, "reasoning_format"),
        (
            "chat/completions",
            {"thinking_budget_tokens": 1, "reasoning_budget_message": "</think>"},
            "message",
        ),
        ("chat/completions", {"thinking_budget_tokens": 1, "reasoning_budget_message": "a" * 300}, "message"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_refusal_names_its_field_before_any_stream(server, path, fields, word):
    reply = server.request(f"/v1/{path}", {"prompt": "a", "messages": [user("a")], "stream": True} | fields)
    assert (reply.status, reply.headers["Content-Type"]) == (400, "application/json")
    assert reply.json["error"].keys() == {"message", "type", "param", "code"}
    assert reply.json["error"]["type"] == "invalid_request_error"
    assert word in reply.json["error"]["message"]


def test_an_error_within_a_stream_ends_it(server):
    banned = {"json_schema": {"const": 12}, "logit_bias": [[ord("2"), False]], "temperature": 0}
    *chunks, last = server.ok("/v1/completions", {"prompt": "0", "stream": True} | banned).events
    assert "".join(map(text_of, chunks)) == "1"
    assert "banned" in last["error"]["message"]
    assert server.request("/v1/completions", {"prompt": "0"} | banned).status == 400


def test_models(server):
    [model] = server.ok("/v1/models").json["data"]
    assert (model["id"], model["object"], model["max_model_len"]) == ("scripted.gguf", "model", CONTEXT)
    assert server.ok("/v1/models/any/name").json == model
    assert server.ok("/v1/models/").json["data"] == [model]


def test_a_refusal_in_the_history_is_text_and_unused_legacy_fields_are_ignored(server):
    def prompt_tokens(content, **fields):
        messages = [user("a"), {"role": "assistant", "content": content}, user("w")]
        return server.chat("", messages=messages, **fields).json["usage"]["prompt_tokens"]

    refusal = [{"type": "refusal", "refusal": "I cannot."}]
    assert prompt_tokens(refusal, functions=[], function_call="none") == prompt_tokens("I cannot.")


def test_only_equal_salts_share_a_prefix(server):
    usages = [
        server.complete("salt " * 9 + "w", cache_salt=salt)["usage"] for salt in ("s\0a", "s\0b", "s\0a")
    ]
    assert [usage["prompt_tokens_details"]["cached_tokens"] for usage in usages] == [0, 0, 45]


def test_tokenize_and_detokenize(server):
    text = "é\0<|end|>"
    tokens = server.ok("/tokenize", {"content": text}).json["tokens"]
    assert tokens == [0xC3, 0xA9, 0, EOS]
    assert server.ok("/detokenize", {"tokens": tokens}).json == {"content": text}
    assert server.ok("/tokenize", {"content": text, "parse_special": False}).json["tokens"] == [
        *text.encode()
    ]
    pieces = server.ok("/tokenize", {"content": "aé", "with_pieces": True}).json["tokens"]
    assert [each["piece"] for each in pieces] == ["a", [0xC3], [0xA9]]
    assert server.ok("/tokenize", {"content": ""}).json == {"tokens": []}
    assert server.request("/detokenize", {"tokens": [-1]}).status == 400
