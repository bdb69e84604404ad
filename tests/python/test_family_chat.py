"""Whole conversations in the formats of recent families, with their own templates."""

import pytest
from chat_support import RefusedError, Template
from cli_support import output_of
from reply_support import CONTROL, EOS, USER_DEFINED, Parts, Tokens, Turn
from server_support import TOOLS, user, write_model
from test_reply_formats import markers_of

OSLO = '{"name": "weather", "arguments": {"city": "Oslo"}}'

# What each model writes to think "Hm." and ask for the weather in Oslo, and then to answer "Cold.".
DIALOGUES = {
    "openai-gpt-oss-120b": (
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>commentary "
        'to=functions.weather <|constrain|>json<|message|>{"city":"Oslo"}<|call|>',
        "<|channel|>final<|message|>Cold.<|return|>",
    ),
    "Qwen-Qwen3-0.6B": (f"<think>\nHm.\n</think>\n\n<tool_call>\n{OSLO}\n</tool_call>", "Cold."),
    "Qwen3.5-4B": (
        "Hm.\n</think>\n\n<tool_call>\n<function=weather>\n<parameter=city>\nOslo\n</parameter>\n"
        "</function>\n</tool_call>",
        "\n</think>\n\nCold.",
    ),
    "GLM-4.6": (
        "\n<think>Hm.</think>\n<tool_call>weather\n<arg_key>city</arg_key>\n<arg_value>Oslo</arg_value>\n"
        "</tool_call>",
        "\n<think></think>\nCold.",
    ),
    "GLM-4.7-Flash": (
        "Hm.</think><tool_call>weather<arg_key>city</arg_key><arg_value>Oslo</arg_value></tool_call>",
        "</think>Cold.",
    ),
    "google-gemma-4-31B-it": (
        '<|channel>thought\nHm.\n<channel|><|tool_call>call:weather{city:<|"|>Oslo<|"|>}<tool_call|>'
        "<|tool_response>",
        "Cold.<turn|>",
    ),
    "mistralai-Ministral-3-14B-Reasoning-2512": (
        '[THINK]Hm.[/THINK][TOOL_CALLS]weather[ARGS]{"city": "Oslo"}',
        "Cold.",
    ),
    "ibm-granite-granite-3.3-2B-Instruct": (f"<think>Hm.</think><|tool_call|>[{OSLO}]", "Cold."),
    "ibm-granite-granite-4.0": (f"<tool_call>\n{OSLO}\n</tool_call>", "Cold."),
}

# As SmolLM3's does, it describes calls and writes only each message's content.
DESCRIBES_CALLS = """
{%- if tools %}{{ tools | tojson }}<tool_call>{"name": <function-name>, "arguments": <args>}</tool_call>
{%- endif %}
{%- for m in messages %}<|im_start|>{{ m.content if m.content is string }}<|im_end|>{% endfor %}"""


@pytest.fixture
def template_of(library, outside_data, tmp_path_factory):
    def make(name, kind=CONTROL):
        source = (outside_data("templates") / f"{name}.jinja").read_text()
        markers = [*markers_of(source), *['<|"|>'] * ("gemma-4" in name)]
        return Template(Tokens(library, tmp_path_factory.mktemp("v"), markers, kind), source)

    return make


def called(*cities, content=None, **members):
    functions = [{"name": "weather", "arguments": f'{{"city":"{city}"}}'} for city in cities]
    calls = [{"id": "abcdefghi", "type": "function", "function": function} for function in functions]
    return {"role": "assistant", "content": content, "tool_calls": calls, **members}


@pytest.mark.parametrize("kind", [CONTROL, USER_DEFINED])
@pytest.mark.parametrize("name", DIALOGUES)
def test_a_model_reads_its_own_call_and_then_answers(template_of, name, kind):
    template, (call, answer) = template_of(name, kind), DIALOGUES[name]
    request = {"messages": [user("Well?")], "tools": TOOLS, "thinking": True}
    parts = Turn(template, request).read(call + EOS)
    assert parts == Parts("", "Hm." * ("Hm." in call), [("weather", {"city": "Oslo"})])

    result = {"role": "tool", "tool_call_id": "abcdefghi", "content": "Frost"}
    request["messages"] += [called("Oslo", reasoning_content=parts.reasoning), result]
    turn = Turn(template, request)
    shown = turn.prompt.split("Well?")[1]
    assert shown.index("weather") < shown.index("Oslo") < shown.index("Frost")
    assert turn.read(answer + EOS) == Parts("Cold.")

    request["messages"] += [{"role": "assistant", "content": "Cold.", "tool_calls": []}, user("And now?")]
    prompt = Turn(template, request).prompt
    del request["messages"][-2]["tool_calls"]
    assert prompt == Turn(template, request).prompt
    assert "Cold." in prompt


def test_granite_may_spell_its_marker_without_bars(template_of):
    template = template_of("ibm-granite-granite-3.3-2B-Instruct")
    turn = Turn(template, {"messages": [user("Well?")], "tools": TOOLS})
    assert turn.read(f"<tool_call>[{OSLO}]{EOS}") == Parts(calls=[("weather", {"city": "Oslo"})])


def test_calls_that_a_template_leaves_out_are_written_as_the_model_wrote_them(template_of, library, tmp_path):
    granite, rome = template_of("ibm-granite-granite-3.3-2B-Instruct"), OSLO.replace("Oslo", "Rome")
    request = {"messages": [user("Well?"), called("Oslo", "Rome", content="So:")], "tools": TOOLS}
    assert f"So:<|tool_call|>[{OSLO}, {rome}]<|end_of_text|>" in Turn(granite, request).prompt
    assert "Oslo" not in granite.text(request)  # as in transformers
    hermes = Template(Tokens(library, tmp_path, ["<|im_start|>", "<|im_end|>"]), DESCRIBES_CALLS)
    blocks = [f"<tool_call>\n{call}\n</tool_call>" for call in (OSLO, rome)]
    assert Turn(hermes, request).prompt.endswith("\n".join(["So:", *blocks]) + "<|im_end|>")

    marker = granite.vocabulary.ids[b"<|tool_call|>"]
    plain, planted = (
        Turn(granite, {"messages": [user("Well?"), called(city)]}).tokens for city in ("x", "<|tool_call|>")
    )
    assert plain.count(marker) == planted.count(marker) == 1
    with pytest.raises(RefusedError, match="needs a 'name'"):
        Turn(granite, {"messages": [user("Well?"), {"role": "assistant", "tool_calls": [{}]}]})


@pytest.mark.parametrize("name", [*DIALOGUES, "HuggingFaceTB-SmolLM3-3B", "microsoft-Phi-3.5-mini-instruct"])
def test_no_system_message_is_lost(template_of, name):
    template = template_of(name)
    first, second = ({"role": role, "content": f"Obey the {role}."} for role in ("system", "developer"))
    prompt = Turn(template, {"messages": [first, second, user("Well?")]}).prompt
    assert prompt.index(first["content"]) < prompt.index(second["content"]) < prompt.index("Well?")
    later = {"messages": [first, user("Hi"), {"role": "assistant", "content": "Yes?"}, second, user("Well?")]}
    if name.startswith(("Qwen3.5", "mistralai")):
        with pytest.raises(RefusedError):
            Turn(template, later)
    else:
        assert second["content"] in Turn(template, later).prompt


@pytest.mark.parametrize(
    ("name", "end"),
    [("HuggingFaceTB-SmolLM3-3B", "<|im_end|>"), ("microsoft-Phi-3.5-mini-instruct", "<|end|>")],
)
def test_families_without_tools_end_their_turns(template_of, library, name, end):
    template = template_of(name, USER_DEFINED)
    thought = "<think>\nHm.\n</think>\n" * ("SmolLM3" in name)
    parts = Turn(template, {"messages": [user("Well?")]}).read(f"{thought}Cold.{end}")
    assert parts == Parts("Cold.", "Hm." * bool(thought))
    assert library.tamis_token_ends_text(template.vocabulary.handle, template.vocabulary.ids[end.encode()])


@pytest.fixture(scope="module")
def harmony(tamis, outside_data, tmp_path_factory):
    """After the prompt's last "assistant" it thinks, and then calls a tool or answers."""

    def write(*ending):
        pieces = ["<|channel|>analysis<|message|>Hm.", "<|end|>", "<|start|>", *ending]
        controls = [f"<|{name}|>" for name in ("start", "end", "call", "return")]
        scripts = {"t": pieces, "~": ["<|channel|>"]}  # a vocabulary with that token is harmony's
        source = outside_data("templates/openai-gpt-oss-120b.jinja").read_text()
        folder = tmp_path_factory.mktemp("harmony")
        return write_model(tamis.path, folder, scripts, source, controls, end="<|return|>")

    return write


def test_harmony_in_the_commands(tamis, harmony):
    model = harmony("assistant<|channel|>final<|message|>", "Cold.")
    result = tamis("chat", model, "-p", "Well?", "--temp", 0)
    assert (output_of(result), b"Hm.\n" in result.stderr) == (b"Cold.", True)
    assert output_of(tamis("run", model, "-p", "t", "--temp", 0)).endswith(b"Cold.")


def test_the_effort_reaches_the_template(tamis, alphabet, tmp_path):
    (tmp_path / "t.jinja").write_text("{{ reasoning_effort }}")
    options = ["-p", "Well?", "--temp", 0, "--chat-template-file", tmp_path / "t.jinja"]
    assert output_of(tamis("chat", alphabet, *options, "--reasoning-effort", "low")) == b"xyz"


def test_harmony_in_python(harmony):
    package = pytest.importorskip("tamis")
    path = harmony(
        "assistant<|channel|>commentary", ' to=functions.weather<|message|>{"city":"Oslo"}', "<|call|>"
    )
    with package.Model(path, device="cpu", context_length=2048) as model:
        answer = model.chat("Well?", tools=TOOLS, reasoning_effort="high", temperature=0).answer()
        assert (answer.reasoning, answer.text) == ("Hm.", "")
        assert [(call.name, call.arguments) for call in answer.tool_calls] == [("weather", {"city": "Oslo"})]
        result = {"role": "tool", "tool_call_id": answer.tool_calls[0].id, "content": "Frost"}
        assert (
            model.chat([user("Well?"), answer.message, result], tools=TOOLS, temperature=0).answer().reasoning
        )
