"""A real mixture of experts. It takes 2.7 GB, so these run only if $TAMIS_TEST_GRANITE names its folder."""

import json
import os
from pathlib import Path

import pytest
from cli_support import output_of
from family_support import TEXT, torch, transformers
from server_support import TOOLS, user

CONTEXT, CHUNKS = 256, 2


@pytest.fixture(scope="module")
def folder():
    if not (path := os.environ.get("TAMIS_TEST_GRANITE")):
        pytest.skip("set TAMIS_TEST_GRANITE to the folder of ibm-granite/granite-3.1-1b-a400m-instruct")
    return Path(path)


@pytest.fixture(scope="module")
def converted(tamis, folder, tmp_path_factory):
    paths = {kind: tmp_path_factory.mktemp("granite") / "model.gguf" for kind in ("BF16", "Q4_K_M")}
    for kind, path in paths.items():
        output_of(tamis("quantize", folder, path, kind))
    yield paths
    for path in paths.values():
        path.unlink()


def test_perplexity_is_that_of_transformers(tamis, device, folder, converted, outside_data, tmp_path):
    text = outside_data("wiki.test.raw").read_text()[:4000]
    (tmp_path / "text.txt").write_text(text)
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(text).input_ids
    chunks = torch.tensor(tokens[: CONTEXT * CHUNKS]).reshape(CHUNKS, CONTEXT)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        logprobs = model(chunks).logits[:, CONTEXT // 2 : -1].double().log_softmax(2)
    expected = (-logprobs.gather(2, chunks[:, CONTEXT // 2 + 1 :, None]).mean()).exp().item()

    options = ["-f", tmp_path / "text.txt", "-c", CONTEXT, "--chunks", CHUNKS, "--device", device, "--json"]
    for kind, tolerance in (("BF16", 0.005), ("Q4_K_M", 0.2)):
        ours = json.loads(output_of(tamis("perplexity", "-m", converted[kind], *options)))["perplexity"]
        print(f"perplexity {ours:.4f} in {kind}, and {expected:.4f} in transformers")
        assert ours == pytest.approx(expected, rel=tolerance)


def test_a_chat_has_the_tokens_of_transformers(tamis, folder, converted):
    request = {"messages": [{"role": "system", "content": "Be brief."}, user(TEXT)], "tools": TOOLS}
    expected = transformers.AutoTokenizer.from_pretrained(folder).apply_chat_template(
        request["messages"], tools=TOOLS, add_generation_prompt=True, return_dict=False
    )
    result = tamis("tokenize", "-m", converted["Q4_K_M"], "--chat", stdin=json.dumps(request).encode())
    assert json.loads(output_of(result)) == expected


def test_it_answers_and_uses_a_tool(device, converted):
    package = pytest.importorskip("tamis")
    settings = {"temperature": 0, "max_tokens": 100}
    with package.Model(converted["Q4_K_M"], device=device, context_length=2048) as model:
        assert "Paris" in model.chat("What is the capital of France?", **settings).answer().text
        messages = [user("What is the weather in Oslo?")]
        answer = model.chat(messages, tools=TOOLS, **settings).answer()
        [call] = answer.tool_calls
        assert (call.name, call.arguments) == ("weather", {"city": "Oslo"})
        messages += [answer.message, {"role": "tool", "tool_call_id": call.id, "content": "17 degrees, rain"}]
        assert "17" in model.chat(messages, tools=TOOLS, **settings).answer().text
