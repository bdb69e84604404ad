"""tamis.Vocabulary with its grammars, tamis.convert, and what a Model reports."""

import gc
import json

import pytest
from cli_support import EOS, alphabet_files, output_of, write_folder

np = pytest.importorskip("numpy")
pytest.importorskip("tamis._native", reason="the Python package is not built")
package = pytest.importorskip("tamis")


def allowed(matcher):
    return np.flatnonzero(np.unpackbits(matcher.mask().view(np.uint8), bitorder="little")).tolist()


def test_a_vocabulary_tokenizes_as_the_model_and_the_command_do(tamis, scripted):
    vocabulary, messages = package.Vocabulary(scripted), [{"role": "user", "content": "Hi"}]
    with package.Model(scripted, device="cpu") as model:
        assert vocabulary.tokenize("é a") == model.tokenize("é a")
        assert len(vocabulary) <= model.vocabulary_size
    assert vocabulary.detokenize(vocabulary.tokenize("é a")) == "é a"
    printed = output_of(
        tamis("tokenize", scripted, "--chat", stdin=json.dumps({"messages": messages}).encode())
    )
    assert vocabulary.tokenize_chat(messages) == [
        int(word) for word in printed.translate(None, b"[],").split()
    ]
    with pytest.raises(TypeError, match="'seed' is no setting"):
        vocabulary.tokenize_chat(messages, seed=1)
    with pytest.raises(TypeError, match="give one of"):
        vocabulary.grammar()


def test_a_matcher_masks_the_sampler_and_outlives_its_vocabulary(alphabet):
    grammar = package.Vocabulary(alphabet).grammar(regex="[ab]c?")
    matcher, other = grammar.matcher(), grammar.matcher()
    del grammar
    gc.collect()
    assert (allowed(matcher), matcher.may_end) == (list(b"ab"), False)
    with pytest.raises(ValueError, match="grammar"):
        matcher.accept(ord("c"))
    token = package.sample(np.arange(1000, dtype=np.float32), mask=matcher.mask(1000), temperature=0)
    assert token == ord("b")
    matcher.accept(token)
    assert (allowed(matcher), matcher.may_end, matcher.must_end) == ([ord("c"), EOS], True, False)
    matcher.accept(ord("c"))
    assert matcher.must_end
    matcher.rewind(2)
    assert allowed(matcher) == allowed(other) == list(b"ab")


def test_convert_writes_the_commands_file(tamis, tmp_path):
    folder = write_folder(tmp_path / "folder", alphabet_files())
    package.convert(folder, tmp_path / "ours.gguf", "q8_0")
    output_of(tamis("quantize", folder, tmp_path / "commands.gguf", "Q8_0"))
    assert (tmp_path / "ours.gguf").read_bytes() == (tmp_path / "commands.gguf").read_bytes()
    with pytest.warns(RuntimeWarning, match="quality twice"):
        package.convert(tmp_path / "ours.gguf", tmp_path / "twice.gguf", "Q4_0")
    with pytest.raises(ValueError, match="source"):
        package.convert(tmp_path / "ours.gguf", tmp_path / "ours.gguf", "F16")
    with pytest.raises(FileNotFoundError):
        package.convert(tmp_path / "absent", tmp_path / "ours.gguf", "F16")


def test_log_probabilities_are_those_of_the_logits(alphabet, device):
    with package.Model(alphabet, device=device, batch=2) as model:
        (answer,) = model.generate_many(["abc"], max_tokens=3, temperature=0, logprobs=2)
        logits = model.logits(model.tokenize("abc") + answer.tokens[:-1], last=3).astype(float)
        assert model.generate_many(["abc"], max_tokens=3)[0].logprobs is None
        assert model.chat(
            "a", chat_template="{{ messages[0].content }}", max_tokens=1, logprobs=0
        ).answer().top_logprobs == [{}]
    expected = logits - np.logaddexp.reduce(logits, -1, keepdims=True)
    for row, token, logprob, top in zip(
        expected, answer.tokens, answer.logprobs, answer.top_logprobs, strict=True
    ):
        assert next(iter(top.items())) == (token, logprob)
        assert list(top.values()) == pytest.approx(np.sort(row)[:-3:-1], rel=0.01, abs=1e-4)


def test_cache_keys_the_prompts_penalties_and_info(alphabet, device):
    with package.Model(alphabet, device=device, decoder="graph") as model:

        def answer(prompt, **settings):
            return model.generate_many([prompt], max_tokens=1, temperature=0, **settings)[0]

        keys = "one", "two", b"one"
        assert [answer("abcdef", cache_key=key).cached_tokens > 0 for key in keys] == [False, False, True]
        assert answer("ba", presence_penalty=1000).text != "b"
        assert answer("ba", presence_penalty=1000, spare_prompt=True).text == "b"
        metadata = package.read_gguf(alphabet).metadata
        assert model.info["architecture"] == "llama"
        assert model.info["width"] == metadata["llama.embedding_length"]
