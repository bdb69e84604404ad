"""A Hugging Face folder, converted and run through the C API, gives the logits that transformers gives."""

import contextlib
import ctypes
import os
from ctypes import byref, c_int32, c_int64, c_uint32, c_uint64, c_void_p

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")

BACKENDS = {"cpu": 1, "cuda": 2}

# On the mean KL divergence. The CPU gives up to 5.5e-7, from the f16 cache, and 5.2e-3, which includes the
# rounding of the weights.
BOUNDS = {"F16": 2e-6, "Q8_0": 1e-2}

TEXT = (
    "The tamis is a drum-shaped sieve that cooks use to strain sauces. In 1903, Escoffier described it "
    "in Le Guide culinaire.\n\ndef sieve(n):\n    return [p for p in range(2, n) if all(p % d for d in "
    "range(2, p))]\n\nQ: What is 12 + 30?\nA: 42."
)


class ContextOptions(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_uint32),
        ("backend", c_int32),
        ("device", c_int32),
        ("threads", c_int32),
        ("memory_limit", c_uint64),
    )


class Context:
    """Calls functions by their names without `tamis_`, and raises their errors."""

    def __init__(self, library, device):
        self.library = library
        self.handle = c_void_p()
        library.tamis_context_error.restype = ctypes.c_char_p
        options = ContextOptions(ctypes.sizeof(ContextOptions), BACKENDS[device])
        self.call("context_create", byref(options), byref(self.handle))

    def close(self):
        self.library.tamis_context_destroy(self.handle)

    def call(self, name, *arguments):
        if getattr(self.library, f"tamis_{name}")(*arguments) != 0:
            raise RuntimeError(self.library.tamis_context_error(self.handle).decode())

    def convert(self, folder, path, kind):
        self.call("convert", self.handle, os.fsencode(folder), os.fsencode(path), kind.encode(), None)

    def logits(self, path, tokens, size):
        """A row after each token."""
        model, sequence = c_void_p(), c_void_p()
        rows = torch.full((len(tokens), size), torch.nan, dtype=torch.float32)
        try:
            self.call("model_load", self.handle, os.fsencode(path), None, byref(model))
            self.call("sequence_create", self.handle, model, None, byref(sequence))
            for token, row in zip(tokens, rows, strict=True):
                self.call("sequence_append", sequence, byref(c_int32(token)), c_int64(1), None)
                self.call("sequence_logits", sequence, c_void_p(row.data_ptr()), c_int64(size))
        finally:
            self.library.tamis_sequence_destroy(sequence)
            self.library.tamis_model_destroy(model)
        return rows


@pytest.fixture
def divergence(library, device, tmp_path):
    """The mean KL divergence from the expected logits to those of a folder converted to a type."""
    path = tmp_path / "model.gguf"

    def measure(folder, kind, tokens, expected):
        with contextlib.closing(Context(library, device)) as context:
            context.convert(folder, path, kind)
            actual = context.logits(path, tokens, expected.shape[1])
        wanted, got = expected.double().log_softmax(1), actual.double().log_softmax(1)
        result = (wanted.exp() * (wanted - got)).sum(1).mean().item()
        print(f"mean KL {result:.2e} over {len(tokens)} positions")
        return result

    yield measure
    path.unlink(missing_ok=True)


@pytest.fixture(scope="module")
def smollm2_reference(smollm2):
    tokens = tokenizers.Tokenizer.from_file(str(smollm2 / "tokenizer.json")).encode(TEXT).ids
    model = transformers.AutoModelForCausalLM.from_pretrained(smollm2, dtype=torch.float32)
    with torch.no_grad():
        return tokens, model(torch.tensor([tokens])).logits[0]


@pytest.mark.parametrize(("kind", "bound"), BOUNDS.items())
def test_smollm2(divergence, smollm2, smollm2_reference, kind, bound):
    assert divergence(smollm2, kind, *smollm2_reference) <= bound


def save_tokenizer(folder, size):
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(
        [TEXT], vocab_size=size, min_frequency=1, special_tokens=["<s>", "</s>"], show_progress=False
    )
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(tokenizer.to_str()), bos_token="<s>", eos_token="</s>"
    ).save_pretrained(folder)


def random_llama(settings):
    """Nothing keeps its default of 0 or 1, and every weight is exact in f16."""
    sizes = {"hidden_size": 128, "intermediate_size": 160, "num_hidden_layers": 2, "vocab_size": 300}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 256}
    config = transformers.LlamaConfig(**(sizes | heads | settings), bos_token_id=0, eos_token_id=1)
    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(config).eval().requires_grad_(False)
    for name, weights in model.named_parameters():
        if weights.ndim == 2:
            weights.normal_(0, (1 if "layers" in name else 3) / weights.shape[1] ** 0.5)
        else:
            weights.normal_(0 if name.endswith("bias") else 1, 0.3)
        weights.copy_(weights.half())
    return model


VARIANTS = {
    "plain": {},
    "tied": {"tie_word_embeddings": True, "num_key_value_heads": 4},
    "biases": {"attention_bias": True, "mlp_bias": True},
    "wide heads": {"head_dim": 48},
    "constants": {"rope_theta": 50.0, "rms_norm_eps": 0.25},
    "linear scaling": {"rope_scaling": {"rope_type": "linear", "factor": 4.0}},
    # These wavelengths leave some pairs alone, slow some down, and blend the others.
    "llama3 scaling": {
        "rope_scaling": {
            "rope_type": "llama3",
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 64,
        }
    },
}


@pytest.mark.parametrize(("kind", "bound"), BOUNDS.items())
@pytest.mark.parametrize("variant", VARIANTS)
def test_random_llama(divergence, tmp_path, variant, kind, bound):
    model = random_llama(VARIANTS[variant])
    folder = tmp_path / "folder"
    model.save_pretrained(folder)
    save_tokenizer(folder, model.config.vocab_size)
    tokens = torch.randint(model.config.vocab_size, (100,))
    assert divergence(folder, kind, tokens.tolist(), model(tokens[None]).logits[0]) <= bound
