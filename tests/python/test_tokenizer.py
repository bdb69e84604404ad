"""Converted tokenizers against `tokenizers` and llama.cpp: SmolLM2's, and a small one of every other kind."""

import json
import random
import shutil
import subprocess
import unicodedata

import pytest
from cli_support import assert_error

np = pytest.importorskip("numpy")
gguf = pytest.importorskip("gguf")
safetensors = pytest.importorskip("safetensors.numpy")
tokenizers = pytest.importorskip("tokenizers")

LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
TEKKEN = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN2 = LLAMA3.replace("{1,3}", "")
QWEN35 = QWEN2.replace(r"?\p{L}+", r"?[\p{L}\p{M}]+").replace(r"\s\p{L}", r"\s\p{L}\p{M}")
CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
GPT4O = TEKKEN.replace(r"{M}]+|", rf"{{M}}]+{CONTRACTION}|").replace(
    r"*|\p{N}", rf"*{CONTRACTION}|\p{{N}}{{1,3}}"
)
PATTERNS = {
    "llama-bpe": LLAMA3,
    "dbrx": LLAMA3,
    "tekken": TEKKEN,
    "qwen2": QWEN2,
    "qwen35": QWEN35,
    "gpt-4o": GPT4O,
}
BYTE_LEVEL_KINDS = ["gpt-2", "smollm", *PATTERNS]
KINDS = [*BYTE_LEVEL_KINDS, "sentencepiece", "metaspace", "no-prefix", "gemma"]
SIZE = 3200  # more than any trained tokenizer has, so that there is padding

SAMPLES = """\
The quick brown fox's friends don't jump; they'll wait, we've heard, and I'M SURE YOU'RE right.
camelCaseName HTTPServer snake_case a/b/c.txt\r\n\tif (x <= 10) {\r\n\t\treturn y;\r\n\t}
3.14159265 1,000,000 2024-02-29 x86_64 ٣٤٥٦ १२३४ ½ ² Ⅻ 12345678901234567890
Ça coûte 5 €, naïve façade, e\u0301cole, Straße, İstanbul, Tiếng Việt, ǅ
Съешь ещё этих булок. Γαζέες καὶ μυρτιές. مرحبا بالعالم שלום עולם
नमस्ते दुनिया สวัสดีชาวโลก 안녕하세요 세계 你好，世界！ こんにちはカタカナ
👍🏽 👩\u200d👩\u200d👧 🇫🇷 ❤️ 🦙🦙🦙 \ufeff \u00a0\u2003\u3000\u2028\x85 end
"""
TRICKY = [
    *" \t\n\r\x0b\x0c\x1c\x85\xa0\u180e\u200b\u2028\u3000\x04\x7f\xad\u0301",
    *[
        "  ",
        "    ",
        "\n\n",
        "'",
        "'s",
        "'S",
        "'ſ",
        "'LL",
        "a",
        "B",
        "ab",
        "the",
        "7",
        "42",
        "²",
        "-",
        "/",
        "漢",
    ],
    *["<tool>", "<s>", "</s>", "<|im_end|>", "<", "<s"],
]


def tricky_text(seed, count):
    """Dense in the places where patterns and added tokens differ."""
    return "x" + "".join(random.Random(seed).choices(TRICKY, k=count))


def random_unicode(seed, count):
    """Only characters as old as Unicode 3.2, whose class no library's version of the tables disputes."""
    generator = random.Random(seed)
    points = (generator.randrange(generator.choice([0x80, 0x800, 0x10000, 0x30000])) for _ in range(count))
    return "x" + "".join(c for c in map(chr, points) if unicodedata.ucd_3_2_0.category(c) not in ("Cn", "Cs"))


def composable(seed, count):
    """Letters, marks of several classes, Hangul's parts, and characters that normalizing replaces."""
    parts = "aeoAα ᄀ가ᅡᆧᆨ\u0301\u0302\u0308\u0313\u0323\u0328\u0334\u0344\u0345\u0390\u0915\u093c\u0958"
    parts += "\u09c7\u09be\u0f73\u1f82\u212b\uf900\ufb2c\U0001d160"
    return "x" + "".join(random.Random(seed).choices(parts, k=count))


TEXTS = {
    "marks": composable(3, 10000) + "a" + "\u0301\u0323\u0300" * 2000,
    "empty": "",
    "samples": SAMPLES,
    "runs": "".join(f"x{c * n}" for c in " \n\t=7a" for n in [*range(1, 40), 1000]) + "   ",
    "tricky": tricky_text(1, 20000),
    "unicode": random_unicode(2, 30000),
}


def train_byte_level(kind, corpus):
    steps = tokenizers.pre_tokenizers
    pattern = PATTERNS.get(kind)
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.BPE(ignore_merges=kind in ("llama-bpe", "tekken", "gpt-4o"))
    )
    # Trained on uncut lines, the merges cross every kind of boundary, so that a wrong cut shows.
    tokenizer.pre_tokenizer = steps.ByteLevel(add_prefix_space=False, use_regex=False)
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=2500, initial_alphabet=steps.ByteLevel.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator(corpus, trainer)
    last = steps.ByteLevel(add_prefix_space=False, use_regex=not pattern)
    if pattern:
        tokenizer.pre_tokenizer = steps.Sequence([steps.Split(tokenizers.Regex(pattern), "isolated"), last])
    elif kind == "smollm":
        tokenizer.pre_tokenizer = steps.Sequence([steps.Digits(individual_digits=True), last])
    else:
        tokenizer.pre_tokenizer = last
    if kind.startswith("qwen"):
        tokenizer.normalizer = tokenizers.normalizers.NFC()
    return tokenizer


def train_sentencepiece(kind, corpus):
    normalizers = tokenizers.normalizers
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="<unk>", byte_fallback=True))
    if kind == "sentencepiece":
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    elif kind == "gemma":
        tokenizer.normalizer = normalizers.Replace(" ", "▁")
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Split(" ", "merged_with_previous")
    else:
        scheme = "first" if kind == "metaspace" else "never"
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)
    reserved = ["<unk>", *(f"<0x{byte:02X}>" for byte in range(256))]
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=2500, special_tokens=reserved, show_progress=False)
    tokenizer.train_from_iterator(corpus, trainer)
    description = json.loads(tokenizer.to_str())
    del description["added_tokens"][1:]  # the byte tokens belong to the model alone
    return tokenizers.Tokenizer.from_str(json.dumps(description))


def train(kind):
    corpus = [*SAMPLES.splitlines(keepends=True) * 5, *(tricky_text(seed, 12) for seed in range(100, 3000))]
    # Given the merges, `tokenizers` would make a special token of plain text, which tamis never does.
    corpus = [line.replace(">", ")") for line in corpus]
    tokenizer = (train_byte_level if kind in BYTE_LEVEL_KINDS else train_sentencepiece)(kind, corpus)
    tokenizer.add_special_tokens(["<s>", "</s>", "<|im_end|>"])
    tokenizer.add_tokens([tokenizers.AddedToken("<tool>", normalized=False)])
    single = {"gpt-2": None, "qwen2": None, "smollm": "$A", "no-prefix": "<s> $A </s>"}.get(kind, "<s> $A")
    if single:
        ids = [(name, tokenizer.token_to_id(name)) for name in ("<s>", "</s>")]
        tokenizer.post_processor = tokenizers.processors.TemplateProcessing(single, special_tokens=ids)
    return tokenizer


@pytest.fixture(scope="module")
def descriptions():
    return {kind: train(kind).to_str() for kind in KINDS}


def make_folder(folder, description, size=SIZE, **files):
    """The smallest model that carries a tokenizer. Each keyword is another JSON file."""
    width = 32
    layer = [f"self_attn.{part}_proj" for part in "qkvo"] + [f"mlp.{p}_proj" for p in ("gate", "up", "down")]
    norms = ["layers.0.input_layernorm", "layers.0.post_attention_layernorm", "norm"]
    shapes = {"embed_tokens": (size, width)} | {f"layers.0.{name}": (width, width) for name in layer}
    shapes |= dict.fromkeys(norms, (width,))
    tensors = {f"model.{name}.weight": np.ones(shape, np.float16) for name, shape in shapes.items()}
    safetensors.save_file(tensors, folder / "model.safetensors")
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "hidden_size": width,
        "intermediate_size": width,
        "num_attention_heads": 1,
        "num_hidden_layers": 1,
        "max_position_embeddings": 64,
        "rms_norm_eps": 1e-5,
        "tie_word_embeddings": True,
        "vocab_size": size,
    }
    for name, content in {"config": config, "tokenizer": description, **files}.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder


def convert(tamis, folder):
    destination = folder / "model.gguf"
    result = tamis("quantize", folder, destination, "F16")
    assert result.returncode == 0, result.stderr
    return destination


def tokenize(tamis, model, text, *flags):
    result = tamis("tokenize", "-m", model, *flags, stdin=text.encode())
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def metadata(model):
    fields = gguf.GGUFReader(model).fields
    return {key.split(".")[-1]: f.contents() for key, f in fields.items() if key.startswith("tokenizer.")}


@pytest.fixture(scope="module")
def converted_smollm2(tamis, smollm2, tmp_path_factory):
    """Its tokenizer files over the small weights, which are quicker to convert than its own."""
    folder = make_folder(tmp_path_factory.mktemp("smollm2"), {}, size=49152)
    for name in ("tokenizer.json", "tokenizer_config.json", "generation_config.json"):
        shutil.copyfile(smollm2 / name, folder / name)
    return convert(tamis, folder), tokenizers.Tokenizer.from_file(str(smollm2 / "tokenizer.json"))


@pytest.fixture(scope="module", params=["SmolLM2", *KINDS])
def pair(request, tamis, descriptions, tmp_path_factory):
    """A GGUF file, and the tokenizer that it was converted from."""
    if request.param == "SmolLM2":
        return request.getfixturevalue("converted_smollm2")
    description = descriptions[request.param]
    folder = make_folder(tmp_path_factory.mktemp(request.param), json.loads(description))
    return convert(tamis, folder), tokenizers.Tokenizer.from_str(description)


def expected_ids(tokenizer, text, special=False, framed=True):
    tokenizer.encode_special_tokens = not special
    return tokenizer.encode(text, add_special_tokens=framed).ids


@pytest.mark.parametrize("name", TEXTS)
def test_tokens_agree(tamis, pair, name):
    model, tokenizer = pair
    text = TEXTS[name]
    assert tokenize(tamis, model, text) == expected_ids(tokenizer, text)


def test_special_tokens_agree(tamis, pair):
    model, tokenizer = pair
    text = TEXTS["tricky"]
    expected = expected_ids(tokenizer, text, special=True, framed=False)
    assert tokenize(tamis, model, text, "--parse-special", "--no-bos") == expected


def test_llama_cpp_agrees(pair, llama_cpp):
    model, tokenizer = pair
    text = SAMPLES + "a<tool>b <s> c<|im_end|>d"
    if getattr(tokenizer.pre_tokenizer, "prepend_scheme", None) == "first":
        text = text.replace(">", ")")  # llama.cpp adds a space after an added token, and Metaspace does not
    if any(json.dumps(pattern) in tokenizer.to_str() for pattern in (TEKKEN, GPT4O)):
        # With these patterns llama.cpp cuts words at combining marks, and `tokenizers` does not.
        text = "".join(c for c in text if not unicodedata.category(c).startswith("M"))
    if isinstance(tokenizer.normalizer, tokenizers.normalizers.NFC):
        text = unicodedata.normalize("NFC", text)  # which llama.cpp leaves undone
    command = [llama_cpp("llama-tokenize"), "-m", model, "--stdin", "--ids", "--no-escape"]
    result = subprocess.run(command, input=text.encode(), capture_output=True, check=True)
    assert json.loads(result.stdout) == expected_ids(tokenizer, text, special=True)


def test_gemma_4_merges_by_rank(tamis, descriptions, tmp_path):
    families = pytest.importorskip("family_support")
    model_type, settings = families.FAMILIES["gemma4"]
    families.random_model(model_type, settings | {"vocab_size": SIZE}).save_pretrained(tmp_path)
    (tmp_path / "tokenizer.json").write_text(descriptions["gemma"])
    model, tokenizer = convert(tamis, tmp_path), tokenizers.Tokenizer.from_str(descriptions["gemma"])
    assert metadata(model)["model"] == "gemma4"
    for name, text in TEXTS.items():
        assert tokenize(tamis, model, text) == expected_ids(tokenizer, text), name


def test_smollm2_on_wikitext(tamis, converted_smollm2, outside_data):
    model, tokenizer = converted_smollm2
    text = outside_data("wiki.test.raw").read_bytes().decode()
    assert tokenize(tamis, model, text) == expected_ids(tokenizer, text)


@pytest.mark.parametrize("scheme", ["first", "always", "never"])
def test_metaspace_adds_its_space_where_tokenizers_does(tamis, descriptions, tmp_path, scheme):
    description = json.loads(descriptions["metaspace"])
    description["pre_tokenizer"]["prepend_scheme"] = scheme
    model = convert(tamis, make_folder(tmp_path, description))
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(description))
    for text in ["a</s>b<tool> c</s>▁d", " a", "▁a", "<tool>a", "</s>a"]:
        assert tokenize(tamis, model, text, "--parse-special") == expected_ids(tokenizer, text, special=True)
    spelled = expected_ids(tokenizer, "<s>a", special=True, framed=False)
    assert tokenize(tamis, model, "<s>a", "--parse-special") == spelled


@pytest.mark.parametrize("kind", ["qwen2", "llama-bpe", "sentencepiece", "metaspace"])
def test_normalized_added_tokens_agree(tamis, descriptions, tmp_path, kind):
    tokenizer = tokenizers.Tokenizer.from_str(descriptions[kind])
    words = ["<plan>", "caf\xe9!", "ne\u0301e!", "two words", "q<to"]
    tokenizer.add_tokens(words)
    model = convert(tamis, make_folder(tmp_path, json.loads(tokenizer.to_str())))
    parts = [
        *words,
        "cafe\u0301!",
        "n\xe9e!",
        "two▁words",
        "ol>",
        "<tool>",
        "</s>",
        "\u0338",
        " ",
        " ",
        "a",
        "\n",
    ]
    text = "<plan>" + "".join(random.Random(4).choices(parts, k=3000))
    expected = expected_ids(tokenizer, text, special=True)
    assert tokenizer.token_to_id("<plan>") in expected
    assert tokenize(tamis, model, text, "--parse-special") == expected


@pytest.mark.parametrize("older", [False, True])
def test_tokens_that_only_the_configuration_adds(tamis, descriptions, tmp_path, older):
    transformers = pytest.importorskip("transformers")
    description = json.loads(descriptions["gpt-2"])
    first = description["added_tokens"][-1]["id"] + 1
    word = next(
        token
        for token in description["model"]["vocab"]
        if token.isalpha() and token.isascii() and len(token) > 3
    )
    ids = {"<plan>": first, "<stop>": first + 1, word: description["model"]["vocab"][word], "<pad>": SIZE}
    files = {"tokenizer_config": {"tokenizer_class": "PreTrainedTokenizerFast"}}
    if older:
        files |= {"added_tokens": ids, "special_tokens_map": {"eos_token": {"content": "<stop>"}}}
    else:
        decoder = {number: {"content": text, "special": text == "<stop>"} for text, number in ids.items()}
        files["tokenizer_config"] |= {"added_tokens_decoder": decoder, "eos_token": "<stop>"}
    model = convert(tamis, make_folder(tmp_path, description, **files))
    text = f"a<plan> {word}s<stop><tool>"
    expected = transformers.AutoTokenizer.from_pretrained(tmp_path).encode(text)
    assert {first, first + 1} < set(expected)
    assert tokenize(tamis, model, text, "--parse-special") == expected
    found = metadata(model)
    assert (found["token_type"][first : first + 2], found["eos_token_id"]) == ([4, 3], first + 1)


def rewritten(model, changes):
    """A vocabulary-only copy of a file, without the keys whose change is None."""
    fields = gguf.GGUFReader(model).fields
    writer = gguf.GGUFWriter(model.with_name("copy.gguf"), "llama")
    for key, field in fields.items():
        value = changes[key] if key in changes else field.contents()
        if value is not None and not key.startswith("GGUF.") and key != "general.architecture":
            writer.add_key_value(key, value, *field.types)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return model.with_name("copy.gguf")


def test_glm4_takes_whole_words_but_not_in_a_file_of_the_first_release(tamis, descriptions, tmp_path):
    tokenizer = tokenizers.Tokenizer.from_str(descriptions["dbrx"])
    description = json.loads(descriptions["dbrx"])
    description["model"]["vocab"]["zyzzyva"] = whole = SIZE - 1
    model = convert(tamis, make_folder(tmp_path, description))
    merged = expected_ids(tokenizer, "zyzzyva", framed=False)
    glm4 = {"tokenizer.ggml.pre": "glm4"}
    assert tokenize(tamis, model, "zyzzyva", "--no-bos") == merged
    assert tokenize(tamis, rewritten(model, glm4), "zyzzyva", "--no-bos") == [whole]
    assert tokenize(tamis, rewritten(model, glm4 | {"general.name": None}), "zyzzyva", "--no-bos") == merged


def test_gpt_4o_takes_whole_words_only_if_its_folder_does(tamis, descriptions, tmp_path):
    description, answers = json.loads(descriptions["gpt-4o"]), []
    description["model"]["vocab"]["Zxq"] = SIZE - 1  # which no merge makes
    for whole in (True, False):
        description["model"]["ignore_merges"] = whole
        answers.append(tokenize(tamis, convert(tamis, make_folder(tmp_path, description)), "Zxq", "--no-bos"))
    assert answers[0] == [SIZE - 1]
    assert len(answers[1]) > 1


@pytest.mark.parametrize("kind", ["dbrx", "sentencepiece"])
def test_tokens_that_swallow_white_space(tamis, descriptions, tmp_path, kind):
    description = json.loads(descriptions[kind])
    for token in description["added_tokens"]:
        token["lstrip"] = token["content"] in ("<s>", "<tool>")
        token["rstrip"] = token["content"] in ("<|im_end|>", "<tool>")
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(description))
    template = {"chat_template": "a \n<s> {{ messages[0].content }} <|im_end|>\n b"}
    model = convert(tamis, make_folder(tmp_path, description, tokenizer_config=template))
    expected = expected_ids(tokenizer, TEXTS["tricky"], special=True, framed=False)
    assert tokenize(tamis, model, TEXTS["tricky"], "--parse-special", "--no-bos") == expected
    request = json.dumps({"messages": [{"role": "user", "content": "the"}]})
    expected = expected_ids(tokenizer, "a \n<s> the <|im_end|>\n b", special=True, framed=False)
    assert tokenize(tamis, model, request, "--chat")[-len(expected) :] == expected


def test_phi3_strips_though_llama_cpps_files_do_not_say_so(tamis, outside_data):
    model = outside_data("ggml-vocab-phi-3.gguf")
    spaced, plain = (tokenize(tamis, model, f"<|user|>{gap}Hi", "--parse-special") for gap in (" \n", ""))
    assert spaced == plain


@pytest.mark.parametrize("kind", ["llama-bpe", "sentencepiece"])
def test_merges_may_be_strings_or_pairs(tamis, descriptions, tmp_path, kind):
    description = json.loads(descriptions[kind])
    from_pairs = convert(tamis, make_folder(tmp_path, description)).read_bytes()
    description["model"]["merges"] = [f"{left} {right}" for left, right in description["model"]["merges"]]
    assert convert(tamis, make_folder(tmp_path, description)).read_bytes() == from_pairs


def test_normalizing_keeps_broken_bytes(tamis, descriptions, tmp_path):
    model = convert(tamis, make_folder(tmp_path, json.loads(descriptions["qwen2"])))
    tokenizer = tokenizers.Tokenizer.from_str(descriptions["qwen2"])
    result = tamis("tokenize", "-m", model, stdin="e\u0301e".encode() + b"\xff" + "\u0301".encode() + b"\xcc")
    first, last = (tokenizer.token_to_id(byte) for byte in "\xff\xcc")
    expected = [*expected_ids(tokenizer, "\xe9e"), first, *expected_ids(tokenizer, "\u0301"), last]
    assert json.loads(result.stdout) == expected


def test_a_text_gets_the_opening_of_glm4_once(tamis, descriptions, tmp_path):
    tokenizer = tokenizers.Tokenizer.from_str(descriptions["llama-bpe"])
    tokenizer.add_special_tokens(["[gMASK]", "<sop>"])
    ids = [(name, tokenizer.token_to_id(name)) for name in ("[gMASK]", "<sop>")]
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "[gMASK] <sop> $A", special_tokens=ids
    )
    model = convert(tamis, make_folder(tmp_path, json.loads(tokenizer.to_str())))
    assert tokenize(tamis, model, SAMPLES) == expected_ids(tokenizer, SAMPLES)
    assert tokenize(tamis, model, "[gMASK]<sop>a", "--parse-special") == expected_ids(tokenizer, "a")


def test_roles_types_and_padding(tamis, descriptions, tmp_path):
    description = json.loads(descriptions["gpt-2"])
    ids = {token["content"]: token["id"] for token in description["added_tokens"]}
    description["added_tokens"].append({"id": SIZE, "content": "<pad>", "special": True})
    folder = make_folder(
        tmp_path,
        description,
        tokenizer_config={
            "add_bos_token": True,
            "bos_token": {"content": "<s>"},
            "eos_token": "</s>",
            "pad_token": "<pad>",
            "chat_template": [{"name": "tools", "template": "A"}, {"name": "default", "template": "B"}],
        },
        generation_config={"eos_token_id": [ids["<|im_end|>"], ids["</s>"], 7, 8]},
    )
    found = metadata(convert(tamis, folder))
    assert (found["model"], found["pre"], found["chat_template"]) == ("gpt2", "gpt-2", "B")
    assert (found["add_bos_token"], found["add_eos_token"]) == (True, False)
    roles = [found.get(f"{role}_token_id") for role in ("bos", "eos", "eot", "eom", "padding")]
    assert roles == [ids["<s>"], ids["</s>"], 7, 8, None]
    assert [found["token_type"][i] for i in (0, ids["<s>"], ids["<tool>"], SIZE - 1)] == [1, 3, 4, 5]
    assert len(set(found["tokens"])) == SIZE


def test_a_template_file_wins_and_may_come_from_windows(tamis, descriptions, tmp_path):
    folder = make_folder(tmp_path, json.loads(descriptions["gpt-2"]), tokenizer_config={"chat_template": "A"})
    (folder / "chat_template.jinja").write_bytes("\ufeff{{ é }}\r\nB".encode())
    assert metadata(convert(tamis, folder))["chat_template"] == "{{ é }}\nB"


def test_named_templates_are_carried(tamis, descriptions, tmp_path):
    named = [{"name": name, "template": name.upper()} for name in ("tool_use", "default", "rag-v2")]
    folder = make_folder(
        tmp_path, json.loads(descriptions["gpt-2"]), tokenizer_config={"chat_template": named}
    )
    found = metadata(convert(tamis, folder))
    keys = ["chat_templates", "chat_template", "tool_use", "rag_v2"]
    assert [found[key] for key in keys] == [["tool_use", "rag_v2"], "DEFAULT", "TOOL_USE", "RAG-V2"]
    (folder / "additional_chat_templates").mkdir()
    for name in ("chat_template", "additional_chat_templates/tool_use", "additional_chat_templates/rag_v2"):
        (folder / f"{name}.jinja").write_text(name[-3:])
    found = metadata(convert(tamis, folder))
    assert [found[key] for key in keys] == [["rag_v2", "tool_use"], "ate", "use", "_v2"]


def test_a_template_that_is_not_utf8_text_is_refused(tamis, descriptions, tmp_path):
    folder = make_folder(
        tmp_path, json.loads(descriptions["gpt-2"]), tokenizer_config={"chat_template": "a\0b"}
    )
    assert_error(tamis("tokenize", folder), "tokenizer_config.json", "NUL")
    (folder / "chat_template.jinja").write_bytes("café".encode("latin-1"))
    assert_error(tamis("tokenize", folder), "chat_template.jinja", "not UTF-8")


REFUSALS = [
    ("gpt-2", "model", None, "'model' is missing"),
    ("gpt-2", "model/type", "Unigram", "Unigram"),
    ("gpt-2", "model/dropout", 0.1, "dropout"),
    ("gpt-2", "model/end_of_word_suffix", "</w>", "end_of_word_suffix"),
    ("gpt-2", "model/ignore_merges", True, "ignore_merges true"),
    ("gpt-2", "model/vocab", [], "'vocab'"),
    ("gpt-2", "model/vocab/a", -1, "'a' has no valid id"),
    ("gpt-2", "model/vocab/a", 0, "two tokens have id 0"),
    ("gpt-2", "model/vocab/a", SIZE, f"the model has {SIZE} tokens"),
    ("gpt-2", "model/vocab/\0", SIZE - 1, "NUL"),
    ("gpt-2", "model/merges", None, "'merges'"),
    ("gpt-2", "model/merges/3", ["a", "absent"], "merge 3"),
    ("gpt-2", "model/merges/3", "ab", "merge 3"),
    ("gpt-2", "model/merges/3", 5, "merge 3"),
    ("gpt-2", "normalizer", {"type": "NFC"}, "normalizer 'NFC'"),
    ("qwen2", "normalizer", None, "without the normalizer 'NFC'"),
    ("qwen2", "normalizer/type", "NFKC", "normalizer 'NFKC'"),
    ("gpt-2", "pre_tokenizer", {"type": "Whitespace"}, "'Whitespace'"),
    ("gpt-2", "pre_tokenizer", None, "neither is ByteLevel"),
    ("gpt-2", "pre_tokenizer/add_prefix_space", True, "add_prefix_space"),
    ("gpt-2", "pre_tokenizer/use_regex", False, "use_regex"),
    ("gpt-2", "post_processor", {"type": "RobertaProcessing"}, "RobertaProcessing"),
    ("gpt-2", "added_tokens/0/single_word", True, "'<s>' with single_word"),
    ("gpt-2", "added_tokens/3/content", "a", "'a' has two ids"),
    ("smollm", "pre_tokenizer/pretokenizers/0/individual_digits", False, "individual_digits"),
    ("tekken", "pre_tokenizer/pretokenizers/0/pattern/Regex", "[a-z]+", "[a-z]+); use a model with one of"),
    ("tekken", "pre_tokenizer/pretokenizers/0/behavior", "Removed", "Removed"),
    ("tekken", "post_processor/single/1", {"SpecialToken": {"id": "<s>"}}, "more than one token"),
    ("tekken", "post_processor/special_tokens/<s>/ids", [SIZE], "not one token"),
    ("sentencepiece", "model/byte_fallback", False, "byte_fallback"),
    ("sentencepiece", "model/ignore_merges", True, "ignore_merges"),
    ("sentencepiece", "model/vocab/世Ⅻ", SIZE - 1, "no merge makes"),
    ("sentencepiece", "normalizer/normalizers/1/content", "_", "writes spaces"),
    ("sentencepiece", "added_tokens/0", {"id": 0, "content": "<unk>"}, "'<unk>', being normalized"),
    ("gpt-2", "added_tokens/0/content", "<s>\0", "NUL"),
    ("metaspace", "pre_tokenizer/split", True, "Metaspace with split"),
]


def assert_refused(tamis, folder, cause):
    result = tamis("quantize", folder, folder / "model.gguf", "F16")
    assert result.returncode == 1
    assert cause in result.stderr.decode()
    assert "tokenizer.json" in result.stderr.decode()
    assert not (folder / "model.gguf").exists()


@pytest.mark.parametrize(("kind", "path", "value", "cause"), REFUSALS)
def test_what_cannot_be_represented_is_refused(tamis, descriptions, tmp_path, kind, path, value, cause):
    description = parent = json.loads(descriptions[kind])
    *outer, last = (int(key) if key.lstrip("-").isdigit() else key for key in path.split("/"))
    for key in outer:
        parent = parent[key]
    parent[last] = value
    assert_refused(tamis, make_folder(tmp_path, description), cause)


def test_a_token_is_scored_by_the_first_merge_that_makes_it(tamis, descriptions, tmp_path):
    description = json.loads(descriptions["sentencepiece"])
    vocabulary, merges = description["model"]["vocab"], description["model"]["merges"]
    rank, other_split = next(
        (rank, [left[:-1], left[-1] + right])
        for rank, (left, right) in enumerate(merges)
        if left[:-1] in vocabulary and left[-1] + right in vocabulary
    )
    merges.append(other_split)
    scores = metadata(convert(tamis, make_folder(tmp_path, description)))["scores"]
    assert scores[vocabulary["".join(other_split)]] == -rank


@pytest.mark.parametrize("ids", [[1, 2, 3, 4], "1", [1, "2"]])
def test_too_many_end_tokens_or_quoted_ones_are_refused(tamis, descriptions, tmp_path, ids):
    ends = {"eos_token_id": ids}
    assert_refused(
        tamis, make_folder(tmp_path, json.loads(descriptions["gpt-2"]), generation_config=ends), "eos"
    )


def test_a_missing_tokenizer_is_named(tamis, tmp_path):
    (make_folder(tmp_path, {}) / "tokenizer.json").unlink()
    assert_refused(tamis, tmp_path, "has no tokenizer.json")
