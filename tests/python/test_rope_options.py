"""RoPE's scaling as an option gives what the same scaling in the file gives."""

import json

import pytest
from cli_support import assert_error, output_of
from family_support import TEXT, YARN, save_variant

np = pytest.importorskip("numpy")
pytest.importorskip("tamis._native", reason="the Python package is not built")
Model = pytest.importorskip("tamis").Model

TOKENS = list(range(3, 300, 3))
OPTIONS = {
    "qwen3-yarn": {"rope_scaling": "yarn", "rope_factor": YARN["factor"], "rope_original_context": 64},
    "llama-linear-scaling": {"rope_factor": 4},
}


@pytest.fixture(scope="module", params=OPTIONS)
def files(request, tamis, tmp_path_factory):
    """A model with scaling, the same without, and the options that say the difference."""
    folder = tmp_path_factory.mktemp("rope")
    save_variant(request.param, folder / "model")
    output_of(tamis("quantize", folder / "model", folder / "scaled.gguf", "F16"))
    config = json.loads((folder / "model/config.json").read_text())
    config["rope_parameters"] = {"rope_theta": config["rope_parameters"]["rope_theta"]}
    (folder / "model/config.json").write_text(json.dumps(config))
    output_of(tamis("quantize", folder / "model", folder / "plain.gguf", "F16"))
    return folder / "scaled.gguf", folder / "plain.gguf", OPTIONS[request.param]


def logits(path, device, **options):
    with Model(path, device=device, **options) as model:
        return model.logits(TOKENS)


def test_options_turn_scaling_on_and_off(files, device):
    scaled, plain, options = files
    assert np.abs(logits(scaled, device) - logits(plain, device)).max() > 0.1
    np.testing.assert_array_equal(logits(plain, device, **options), logits(scaled, device))
    np.testing.assert_array_equal(logits(scaled, device, rope_scaling="none"), logits(plain, device))


def test_a_factor_lengthens_the_context(files):
    _, plain, _ = files
    assert Model(plain, device="cpu", rope_scaling="yarn", rope_factor=3).context_length == 3 * 256
    assert Model(plain, device="cpu", rope_factor=8, rope_original_context=100).context_length == 800
    assert Model(plain, device="cpu", rope_factor=2, rope_original_context=100).context_length == 256


def test_the_flags(tamis, files):
    scaled, plain, options = files
    flags = ["--rope-scale", 4]
    flags += ["--rope-scaling", "yarn", "--yarn-orig-ctx", 64] if "rope_scaling" in options else []
    texts = [
        output_of(tamis("run", *arguments, "-p", TEXT, "-n", 30, "--temp", 0, "--ignore-eos"))
        for arguments in ([scaled], [plain, *flags], [plain])
    ]
    assert texts[0] == texts[1] != texts[2]


def test_what_is_refused(tamis, alphabet):
    assert_error(tamis("run", alphabet, "--rope-scaling", "yarn"), "needs a factor")
    assert_error(tamis("run", alphabet, "--rope-scaling", "dynamic"), "none, linear or yarn", status=2)
    assert_error(tamis("run", alphabet, "--rope-scale", "0.5"), "from 1 to", status=2)
    for factor in (0.5, float("nan"), float("inf")):
        with pytest.raises(ValueError, match="rope_factor"):
            Model(alphabet, rope_factor=factor)
