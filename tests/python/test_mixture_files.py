"""How mixtures of experts are published: gpt-oss as MXFP4 folders, and Mixtral at first unstacked."""

import re

import pytest
from cli_support import assert_error, output_of
from family_support import decisive_tokens, safetensors, save_variant, torch
from test_reference import check_logits, edit_config, their_converter  # noqa: F401 - fixtures

gguf = pytest.importorskip("gguf")
mxfp4 = pytest.importorskip("transformers.integrations.mxfp4")


def save_as_mxfp4(folder):
    """Gives gpt-oss random codes and exponents, and returns the model as transformers unpacks those."""
    model = save_variant("gpt-oss-yarn", folder)
    tensors = safetensors.load_file(folder / "model.safetensors")
    for name, weights in model.named_parameters():
        if name.endswith(("experts.gate_up_proj", "experts.down_proj")):
            experts, columns, rows = tensors.pop(name).shape
            codes = torch.randint(256, (experts, rows, columns // 32, 16), dtype=torch.uint8)
            exponents = torch.randint(120, 123, codes.shape[:3], dtype=torch.uint8)
            tensors |= {f"{name}_blocks": codes, f"{name}_scales": exponents}
            weights.copy_(mxfp4.convert_moe_packed_tensors(codes, exponents))
    safetensors.save_file(tensors, folder / "model.safetensors")
    edit_config(folder, lambda config: config.update(quantization_config={"quant_method": "mxfp4"}))
    return model


def tensors_of(path):
    return {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}


def test_gpt_oss_keeps_its_mxfp4_experts(tamis, check_logits, tmp_path):  # noqa: F811
    folder, exact, packed = tmp_path / "folder", tmp_path / "f32.gguf", tmp_path / "packed.gguf"
    model = save_as_mxfp4(folder)
    tokens = decisive_tokens(model, 60)
    output_of(tamis("quantize", folder, exact, "F32"))
    check_logits(exact, "F16", tokens.tolist(), model(tokens[None]).logits[0])

    expected = {name: tensor.data for name, tensor in tensors_of(exact).items() if "_exps.weight" in name}
    assert len(expected) == 6
    for kind in ("F16", "Q4_K_M", "MXFP4"):
        output_of(tamis("quantize", folder, packed, kind))
        tensors = tensors_of(packed)
        for name, weights in expected.items():
            assert tensors[name].tensor_type.name == "MXFP4"
            assert (gguf.dequantize(tensors[name].data, tensors[name].tensor_type) == weights).all(), name
    assert tensors["blk.0.attn_q.weight"].tensor_type.name == "Q8_0"
    assert output_of(tamis("run", folder, "-p", "The", "-n", 4, "--ignore-eos", "-s", 1, "--device", "cpu"))


def test_llama_cpp_converts_mxfp4_to_the_same_bytes(tamis, their_converter, tmp_path):  # noqa: F811
    paths = [tmp_path / "ours.gguf", tmp_path / "theirs.gguf"]
    save_as_mxfp4(tmp_path / "folder")
    output_of(tamis("quantize", tmp_path / "folder", paths[0], "F16"))
    their_converter(tmp_path / "folder", paths[1], "F16")
    ours, theirs = (
        {name: tensor.data.tobytes() for name, tensor in tensors_of(path).items() if "_exps" in name}
        for path in paths
    )
    assert len(ours) == 12
    assert ours == theirs


def test_an_mxfp4_checkpoint_without_its_exponents_is_refused(tamis, tmp_path):
    save_as_mxfp4(tmp_path)
    tensors = safetensors.load_file(tmp_path / "model.safetensors")
    del tensors["model.layers.1.mlp.experts.down_proj_scales"]
    safetensors.save_file(tensors, tmp_path / "model.safetensors")
    assert_error(tamis("quantize", tmp_path, tmp_path / "out.gguf", "F16"), "down_proj_scales")


def write_experts_apart(source, path, skipped=None):
    reader, writer = gguf.GGUFReader(source), gguf.GGUFWriter(path, "llama")
    for key, field in reader.fields.items():
        if not key.startswith(("GGUF.", "general.architecture")):
            writer.add_key_value(key, field.contents(), *field.types)
    for tensor in reader.tensors:
        for expert, matrix in enumerate(tensor.data if "_exps" in tensor.name else [tensor.data]):
            if (name := tensor.name.replace("_exps", f".{expert}")) != skipped:
                writer.add_tensor(name, matrix)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def test_quantize_stacks_the_experts_of_mixtrals_first_files(tamis, tmp_path):
    whole, apart, stacked = (tmp_path / f"{name}.gguf" for name in ("whole", "apart", "stacked"))
    save_variant("mixtral", tmp_path / "folder")
    output_of(tamis("quantize", tmp_path / "folder", whole, "F16"))
    write_experts_apart(whole, apart)
    assert_error(tamis("run", apart, "-p", "The", "--device", "cpu"), "a tensor for each expert")
    output_of(tamis("quantize", apart, stacked, "F16"))
    contents = [{name: t.data.tobytes() for name, t in tensors_of(path).items()} for path in (whole, stacked)]
    assert contents[0] == contents[1]
    assert re.search(rb"experts +6, of which a token takes 2\n", output_of(tamis("info", stacked)))

    write_experts_apart(whole, apart, skipped="blk.1.ffn_up.3.weight")
    assert_error(tamis("quantize", apart, stacked, "F16"), "without gaps")
