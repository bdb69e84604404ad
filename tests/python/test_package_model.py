"""tamis.Model: its text against the command's, its logits, and its life among streams and threads."""

import gc
import json
import math
import multiprocessing
import os
import re
import signal
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, pairwise
from pathlib import Path

import pytest
from cli_support import BOS, EOS, LETTERS, alphabet_files, output_of, write_folder
from test_cli_chat import CUE, chat_model, on_terminal, turn

np = pytest.importorskip("numpy")
native = pytest.importorskip("tamis._native", reason="the Python package is not built")
Model = pytest.importorskip("tamis").Model

ALPHABET = LETTERS.decode()
WORD = "é€😀"
ENDLESS = 2**20  # a context that takes long to fill


@pytest.fixture(scope="module")
def stories(outside_data):
    return outside_data("stories260K.gguf")


@pytest.fixture(scope="module")
def reciter(tamis, tmp_path_factory):
    """Writes a, WORD and b a byte at a time; from x, broken UTF-8; and as an answer, " Y\\tZ"."""
    chains = [
        [BOS, *f"a{WORD}b".encode(), EOS],
        [*b"x\xe3\x81y\x85\xff\xf1\x90", EOS],
        [*b"\n Y\tZ", EOS],
    ]
    folder = chat_model(tmp_path_factory.mktemp("reciter"), dict(p for c in chains for p in pairwise(c)))
    output_of(tamis("quantize", folder, folder / "reciter.gguf", "F16"))
    return folder / "reciter.gguf"


@pytest.fixture
def load(device):
    return lambda path, **options: Model(path, device=device, threads=1, **options)


def text_of(model, *arguments, **settings):
    return "".join(model.generate(*arguments, **settings))


def count_steps(monkeypatch):
    calls, step = [], native.engine_step
    monkeypatch.setattr(native, "engine_step", lambda *arguments: calls.append(step(*arguments)))
    return calls


def test_what_it_says_of_itself(alphabet, stories, device):
    with Model(alphabet, device=device.upper()) as model:
        assert model.device == {"cpu": "cpu", "cuda": "cuda:0"}[device]
        assert (model.context_length, model.vocabulary_size) == (128, 258)
    with Model(str(stories), device=device, context_length=70, gpu_layers=2) as model:
        assert model.context_length == 70
        assert text_of(model, temperature=0, max_tokens=4) == " Once upon a time"


def test_a_text_goes_on_to_the_end_of_a_long_context(tamis, load, tmp_path):
    write_folder(tmp_path, alphabet_files(max_position_embeddings=8300))
    output_of(tamis("quantize", tmp_path, tmp_path / "long.gguf", "F16"))
    model = load(tmp_path / "long.gguf")
    assert model.context_length == 8300
    with pytest.warns(RuntimeWarning, match="context of 8300 tokens is full"):
        assert text_of(model, [ord("0")] * 8150) == "1234567890" * 15


@pytest.mark.parametrize("text", ["", "Once upon a time", f" {WORD}\0\n\n<s></s>"])
def test_tokens_are_the_commands_and_come_back(tamis, stories, text):
    model = Model(stories, device="cpu")
    tokens = model.tokenize(text)
    assert tokens == json.loads(output_of(tamis("tokenize", stories, stdin=text.encode())))
    assert model.tokenize(text, add_special=False) == tokens[1:]
    assert model.detokenize(tokens) == model.detokenize(np.array(tokens)) == text


def test_text_stays_text(alphabet):
    model = Model(alphabet, device="cpu")
    assert model.tokenize("<|end|>") == list(b"<|end|>")
    assert model.tokenize("<|end|>", parse_special=True) == [EOS]
    assert model.detokenize([BOS, 32, 0xFF, EOS]) == " \ufffd"
    assert text_of(model, "<|end|>", max_tokens=2) == "?@"
    assert text_of(model, [EOS], max_tokens=2) == "01"


@pytest.mark.parametrize(
    ("settings", "flags"),
    [
        ({}, ""),
        (
            {"temperature": 1.5, "top_k": 9, "top_p": 0.9, "min_p": 0.02, "temp_last": True},
            "--temperature 1.5 --top-k 9 --top-p 0.9 --min-p 0.02 --temp-last",
        ),
        (
            {
                "repetition_penalty": 1.3,
                "frequency_penalty": 0.2,
                "presence_penalty": 0.5,
                "repeat_last_n": 9,
            },
            "--repeat-penalty 1.3 --frequency-penalty 0.2 --presence-penalty 0.5 --repeat-last-n 9",
        ),
        ({"repetition_penalty": 2}, "--repeat-penalty 2"),
        ({"repetition_penalty": 2, "repeat_last_n": 0}, "--repeat-penalty 2 --repeat-last-n 0"),
        ({"repetition_penalty": 2, "repeat_last_n": -1}, "--repeat-penalty 2 --repeat-last-n -1"),
        ({"logit_bias": {426: -math.inf, 300: 3}}, "-l 426-inf -l 300+3"),
    ],
)
def test_generate_writes_what_the_command_does(tamis, stories, load, device, settings, flags):
    seed = 2**63 + 5
    arguments = ["-p", "One day", "-n", 120, "-c", 200, "-s", seed, "--device", device, "-t", 1]
    expected = output_of(tamis("run", stories, *arguments, *flags.split())).decode()
    with load(stories, context_length=200) as model:
        for _ in range(2):
            assert text_of(model, "One day", max_tokens=120, seed=seed, **settings) == expected
        assert text_of(model, "One day", max_tokens=120, **settings) != expected


def test_pieces_are_whole_characters(reciter, load):
    model = load(reciter)
    assert list(model.generate()) == ["a", *WORD, "b"]
    assert text_of(model, max_tokens=5) == "aé"
    assert text_of(model, "x") == b"\xe3\x81y\x85\xff\xf1\x90".decode(errors="replace")
    assert text_of(model, stop="€😀") == "aé"


def test_where_a_text_ends(alphabet, load):
    model = load(alphabet, context_length=40)
    assert text_of(model) == ALPHABET
    assert text_of(model, max_tokens=0) == ""
    assert text_of(model, "x", ignore_eos=True, max_tokens=5) == "yz01"
    assert text_of(model, stop="def") == "abc"
    assert text_of(model, stop=["cdefg", "ef", "def"]) == "abc"
    assert text_of(model, stop="yz!") == ALPHABET
    assert list(model.generate(stop="bc!", max_tokens=5)) == ["a", "bcd", "e"]
    with pytest.warns(RuntimeWarning, match="context of 40 tokens is full"):
        assert text_of(model, "0" * 37) == "123"
    with pytest.raises(ValueError, match="40 tokens, which leaves no room"):
        model.generate("0" * 40)


def test_a_stop_may_lie_within_a_token(stories):
    model = Model(stories, device="cpu", threads=1)
    assert text_of(model, temperature=0, stop="po") == " Once u"
    assert text_of(model, temperature=0, stop=["upon", "po"]) == " Once u"  # the one that ends first


def test_a_chat_runs_only_what_is_new(reciter, load, device):
    model = load(reciter, context_length=300)
    messages = [{"role": "system", "content": "Be"}, {"role": "user", "content": "<|end|>"}]
    assert "".join(model.chat(messages)) == "Y\tZ"
    messages += [{"role": "assistant", "content": " Y\tZ"}, {"role": "user", "content": "More"}]
    answers = [*model.chat_many([messages]), *model.chat_many(["Hi"])]
    assert [answer.text for answer in answers] == ["Y\tZ", "Y\tZ"]
    read_again = " Y\tZ" if device == "cuda" else ""  # a GPU shares only what it ran as a prompt
    assert [answer.prompt_tokens - answer.cached_tokens for answer in answers] == [
        len(read_again + "<|im_end|>\n" + turn("user", "More") + CUE),
        len(turn("user", "Hi") + CUE) - len("<|im_start|>"),
    ]


def test_many_answers_equal_the_lone_ones(stories, load):
    prompts = ["Once", "", "One day, Tom and Lily " * 30, [1, 300, 301], "Once", "The cat"] * 2
    settings = {"seed": 7, "max_tokens": 150, "stop": "happy", "repetition_penalty": 1.1}
    lone = [text_of(load(stories, context_length=512), prompt, **settings) for prompt in prompts[:6]] * 2
    page = 128 * 5 * 2 * 32 * 2
    for options in {}, {"max_sequences": 3}, {"cache_bytes": 4 * page}:
        model = load(stories, context_length=512, **options)
        answers = model.generate_many(iter(prompts), **settings)
        assert [answer.text for answer in answers] == lone
        assert answers[:6] == answers[6:]
    assert {answer.finish_reason for answer in answers} == {"stop", "length"}
    for answer in answers:
        assert answer.generated_tokens == len(answer.tokens) <= 150
        assert model.detokenize(answer.tokens).startswith(answer.text)
    assert answers[0].prompt_tokens == len(model.tokenize("Once"))
    assert len({answer.text for answer in model.generate_many(["Once"] * 4, max_tokens=30)}) > 1
    assert model.generate_many([]) == []


def test_many_run_together(alphabet, load, monkeypatch):
    steps = count_steps(monkeypatch)
    answers = load(alphabet).generate_many(list("abcdefgh"), max_tokens=10)
    assert [answer.text for answer in answers] == [ALPHABET[i : i + 10] for i in range(1, 9)]
    assert len(steps) == 10


def test_a_bad_prompt_fails_alone(alphabet, load):
    model = load(alphabet)
    answers = model.generate_many(["w", "a" * 128, [999], "\udc80", "0" * 126])
    assert [answer.finish_reason for answer in answers] == ["stop", "error", "error", "error", "length"]
    assert [answer.text for answer in answers] == ["xyz", "", "", "", "12"]
    assert answers[0].tokens == [*b"xyz", EOS]
    assert "128 tokens, which leaves no room" in answers[1].error
    assert "not 999" in answers[2].error
    (banned,) = model.generate_many(["a"], logit_bias=dict.fromkeys(range(258), -math.inf))
    assert "banned" in banned.error
    with pytest.raises(ValueError, match="temperature"):
        model.generate_many(["a"], temperature=-1)
    with pytest.raises(TypeError, match="list of prompts"):
        model.generate_many("abc")


def test_many_answers_from_real_weights(tamis, smollm2, load, tmp_path):
    output_of(tamis("quantize", smollm2, tmp_path / "q8.gguf", "Q8_0"))
    model = load(tmp_path / "q8.gguf")
    capitals = {"France": "Paris", "Italy": "Rome", "Japan": "Tokyo", "Spain": "Madrid"}
    questions = [f"What is the capital of {country}?" for country in capitals]
    answers = model.chat_many(questions, temperature=0, max_tokens=10)
    assert all(city in answer.text for city, answer in zip(capitals.values(), answers, strict=True))
    quantized = load(tmp_path / "q8.gguf", cache_type_k="Q8_0", cache_type_v="q4_0")
    answers = quantized.chat_many(questions, temperature=0, max_tokens=10)
    assert all(city in answer.text for city, answer in zip(capitals.values(), answers, strict=True))
    tokens = model.tokenize(questions[0])
    assert 0 < np.abs(quantized.logits(tokens) - model.logits(tokens)).mean() < 1
    with pytest.raises(ValueError, match="cache_type_v"):
        load(tmp_path / "q8.gguf", cache_type_v="q5_0")

    prompts, settings = ["Once upon a time", "def fibonacci(n):", "1, 2, 3,"], {"seed": 1, "max_tokens": 12}
    together = [answer.text for answer in model.generate_many(prompts, **settings)]
    assert together == [text_of(load(tmp_path / "q8.gguf"), prompt, **settings) for prompt in prompts]


def test_the_models_own_settings_are_the_defaults(tamis, load, tmp_path):
    config = {"do_sample": True, "top_k": 1, "temperature": 50.0, "suppress_tokens": [ord("c")]}
    write_folder(tmp_path, alphabet_files() | {"generation_config.json": json.dumps(config).encode()})
    output_of(tamis("quantize", tmp_path, tmp_path / "own.gguf", "F16"))
    model = load(tmp_path / "own.gguf")
    assert model.sampling_defaults == {"top_k": 1, "temperature": 50.0}
    assert text_of(model, "d") == ALPHABET[4:]
    assert text_of(model, "d", top_k=0, seed=1, max_tokens=22) != ALPHABET[4:]
    assert text_of(model, "b", max_tokens=1) != "c"
    assert text_of(model, "b", max_tokens=1, logit_bias={ord("c"): 0}) == "c"


def test_a_stream_that_is_not_read_pauses(alphabet, load, monkeypatch):
    model = load(alphabet, context_length=1000, speculate="off")
    unread = model.generate("0")
    assert next(unread) == "1"
    assert len(text_of(model, "5", max_tokens=500)) == 500
    steps = count_steps(monkeypatch)
    assert "".join(islice(unread, 100)) == "2345678901" * 10
    assert 60 <= len(steps) <= 70  # the rest were made beside the other stream


def test_a_paused_stream_makes_way(alphabet, load):
    model = load(alphabet, context_length=200, max_sequences=2)
    unread = [model.generate("0", max_tokens=150), model.generate("1", max_tokens=150)]
    assert next(unread[0]) == "1"
    assert "".join(islice(unread[1], 50)) == "2345678901" * 5
    assert text_of(model) == ALPHABET
    assert "".join(unread[0]) == ("2345678901" * 15)[:149]


def test_more_endless_streams_than_slots_take_turns(alphabet, load):
    model = load(alphabet, context_length=ENDLESS, max_sequences=2)
    streams = [model.generate(str(digit)) for digit in range(5)]
    texts = map("".join, zip(*islice(zip(*streams, strict=True), 200), strict=True))
    assert list(texts) == [("0123456789" * 21)[digit + 1 :][:200] for digit in range(5)]


def test_chat_answers_as_the_command_does(tamis, stories, load, device):
    lines, messages = ["Tell a story.", "And then? " * 70], []
    flags = ["--chat-template", "llama2", "-n", 40, "-s", 3, "-c", 1000, "--device", device, "-t", 1]
    with on_terminal(tamis, stories, *flags) as terminal, load(stories, context_length=1000) as model:
        for line in lines:
            shown = terminal.say(line).decode().replace("\r\n", "\n")
            messages.append({"role": "user", "content": line})
            answer = "".join(model.chat(messages, chat_template="llama2", max_tokens=40, seed=3))
            messages.append({"role": "assistant", "content": answer})
            assert answer == re.search(r"\n(.+)\nprompt: ", shown, re.DOTALL)[1]


def test_logits(stories, device):
    model = Model(stories, device=device, threads=1, context_length=2200)
    greedy = "".join(model.generate("Once", temperature=0, max_tokens=20))
    tokens = model.tokenize("Once")
    for _ in range(20):
        tokens.append(model.logits(tokens, last=1)[0].argmax())
    assert model.detokenize(tokens) == "Once" + greedy

    long = (tokens * 100)[: 2100 if device == "cuda" else 300]  # two batches
    logits = model.logits(long)
    assert (logits.shape, logits.dtype) == ((len(long), 512), np.float32)
    for length, last in [(1, 1), (30, 7), (len(long), 9), (len(long), 70)]:
        some = model.logits(long[:length], last=last)
        np.testing.assert_allclose(some, logits[length - last : length], atol=0.1, equal_nan=False)
    assert np.array_equal(model.logits("Once"), model.logits(tokens[:2]))


def test_streams_and_threads_do_not_disturb_each_other(stories, load):
    model = load(stories, context_length=128)

    def stream(seed):
        return model.generate("Once", seed=seed, max_tokens=100)

    expected = [list(stream(seed)) for seed in range(4)]
    first, second = stream(0), stream(1)
    started = list(islice(first, 5))
    assert model.logits("Tom").shape[1] == 512
    assert [next(second), *second] == expected[1]
    assert [*started, *first] == expected[0]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda seed: list(stream(seed)), range(4))) == expected


def test_a_stream_that_is_left_stops_and_a_closed_model_is_freed(alphabet, load, tmp_path):
    path = tmp_path / "own.gguf"
    path.write_bytes(alphabet.read_bytes())
    model = load(path, context_length=ENDLESS, max_sequences=1)
    assert next(model.generate("0")) == "1"
    suspended, unstarted = model.generate("0"), model.generate("0")
    assert next(suspended) == "1"
    model.close()
    model.close()
    assert str(path) not in Path("/proc/self/maps").read_text()
    uses = [model.generate, model.__enter__, lambda: model.chat("a"), lambda: model.detokenize([])]
    for use in [*uses, lambda: model.logits([1]), suspended.__next__, unstarted.__next__]:
        with pytest.raises(ValueError, match="the model is closed"):
            use()


def test_a_stream_keeps_its_model_alive(alphabet, load):
    model = load(alphabet)
    stream, alive = model.generate(), weakref.ref(model)
    del model
    gc.collect()
    assert "".join(islice(stream, 3)) == "abc"
    del stream
    assert alive() is None


def test_another_thread_may_close_it(alphabet, load):
    model, running = load(alphabet, context_length=ENDLESS), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        reader = pool.submit(lambda: [running.set() for _ in model.generate("0")])
        assert running.wait(60)
        model.close()
        with pytest.raises(ValueError, match="the model is closed"):
            reader.result(60)


@pytest.mark.parametrize("prompt", ["a", "a " * (ENDLESS // 2 - 1)], ids=["generating", "in the prompt"])
def test_ctrl_c_stops_it(alphabet, load, prompt):
    """The stream never yields, and the signal comes from a thread that needs the GIL."""
    model = load(alphabet, context_length=ENDLESS)
    stream = model.generate(prompt, ignore_eos=True, logit_bias={EOS: math.inf})
    timer = threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT))
    try:
        with pytest.raises(KeyboardInterrupt):  # noqa: PT012
            timer.start()
            next(stream)
    finally:
        timer.cancel()
        timer.join()
    assert text_of(model) == ALPHABET


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_generate(stories):
    model = Model(stories, device="cpu", threads=2)
    settings = {"prompt": "Once upon a time " * 20, "seed": 1, "max_tokens": 5}
    inherited = model.generate(**settings)
    next(inherited)
    expected = text_of(model, **settings)

    def in_child():
        assert text_of(model, **settings) == expected
        with pytest.raises(RuntimeError, match="before a fork"):
            next(inherited)

    child = multiprocessing.get_context("fork").Process(target=in_child)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_python_may_exit_during_a_stream(alphabet, device):
    script = f"""if True:
        import tamis
        model = tamis.Model({str(alphabet)!r}, device={device!r}, context_length={ENDLESS})
        streams = [model.generate("0"), model.generate("5")]
        print(*map(next, streams))"""
    environment = os.environ | {"PYTHONPATH": str(Path(native.__file__).parents[1])}
    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, timeout=120)
    assert (result.returncode, result.stdout, result.stderr) == (0, b"1 6\n", b"")


def test_files_and_options_that_cannot_load(alphabet, tmp_path):
    (tmp_path / "cut.gguf").write_bytes(alphabet.read_bytes()[:-100])
    for path, options, error, words in [
        (tmp_path / "absent\udcff", {}, FileNotFoundError, "absent"),
        (tmp_path / "cut.gguf", {"context_length": 8}, ValueError, "truncated"),
        (tmp_path, {}, OSError, "config.json"),
        (f"{alphabet}\0", {}, ValueError, "null"),
        (None, {}, TypeError, "PathLike"),
        (alphabet, {"device": "gpu"}, ValueError, "cpu, cuda or cuda:N"),
        (alphabet, {"device": "cuda:99"}, RuntimeError, "CUDA|GPU|device|driver"),
        (alphabet, {"threads": 0}, ValueError, "threads must be from 1"),
        (alphabet, {"context_length": 1.5}, TypeError, "context_length must be an integer"),
    ]:
        with pytest.raises(error, match=words):
            Model(path, **options)


def test_a_bad_call_leaves_it_usable(alphabet, load):
    model = load(alphabet)
    for call, error, words in [
        (lambda: text_of(model, temperature=-1), ValueError, "temperature must be finite and at least 0"),
        (lambda: text_of(model, top_p=math.nan), ValueError, "top_p must be from 0 to 1"),
        (lambda: text_of(model, logit_bias={258: 1}), ValueError, "ids are 0 to 257"),
        (lambda: text_of(model, logit_bias=dict.fromkeys(range(4096), 1)), ValueError, "at most 4095"),
        (lambda: text_of(model, logit_bias=dict.fromkeys(range(258), -math.inf)), ValueError, "banned"),
        (lambda: model.generate(temp=0), TypeError, "'temp' is no setting.* temperature"),
        (lambda: model.generate(seed=2**64), ValueError, "seed must be from 0"),
        (lambda: model.generate(stop=""), ValueError, "cannot be empty"),
        (lambda: model.generate(b"abc"), TypeError, "decode"),
        (lambda: model.generate("\udc80"), UnicodeEncodeError, "surrogates"),
        (lambda: model.detokenize([258]), ValueError, "from 0 to 257, not 258"),
        (lambda: model.logits("ab", last=3), ValueError, "last must be from 1 to 2"),
        (lambda: model.logits("a" * 129), ValueError, "no room"),
        (lambda: model.chat("Hi"), NotImplementedError, "no chat template"),
        (lambda: model.chat([], chat_template="chatml"), ValueError, "message"),
        (lambda: model.chat(["Hi"]), TypeError, "role"),
        (lambda: model.chat([{"role": "bot", "content": ""}]), ValueError, "not 'bot'"),
    ]:
        with pytest.raises(error, match=words):
            call()
        assert text_of(model, max_tokens=3) == "abc"


TRUNCATED_BETWEEN_CALLS = """
import faulthandler, os, signal, sys, tamis
model = tamis.Model(sys.argv[1], device="cpu")
exec(sys.argv[2])
os.truncate(sys.argv[1], 0)
for call in (lambda: list(model.generate("t")), lambda: model.logits("t")):
    try:
        call()
    except ValueError as error:
        print(error)
"""


@pytest.mark.parametrize(
    "setup", ["faulthandler.enable()", "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGBUS])"]
)
def test_a_truncated_file_is_an_error_without_our_signal_handler(alphabet, tmp_path, setup):
    (tmp_path / "m.gguf").write_bytes(alphabet.read_bytes())
    command = [sys.executable, "-c", TRUNCATED_BETWEEN_CALLS, tmp_path / "m.gguf", setup]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    result = subprocess.run(command, capture_output=True, env=environment, check=False, timeout=60)
    assert output_of(result).count(b"m.gguf: the file changed while it was in use") == 2
