"""OpenAI's responses and Anthropic's messages: each must give the prompt of the chat that it stands for."""

import json

import pytest
from server_support import ALPHABET, TOOL, TOOLS, user

ANTHROPIC_TOOLS = [
    {"name": "weather", "description": TOOL["description"], "input_schema": TOOL["parameters"]}
]
RESPONSE_TOOLS = [{"type": "function"} | TOOL]
OSLO = {"city": "Oslo"}
CALL = {"name": "weather", "arguments": json.dumps(OSLO)}


def text(words, kind="text"):
    return {"type": kind, "text": words}


def chat_of_a_round(server, salt):
    """Leaves its prompt in the cache, and returns its length."""
    calls = [{"id": name, "type": "function", "function": CALL} for name in "12"]
    messages = [
        {"role": "system", "content": "Be brief.\nUse tools."},
        user("Weather?\nIn Oslo."),
        {"role": "assistant", "reasoning_content": "Hm.", "content": "Looking.", "tool_calls": calls},
        {"role": "tool", "tool_call_id": "1", "content": "Rain"},
        {"role": "tool", "tool_call_id": "2", "content": "Snow"},
        user("So w"),
    ]
    return server.chat("", messages=messages, tools=TOOLS, cache_salt=salt).json["usage"]["prompt_tokens"]


def test_messages_are_the_same_chat(server):
    tokens = chat_of_a_round(server, "messages")
    uses = [{"type": "tool_use", "id": name, "name": "weather", "input": OSLO} for name in "12"]
    thoughts = [
        {"type": "thinking", "thinking": "Hm.", "signature": ""},
        {"type": "redacted_thinking", "data": ""},
    ]
    results = [
        {"type": "tool_result", "tool_use_id": "1", "content": "Rain"},
        {"type": "tool_result", "tool_use_id": "2", "content": [text("Snow")]},
    ]
    body = {
        "system": [text("Be brief.") | {"cache_control": {"type": "ephemeral"}}, text("Use tools.")],
        "messages": [
            user([text("Weather?"), text("In Oslo.")]),
            {"role": "assistant", "content": [*thoughts, text("Looking."), *uses]},
            user([*results, text("So w")]),
        ],
        "tools": ANTHROPIC_TOOLS,
        "cache_salt": "messages",
    }
    assert server.ok("/v1/messages/count_tokens?beta=true", body).json == {"input_tokens": tokens}
    message = server.ok("/v1/messages", body | {"max_tokens": 9}).json
    assert (message["content"], message["stop_reason"]) == ([text("xyz")], "end_turn")
    assert (message["usage"]["input_tokens"], message["usage"]["cache_read_input_tokens"]) == (1, tokens - 1)


def test_messages_of_one_role_in_a_row_are_one_turn(server):
    tokens = chat_of_a_round(server, "runs")
    uses = [{"type": "tool_use", "id": name, "name": "weather", "input": OSLO} for name in "12"]
    said = [[{"type": "thinking", "thinking": "Hm.", "signature": ""}], "Looking.", uses[:1], uses[1:]]
    messages = [
        user("Weather?"),
        user([text("In Oslo.")]),
        *({"role": "assistant", "content": content} for content in said),
        user([{"type": "tool_result", "tool_use_id": "1", "content": "Rain"}]),
        user([{"type": "tool_result", "tool_use_id": "2", "content": "Snow"}]),
        user("So w"),
    ]
    body = {"system": "Be brief.\nUse tools.", "messages": messages, "tools": ANTHROPIC_TOOLS}
    usage = server.ok("/v1/messages", body | {"cache_salt": "runs", "max_tokens": 1}).json["usage"]
    assert (usage["input_tokens"], usage["cache_read_input_tokens"]) == (1, tokens - 1)


def test_a_response_is_the_same_chat(server):
    tokens = chat_of_a_round(server, "responses")
    items = [
        {"role": "developer", "content": "Use tools."},
        {"type": "message"} | user([text("Weather?", "input_text"), text("In Oslo.", "input_text")]),
        {"type": "reasoning", "summary": [], "content": [text("Hm.", "reasoning_text")]},
        {"role": "assistant", "content": [text("Looking.", "output_text")]},
        *({"type": "function_call", "call_id": name} | CALL for name in "12"),
        {"type": "function_call_output", "call_id": "1", "output": "Rain"},
        {"type": "function_call_output", "call_id": "2", "output": [text("Snow", "input_text")]},
        user("So w"),
    ]
    body = {"instructions": "Be brief.", "input": items, "tools": RESPONSE_TOOLS, "cache_salt": "responses"}
    response = server.ok("/v1/responses", body | {"store": True}).json
    assert (response["status"], response["store"]) == ("completed", False)
    assert response["output"][0]["content"][0]["text"] == "xyz"
    usage = response["usage"]
    assert (usage["input_tokens"], usage["input_tokens_details"]["cached_tokens"]) == (tokens, tokens - 1)


def is_the_same_prompt(server, chat, path, body):
    salt = {"cache_salt": repr(body)[:1000], "max_tokens": 1, "max_output_tokens": 1}
    tokens = server.chat("", **chat, **salt).json["usage"]["prompt_tokens"]
    usage = server.ok(path, body | salt).json["usage"]
    if path == "/v1/messages":
        return (usage["input_tokens"], usage["cache_read_input_tokens"]) == (1, tokens - 1)
    return (usage["input_tokens"], usage["input_tokens_details"]["cached_tokens"]) == (tokens, tokens - 1)


def test_a_request_as_claude_code_sends_it(server):
    result = {
        "type": "tool_result",
        "tool_use_id": "1",
        "content": [{"type": "tool_reference", "tool_name": "weather"}],
    }
    body = {
        "system": [text("x-anthropic-billing-header: cc_version=2.1.358.388;"), text("Be brief.")],
        "messages": [user([result, text("Hello")]), {"role": "system", "content": [text("So w")]}],
        "tools": [ANTHROPIC_TOOLS[0] | {"defer_loading": True}],
        "thinking": {"type": "adaptive", "display": "omitted"},
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
    }
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "tool", "content": "weather"},
        user("Hello\nSo w"),
    ]
    assert is_the_same_prompt(server, {"messages": messages, "tools": TOOLS}, "/v1/messages", body)


def test_a_request_as_codex_sends_it(server):
    tool = TOOL | {"parameters": {"properties": {}}}
    tools = [
        {
            "type": "namespace",
            "name": "sky",
            "description": "Of the sky.",
            "tools": [{"type": "function"} | tool],
        }
    ]
    body = {
        "input": [user("Hello"), {"role": "developer", "content": "Be brief."}, user("So w")],
        "tools": [*tools, {"type": "web_search", "external_web_access": False}],
        "reasoning": {"summary": "auto"},
        "include": ["reasoning.encrypted_content"],
    }
    choice = {"tool_choice": "required", "parallel_tool_calls": False, "max_output_tokens": 200}
    response = response_of(server, None, **body, **choice, temperature=0)
    call = response["output"][-1]
    assert (call["namespace"], call["name"], response["tools"]) == ("sky", "weather", tools)
    function = {"name": "sky__weather", "arguments": call["arguments"]}
    chat = {
        "messages": [
            user("Hello\nBe brief.\nSo w"),
            {"role": "assistant", "tool_calls": [{"function": function}]},
        ],
        "tools": [{"type": "function", "function": tool | {"name": "sky__weather"}}],
    }
    assert is_the_same_prompt(server, chat, "/v1/responses", body | {"input": [*body["input"], call]})


def message_of(server, content, **fields):
    """The whole message, which the stream must add up to."""
    body = {"messages": [user(content)], "max_tokens": 99} | fields
    whole = server.ok("/v1/messages", body).json
    start, *events, last, stop = server.ok("/v1/messages", body | {"stream": True}).events
    assert [each["type"] for each in (start, last, stop)] == [
        "message_start",
        "message_delta",
        "message_stop",
    ]
    blocks, block = start["message"]["content"], None
    for event in events:
        assert event["index"] == len(blocks)
        assert (block is None) == (event["type"] == "content_block_start")
        if block is None:
            block = event["content_block"]
        elif event["type"] == "content_block_stop":
            blocks, block = [*blocks, block], None
        elif block["type"] == "tool_use":
            block["input"] = json.loads(event["delta"]["partial_json"])
        elif event["delta"]["type"] == "signature_delta":
            block["signature"] = event["delta"]["signature"]
        else:
            block[block["type"]] += event["delta"][block["type"]]
    assert blocks == whole["content"]
    assert last["delta"] == {name: whole[name] for name in ("stop_reason", "stop_sequence")}
    assert last["usage"]["output_tokens"] == whole["usage"]["output_tokens"]
    return whole


@pytest.mark.parametrize(
    ("content", "fields", "answer", "reason", "sequence"),
    [
        ("a", {"max_tokens": 2}, "bc", "max_tokens", None),
        ("a", {"stop_sequences": ["x", "de"]}, "bc", "stop_sequence", "de"),
        ("?", {}, ALPHABET, "end_turn", None),
        (
            "",
            {"messages": [user("a"), {"role": "assistant", "content": [text("uv")]}]},
            "wxyz",
            "end_turn",
            None,
        ),
        (
            "a",
            {"output_config": {"format": {"type": "json_schema", "schema": {"const": 7}}}},
            "7",
            "end_turn",
            None,
        ),
    ],
)
def test_how_a_message_ends(server, content, fields, answer, reason, sequence):
    message = message_of(server, content, temperature=0, **fields)
    assert message["content"] == [text(answer)]
    assert (message["stop_reason"], message["stop_sequence"]) == (reason, sequence)


def test_a_message_thinks_if_asked(server):
    thought, answer = message_of(server, "?", thinking={"type": "enabled", "budget_tokens": 1024})["content"]
    assert (thought["type"], thought["thinking"], answer) == ("thinking", "Let me see.", text("It is sunny."))


def test_a_message_thinks_within_its_budget(server):
    thought, _ = message_of(server, "?", thinking={"type": "enabled", "budget_tokens": 2}, temperature=0)[
        "content"
    ]
    assert thought["thinking"] == "Let me"


@pytest.mark.parametrize("budget", [2, 3])
def test_thinking_that_is_omitted_comes_back_by_its_signature(server, budget):
    thinking = {"type": "enabled", "budget_tokens": budget, "display": "omitted"}
    hidden = message_of(server, "?", thinking=thinking, temperature=0)["content"]
    shown = message_of(server, "?", thinking=thinking | {"display": "summarized"}, temperature=0)["content"]
    assert (hidden[0]["thinking"], hidden[1]) == ("", shown[1])
    for content in (shown, hidden):
        messages = [user("?"), {"role": "assistant", "content": content}, user("w")]
        usage = server.ok("/v1/messages", {"messages": messages, "cache_salt": f"omitted {budget}"}).json[
            "usage"
        ]
    assert usage["input_tokens"] == 1  # the rest was cached, so the prompts are equal


@pytest.mark.parametrize("failure", [{"is_error": True}, {"status": "failed"}])
def test_a_result_says_that_its_call_failed(server, failure):
    result = {"type": "tool_result", "tool_use_id": "1"}
    for block in (result | {"content": "Error:\nw", "is_error": False}, result | {"content": "w"} | failure):
        usage = server.ok("/v1/messages", {"messages": [user([block])], "cache_salt": str(failure)}).json[
            "usage"
        ]
    assert usage["input_tokens"] == 1


@pytest.mark.parametrize(("alone", "cities"), [(False, ["Oslo", "Rome"]), (True, ["Oslo"])])
def test_a_message_uses_tools(server, alone, cities):
    choice = {"type": "auto", "disable_parallel_tool_use": alone}
    message = message_of(server, "!", tools=ANTHROPIC_TOOLS, tool_choice=choice)
    assert (message["content"][0], message["stop_reason"]) == (text("Looking."), "tool_use")
    assert [block["input"]["city"] for block in message["content"][1:]] == cities


def response_of(server, content, **fields):
    """The whole response, which the stream must add up to."""
    body = {"input": content} | fields
    whole = server.ok("/v1/responses", body).json
    events = server.ok("/v1/responses", body | {"stream": True}).events
    assert [event["sequence_number"] for event in events] == [*range(len(events))]
    assert (events[0]["type"], events[-1]["type"]) == ("response.created", f"response.{whole['status']}")
    output = events[-1]["response"]["output"]
    assert [item | {"id": ""} for item in output] == [item | {"id": ""} for item in whole["output"]]
    for index, item in enumerate(output):
        added, *inner, done = (event for event in events if event.get("output_index") == index)
        assert (added["type"], added["item"]["status"]) == ("response.output_item.added", "in_progress")
        assert (done["type"], done["item"]) == ("response.output_item.done", item)
        assert {event["item_id"] for event in inner} == {item["id"]}
        assert "".join(each.get("delta", "") for each in inner) == (
            item.get("arguments") or item["content"][0]["text"]
        )
    return whole


def test_the_items_of_a_response(server):
    thought, answer = response_of(server, "?", include=["message.output_text.logprobs"])["output"]
    assert thought["content"] == [text("Let me see.", "reasoning_text")]
    assert answer["content"][0]["text"] == "It is sunny."
    assert "".join(each["token"] for each in answer["content"][0]["logprobs"]).endswith("\nIt is sunny.")
    _, *calls = response_of(server, "!", tools=RESPONSE_TOOLS)["output"]
    assert [json.loads(each["arguments"])["city"] for each in calls] == ["Oslo", "Rome"]
    [answer] = response_of(server, "?", reasoning={"effort": "none"})["output"]
    assert answer["content"][0]["text"] == ALPHABET
    schema = {"format": {"type": "json_schema", "name": "n", "schema": {"const": 7}}}
    assert response_of(server, "a", text=schema, temperature=0)["output"][0]["content"][0]["text"] == "7"


def test_a_response_that_is_cut_short(server):
    response = response_of(server, "a", max_output_tokens=2)
    assert (response["status"], response["output"][0]["status"]) == ("incomplete", "incomplete")
    assert response["incomplete_details"] == {"reason": "max_output_tokens"}


def test_a_failure_within_a_stream_has_each_protocols_shape(server):
    schema = {"format": {"type": "json_schema", "schema": {"const": 12}}}
    body = {"input": "0", "messages": [user("0")], "text": schema, "output_config": schema}
    body |= {"logit_bias": [[ord("2"), False]], "temperature": 0, "stream": True}
    last = server.ok("/v1/messages", body).events[-1]
    assert (last["type"], last["error"]["type"]) == ("error", "invalid_request_error")
    last = server.ok("/v1/responses", body).events[-1]
    assert last["type"] == "response.failed"
    assert "banned" in last["response"]["error"]["message"]


@pytest.mark.parametrize(
    ("fields", "word"),
    [
        ({"messages": [user([{"type": "image", "source": {}}])]}, "image"),
        (
            {
                "messages": [
                    user([{"type": "tool_result", "tool_use_id": "1", "content": [{"type": "document"}]}])
                ]
            },
            "document",
        ),
        ({"messages": [{"role": "tool", "content": "a"}]}, "role"),
        ({"messages": [user(None)]}, "content"),
        ({"messages": []}, "messages"),
        ({"messages": [user([{"type": "tool_result", "tool_use_id": "1", "status": "running"}])]}, "status"),
        (
            {"messages": [{"role": "assistant", "content": [{"type": "thinking", "signature": "tamis:?"}]}]},
            "signature",
        ),
        ({"system": 1}, "system"),
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "web_search_20250305"),
        ({"tools": [{"name": "f"}]}, "input_schema"),
        ({"tool_choice": "auto"}, "tool_choice"),
        ({"mcp_servers": [{}]}, "mcp_servers"),
    ],
)
@pytest.mark.parametrize("path", ["/v1/messages", "/v1/messages/count_tokens"])
def test_a_refused_message(server, path, fields, word):
    reply = server.request(path, {"messages": [user("a")], "max_tokens": 1, "stream": True} | fields)
    assert (reply.status, reply.json["type"], reply.json["error"]["type"]) == (
        400,
        "error",
        "invalid_request_error",
    )
    assert word in reply.json["error"]["message"]


@pytest.mark.parametrize(
    ("fields", "word"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id"),
        ({"conversation": "conv_1"}, "conversation"),
        ({"background": True}, "background"),
        ({"input": None}, "input"),
        ({"input": [user([{"type": "input_image"}])]}, "input_image"),
        ({"input": [{"type": "item_reference", "id": "1"}]}, "item_reference"),
        ({"tools": [{"type": "web_search"}]}, "web_search"),
        ({"tool_choice": {"type": "file_search"}}, "file_search"),
    ],
)
def test_a_refused_response(server, fields, word):
    reply = server.request("/v1/responses", {"input": "a", "stream": True} | fields)
    assert reply.status == 400
    assert word in reply.json["error"]["message"]
