"""The makers' own clients drive the server, and check its answers against their types."""

import json

import pytest
from cli_support import output_of
from server_support import TOOL, TOOLS, user

openai = pytest.importorskip("openai")
anthropic = pytest.importorskip("anthropic")
pydantic = pytest.importorskip("pydantic")

QUESTION = [user("What is the capital of France?")]
WEATHER = [user("What is the weather in Paris?")]
REPORT = "It is snowing in Paris."
CITY = {"type": "object", "properties": {"city": {"enum": ["Paris", "Oslo"]}}, "required": ["city"]}
STRICT_TOOL = TOOL | {"parameters": CITY, "strict": True}

# SmolLM2 was not trained to call tools. This puts a result in the user's turn, and starts the answer to it.
TOOL_TEMPLATE = """\
{%- if tools %}<|im_start|>system
Tools: {{ tools | map(attribute='function') | map(attribute='name') | join(', ') }}<|im_end|>
{% endif %}
{%- for m in messages %}<|im_start|>{{ 'user' if m.role == 'tool' else m.role }}
{{ 'Repeat this sentence: ' if m.role == 'tool' }}{{ m.content or '' }}
{%- for c in m.tool_calls or [] %}<tool_call>
{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{{ 'It is' if messages[-1].role == 'tool' }}{% endif %}"""


def clients(server, key="key"):
    options = {"api_key": key, "max_retries": 0, "_strict_response_validation": True}
    return openai.OpenAI(base_url=f"{server.url}/v1", **options), anthropic.Anthropic(
        base_url=server.url, **options
    )


@pytest.fixture(scope="module")
def real(tamis, serve, smollm2, tmp_path_factory):
    folder = tmp_path_factory.mktemp("serve")
    output_of(tamis("quantize", smollm2, folder / "smollm2.gguf", "Q8_0"))
    (folder / "tools.jinja").write_text(TOOL_TEMPLATE)
    flags = ["--chat-template-file", folder / "tools.jinja", "--temp", 0, "--api-key", "key", "-n", 60]
    with serve(*flags, model=folder / "smollm2.gguf") as server:
        yield clients(server)


@pytest.mark.filterwarnings("ignore:deprecated")  # plain completions
def test_smollm2_answers_in_every_protocol(real):
    gpt, claude = real
    chat = gpt.chat.completions.create(
        model="gpt-4o", messages=QUESTION, max_completion_tokens=9, logprobs=True
    )
    text = chat.choices[0].message.content
    assert "Paris" in text
    assert "".join(each.token for each in chat.choices[0].logprobs.content) == text
    assert gpt.responses.create(model="gpt-4o", input=QUESTION, max_output_tokens=9).output_text == text
    with claude.messages.stream(model="claude", messages=QUESTION, max_tokens=9) as stream:
        assert "".join(stream.text_stream) == text
    assert (
        claude.messages.count_tokens(model="claude", messages=QUESTION).input_tokens
        == chat.usage.prompt_tokens
    )
    assert (
        gpt.responses.input_tokens.count(model="x", input=QUESTION).input_tokens == chat.usage.prompt_tokens
    )
    completion = gpt.completions.create(
        model="x", prompt="The capital of France is", max_tokens=2, logprobs=2
    )
    assert "Paris" in completion.choices[0].text


def test_smollm2_fills_a_pydantic_model(real):
    class Capital(pydantic.BaseModel):
        city: str

    parsed = real[0].chat.completions.parse(model="x", messages=QUESTION, response_format=Capital)
    assert "Paris" in parsed.choices[0].message.parsed.city


def test_smollm2_uses_a_tool_in_a_chat(real):
    options = {
        "model": "x",
        "tools": [{"type": "function", "function": STRICT_TOOL}],
        "parallel_tool_calls": False,
    }
    with real[0].chat.completions.stream(messages=WEATHER, tool_choice="required", **options) as stream:
        [choice] = stream.get_final_completion().choices
    [call] = choice.message.tool_calls
    assert (choice.finish_reason, call.function.name) == ("tool_calls", "weather")
    assert json.loads(call.function.arguments) == {"city": "Paris"}
    messages = [*WEATHER, choice.message, {"role": "tool", "tool_call_id": call.id, "content": REPORT}]
    answer = real[0].chat.completions.create(messages=messages, max_tokens=12, **options)
    assert "snow" in answer.choices[0].message.content
    assert answer.usage.prompt_tokens_details.cached_tokens > 0


def test_smollm2_uses_a_tool_in_a_response(real):
    options = {"model": "x", "tools": [{"type": "function"} | STRICT_TOOL], "parallel_tool_calls": False}
    [call] = real[0].responses.create(input=WEATHER, tool_choice="required", **options).output
    assert (call.name, json.loads(call.arguments)) == ("weather", {"city": "Paris"})
    items = [*WEATHER, call, {"type": "function_call_output", "call_id": call.call_id, "output": REPORT}]
    assert "snow" in real[0].responses.create(input=items, max_output_tokens=12, **options).output_text


def test_smollm2_uses_a_tool_in_a_message(real):
    options = {"model": "x", "tools": [{"name": "weather", "input_schema": CITY, "strict": True}]}
    choice = {"type": "tool", "name": "weather"}
    with real[1].messages.stream(messages=WEATHER, tool_choice=choice, max_tokens=60, **options) as stream:
        message = stream.get_final_message()
    [use] = message.content
    assert (message.stop_reason, use.name, use.input) == ("tool_use", "weather", {"city": "Paris"})
    result = user([{"type": "tool_result", "tool_use_id": use.id, "content": REPORT}])
    messages = [*WEATHER, {"role": "assistant", "content": message.content}, result]
    assert "snow" in real[1].messages.create(messages=messages, max_tokens=12, **options).content[0].text


def test_the_clients_gather_reasoning_and_calls_from_streams(server):
    gpt, claude = clients(server)
    with gpt.chat.completions.stream(
        model="x", messages=[user("w")], n=2, stream_options={"include_usage": True}
    ) as stream:
        chat = stream.get_final_completion()
    assert ([each.message.content for each in chat.choices], chat.usage.completion_tokens) == (["xyz"] * 2, 8)
    chunks = list(gpt.chat.completions.create(model="x", messages=[user("!")], tools=TOOLS, stream=True))
    assert [call.index for chunk in chunks for call in chunk.choices[0].delta.tool_calls or []] == [0, 1]
    for cue, kinds in (("?", ["reasoning", "message"]), ("!", ["message", "function_call", "function_call"])):
        tools = [{"type": "function", "strict": False} | TOOL]
        with gpt.responses.stream(
            model="x", input=cue, tools=tools, include=["message.output_text.logprobs"]
        ) as stream:
            assert [item.type for item in stream.get_final_response().output] == kinds
    thinking = {"type": "enabled", "budget_tokens": 1024}
    with claude.messages.stream(
        model="x", messages=[user("?")], thinking=thinking, max_tokens=2000
    ) as stream:
        thought, answer = stream.get_final_message().content
    assert (thought.thinking, answer.text) == ("Let me see.", "It is sunny.")


def test_the_clients_list_the_model_and_raise_their_errors(serve):
    with serve("--api-key", "key", "-c", 32) as server:
        for package, good, bad in zip(
            (openai, anthropic), clients(server), clients(server, "wrong"), strict=True
        ):
            assert [model.id for model in good.models.list()] == ["scripted.gguf"]
            assert good.models.retrieve("any").id == "scripted.gguf"
            with pytest.raises(package.AuthenticationError):
                bad.models.list()
            create = good.chat.completions.create if package is openai else good.messages.create
            with pytest.raises(package.BadRequestError, match="prompt is too long"):
                create(model="x", messages=[user("a" * 99)], max_tokens=1, stream=True)
