"""The flags that a user of llama.cpp types, and the sampling settings that a model brings."""

import json
import shlex

import pytest
from cli_support import alphabet_files, assert_error, output_of, write_folder

CPU = ["--device", "cpu", "-t", 1]
HOT = "--temp 1000 --top-k 30 --top-p 0.9 --min-p 0 --ignore-eos -n 40 --seed 1"


@pytest.fixture
def run(tamis, alphabet):
    return lambda line, model=alphabet: tamis("run", model, *CPU, *shlex.split(line))


def lines_with(word, result):
    return [line for line in result.stderr.decode().splitlines() if word in line]


def test_flags_that_change_nothing_are_named_once(run):
    result = run(
        "-fa -p t --jinja -fa on --color -no-cnv --no-display-prompt --mlock -ot '.ffn_.*_exps.=CPU' "
        "--prio 2 --mirostat 0 --dry_multiplier=0.0 --dry-base 1.75 --top-nsigma -1 --flash-attn auto"
    )
    assert output_of(result) == b"uvwxyz"
    (line,) = lines_with("change nothing", result)
    assert line.split(": ")[1] == (
        "-fa, --jinja, --color, -no-cnv, --no-display-prompt, --mlock, -ot, --prio, --mirostat, "
        "--dry_multiplier, --dry-base, --top-nsigma, --flash-attn"
    )


def test_cache_types(tamis, run, smollm2):
    question = ["-p", "What is the capital of France?", "--temp", 0, "-n", 8]
    result = tamis("chat", smollm2, *CPU, *question, "-ctk", "Q4_0", "--cache-type-v", "q5_1")
    assert b"Paris" in output_of(result)
    assert lines_with("q8_0", result) == [
        "-ctv: the cache has no q5_1, so it uses q8_0",
        "cache: q4_0 keys and q8_0 values",
    ]
    assert_error(run("-p t -ctv q3"), "-ctv takes f16, q8_0 or q4_0", status=2)


def test_layers_that_stay_f16_are_counted(run, outside_data):
    result = run("-p Once -n 1 -ctk q8_0", outside_data("stories260K.gguf"))  # whose heads have 8 elements
    assert lines_with("cache", result) == ["cache: q8_0 keys and f16 values, but f16 in 5 of the layers"]


def test_flags_for_the_display_are_not_refused(run):
    result = run("-p t -co -sp --display-prompt")
    assert output_of(result) == b"uvwxyz"
    assert lines_with("change nothing here: -co, -sp, --display-prompt", result)


def test_a_switch_leaves_the_model_after_it(tamis, alphabet):
    assert output_of(tamis("run", "-fa", alphabet, "-p", "t", "-dev", "none", "-t", -1)) == b"uvwxyz"


@pytest.mark.parametrize(
    ("line", "batch"), [("-ub 4", 4), ("-ub 4 -b 8", 4), ("-b 2 -ub 4", 2), ("-ub 4 -b 2", 2)]
)
def test_the_smaller_batch_counts(tamis, alphabet, line, batch):
    result = tamis("bench", alphabet, *CPU, "-p", 16, "-n", 0, "-r", 1, "--json", "-fa", 1, *line.split())
    assert json.loads(output_of(result))[0]["batch"] == batch


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("--predict 3", "-n 3"),
        ("--top_k 2 --repeat_penalty 1.5", "--top-k 2 --repeat-penalty 1.5"),
        ("--samplers 'penalties;dry;top_k;typ_p;top_p;min_p;xtc;temperature'", "--temp-last"),
        ("--samplers 'temperature;top_p'", "--top-k 0"),
        ("--samplers top_k", "--temp 1"),
    ],
)
def test_flags_that_are_obeyed(run, theirs, ours):
    assert output_of(run(f"{HOT} {theirs}")) == output_of(run(f"{HOT} {ours}")) != output_of(run(HOT))


def test_escapes(tamis, run, alphabet):
    ids = tamis("tokenize", alphabet, "--no-bos", "-p", r"\n\t\x41\\n\"\q\x4", "-e")
    assert bytes(json.loads(output_of(ids))) == b'\n\tA\\n"\\q\\x4'
    assert output_of(run(r"-e -p '\x74' -r '\x78'")) == b"uvw"
    assert output_of(run(r"-p '\n' -n 1")) == b"o"
    assert lines_with("-e makes", run(r"-p '\n'"))
    assert not lines_with("-e makes", run(r"-p '\n' --no-escape"))


def test_a_conversation_flag_makes_run_chat(tamis, run, smollm2, tmp_path):
    (tmp_path / "system").write_text("Be brief.\n")
    (tmp_path / "question").write_text("Hello\n")
    theirs = run(f"-cnv -sysf {tmp_path}/system -f {tmp_path}/question --temp 0 -n 6", smollm2)
    ours = tamis("chat", smollm2, *CPU, "-sys", "Be brief.", "-p", "Hello", "--temp", 0, "-n", 6)
    assert output_of(theirs) == output_of(ours)
    assert not lines_with("change nothing", theirs)
    assert output_of(run("-p -cnv")) == b"wxyz"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--one 1 -n many --two -x -3 --one", ["options --one, --two, -x;"]),
        ("--mirostat 2 --lora a.gguf --colour", ["--mirostat is not", "--lora is not", "no option --colour"]),
        ("--dry-multiplier 0.5", ["--dry-multiplier", "lacks"]),
        ("--yarn-beta-fast 16 --rope-freq-scale 0.5", ["--yarn-beta-fast", "--rope-freq-scale "]),
        ("-i -sys hello", ["tamis chat"]),
        ("-ins --reasoning off", ["-ins is not", "--reasoning is not", "tamis chat"]),
        ("--samplers 'min_p;top_k'", ["--samplers", "order"]),
        ("--samplers 'temperature;top_k;temperature'", ["--samplers", "order"]),
        ("--prio", ["needs a value"]),
        ("--jinja=1", ["no value"]),
    ],
)
def test_flags_that_cannot_be_followed(run, line, words):
    assert_error(run(line), *words, status=2)


def test_a_command_without_a_model_knows_none_of_them(tamis):
    assert_error(tamis("sort", "a", "-o", "b", "-fa", "--mlock"), "no options -fa, --mlock", status=2)


@pytest.fixture
def model_with(tmp_path):
    def make(**settings):
        config = json.dumps({"do_sample": True} | settings).encode()
        return write_folder(tmp_path / "model", alphabet_files() | {"generation_config.json": config})

    return make


def test_a_model_s_settings_lie_under_the_flags(run, model_with):
    model = model_with(temperature=1000, top_k=30, top_p=0.9, min_p=0, repetition_penalty=1.5)
    for flags in ("", "--top-k 3", "--temp 0.8 --repeat-penalty 1"):
        result = run(f"--ignore-eos -n 40 --seed 1 {flags}", model)
        assert output_of(result) == output_of(run(f"{HOT} --repeat-penalty 1.5 {flags}"))
        (line,) = lines_with("sampling defaults", result)
        assert "--top-p 0.9" in line
        assert ("--top-k 30" in line) == ("--top-k" not in flags)
    assert not lines_with("sampling defaults", run("-p t"))


def test_suppressed_tokens_are_banned_unless_they_have_a_bias(run, model_with):
    model = model_with(suppress_tokens=[ord("w")])
    result = run("-p t -n 3 --temp 0", model)
    assert output_of(result) == output_of(run(f"-p t -n 3 --temp 0 -l {ord('w')}-inf")) != b"uvw"
    assert lines_with("suppressed tokens: 1", result)
    assert output_of(run(f"-p t -n 3 --temp 0 -l {ord('w')}+0", model)) == b"uvw"
