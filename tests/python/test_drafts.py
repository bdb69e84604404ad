"""Speculative decoding through the commands, the server and the package."""

import json
import re

import pytest
from cli_support import alphabet_files, assert_error, output_of, write_folder
from server_support import TOOLS, call, write_model
from test_cli_serve_openai import calls_of, gather

DIGITS = "0123456789"


def accepted(result):
    found = re.search(rb"drafts: (\d+) of (\d+) accepted", result.stderr)
    return int(found[1]) if found else 0


def large_and_small(tamis, model):
    """The same model twice, with the second so much smaller that its first guesses look worth their cost."""
    paths = [model.with_name(f"{model.stem}-{name}.gguf") for name in ("large", "small")]
    for path, weight_type in zip(paths, ("f32", "q4_0"), strict=True):
        output_of(tamis("quantize", model, path, weight_type))
    return paths


@pytest.fixture(scope="module")
def pair(tamis, alphabet):
    return large_and_small(tamis, alphabet)


@pytest.fixture
def run(tamis, pair, device):
    return lambda *arguments: tamis("run", pair[0], "--device", device, *arguments)


def test_a_text_that_repeats_is_drafted(run):
    def digits(*flags):
        result = run("-p", DIGITS * 3, "-n", 60, *flags)
        assert output_of(result) == DIGITS.encode() * 6
        return accepted(result)

    assert digits("--speculate", "ngram") > 30
    assert 0 < digits("--speculate", "NGRAM", "--draft-max", 1) <= 30
    assert digits("--speculate", "off") == digits("--draft", 0) == 0
    assert digits() > 30
    assert digits("--draft-max", 16) > 30


def test_a_draft_model_guesses_a_new_text(run, pair):
    for flags in (["-md", pair[1]], ["--spec-draft-model", pair[1], "--speculate", "model"]):
        result = run("-p", "a", *flags)
        assert output_of(result) == b"bcdefghijklmnopqrstuvwxyz"
        assert accepted(result) > 0
    result = run("-p", "a", "-md", "missing.gguf", "--speculate", "ngram")
    assert output_of(result) == b"bcdefghijklmnopqrstuvwxyz"
    assert b"the draft model is not used" in result.stderr


def test_a_draft_model_with_another_vocabulary_is_refused_by_name(run, tmp_path):
    files = alphabet_files()
    words = json.loads(files["tokenizer.json"])
    vocabulary = words["model"]["vocab"]
    vocabulary["a"], vocabulary["b"] = vocabulary["b"], vocabulary["a"]
    other = write_folder(tmp_path / "Swapped", files | {"tokenizer.json": json.dumps(words).encode()})
    result = run("-p", "a", "-md", other)
    assert (result.returncode, result.stdout) == (1, b"")
    assert re.search(rb"the draft model Swapped has another vocabulary .*\n$", result.stderr)


@pytest.mark.parametrize("family", ["qwen35", "deepseek2"])
def test_a_folder_drafts_with_its_prediction_layer_if_that_is_whole(tamis, device, tmp_path, family):
    from family_support import safetensors, save_as_published

    def run(*flags):
        return tamis("run", tmp_path, "--device", device, "-p", "The", "-n", 30, "--temp", 0, *flags)

    save_as_published(family, tmp_path)
    plain = output_of(run("--speculate", "off"))
    assert output_of(run("--speculate", "mtp")) == output_of(run()) == plain
    weights = safetensors.load_file(tmp_path / "model.safetensors")
    kept = {name: tensor for name, tensor in weights.items() if not re.search("hnorm|norm_hidden", name)}
    safetensors.save_file(kept, tmp_path / "model.safetensors")
    assert output_of(run()) == plain
    assert b"has no layer for multi-token prediction" in run("--speculate", "mtp").stderr


@pytest.mark.parametrize(
    ("flags", "words", "status"),
    [
        (["--speculate", "yes"], ["--speculate takes", "yes"], 2),
        (["--speculate", "model"], ["needs a draft model", "-md"], 2),
        (["--draft-max", "many"], ["--draft-max", "many"], 2),
        (["-md", "a.gguf", "-hfd", "a/b"], ["not both"], 2),
        (["-md", "missing.gguf"], ["missing.gguf"], 1),
        (["--speculate", "mtp"], ["multi-token prediction"], 1),
    ],
)
def test_flags_that_are_refused(run, flags, words, status):
    assert_error(run("-p", "a", *flags), *words, status=status)


def test_bench_drafts_only_if_it_is_asked(tamis, alphabet, device):
    def bench(*flags):
        arguments = "--device", device, "-p", 0, "-n", 400, "-r", 1, "--json"
        return json.loads(output_of(tamis("bench", alphabet, *arguments, *flags)))[0]

    assert "accepted_share" not in bench("--parallel", 1)
    assert 0.5 < bench("--speculate", "ngram")["accepted_share"] <= 1
    assert_error(tamis("bench", alphabet, "--speculate", "auto", "--profile"), "--profile", status=2)


def test_the_server_reports_its_drafts(serve):
    with serve() as server:
        completion = server.complete(DIGITS * 3, max_tokens=60)
        assert completion["choices"][0]["text"] == DIGITS * 6
        assert completion["usage"]["completion_tokens"] == 60
        timings, metrics = completion["timings"], server.metrics()
        assert timings["draft_n"] >= timings["draft_n_accepted"] > 30
        assert metrics["drafted_tokens_total"] == timings["draft_n"]
        assert metrics["accepted_tokens_total"] == timings["draft_n_accepted"]


@pytest.fixture(scope="module")
def thinker(tamis, tmp_path_factory):
    """After the token that its prompt gives, one pass takes the next three."""
    scripts = {"?": ["<think>", "Hm.", "</think>", call("Oslo")]}
    model = write_model(tamis.path, tmp_path_factory.mktemp("thinker") / "model", scripts)
    return large_and_small(tamis, model)


def test_one_pass_spans_a_thought_its_end_and_a_call(serve, thinker):
    with serve("-md", thinker[1], model=thinker[0]) as server:
        message, reason = gather(server.chat("?", stream=True, tools=TOOLS))
        assert (message["reasoning_content"], message["content"]) == ("Hm.", None)
        assert (calls_of(message), reason) == ([("weather", {"city": "Oslo"})], "tool_calls")
        assert server.metrics()["accepted_tokens_total"] >= 2


def test_a_schema_holds_after_a_thought_that_ends_within_drafts(serve, thinker):
    schema = {"type": "json_schema", "json_schema": {"name": "colour", "schema": {"enum": ["red"]}}}
    with serve("-md", thinker[1], model=thinker[0]) as server:
        reply = server.chat("?", response_format=schema).json
        message = reply["choices"][0]["message"]
        assert (message["reasoning_content"], json.loads(message["content"])) == ("Hm.", "red")
        assert reply["timings"]["draft_n_accepted"] >= 2


def test_the_package(pair, device):
    pytest.importorskip("tamis._native", reason="the Python package is not built")
    Model = pytest.importorskip("tamis").Model

    def answers(**options):
        with Model(pair[0], device=device, **options) as model:
            return model.generate_many([DIGITS * 3, "a"], max_tokens=60, stop="w")

    plain, looked_up = answers(speculate="off"), answers(speculate="ngram", max_drafts=3)
    modelled = answers(speculate="model", draft_model=pair[1])
    assert plain == looked_up == modelled
    assert [answer.drafted_tokens for answer in plain] == [0, 0]
    assert looked_up[0].drafted_tokens >= looked_up[0].accepted_tokens > 20
    assert modelled[1].accepted_tokens > 0
    with pytest.raises(ValueError, match="speculate must be"):
        Model(pair[0], speculate=True)
    with pytest.raises(ValueError, match="needs a draft model"):
        Model(pair[0], speculate="model")
