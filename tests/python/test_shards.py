"""Models that the gguf package splits, through the command."""

import pytest
from cli_support import BOS, assert_error, output_of

gguf = pytest.importorskip("gguf")


def rewrite(source, folder, alignment=None, **splitting):
    folder.mkdir()
    reader = gguf.GGUFReader(source)
    writer = gguf.GGUFWriter(folder / "model.gguf", "llama", **splitting)
    if alignment:
        writer.add_custom_alignment(alignment)
    values = {key: field.contents() for key, field in reader.fields.items() if not key.startswith("GGUF.")}
    del values["general.architecture"]
    # The package cannot write an empty array, so a special token makes way for one merge.
    values["tokenizer.ggml.merges"] = ["z y"]
    values["tokenizer.ggml.tokens"][BOS] = "zy"
    values["tokenizer.ggml.token_type"][BOS] = int(gguf.TokenType.NORMAL)
    for key, value in values.items():
        writer.add_key_value(key, value, *reader.fields[key].types)
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return sorted(folder.glob("model*.gguf"))


@pytest.mark.parametrize(
    ("alignment", "small_first"), [(None, False), (None, True), (8, False), (4096, False)]
)
def test_shards_act_as_the_whole(tamis, alphabet, tmp_path, alignment, small_first):
    def results(model):
        output_of(tamis("quantize", model, tmp_path / "out.gguf", "F16"))
        text = output_of(tamis("run", "-m", model, "-p", "abc", "-n", "5", "--temp", "0"))
        facts = [line for line in output_of(tamis("info", "-m", model)).splitlines() if b" in " in line]
        assert facts
        return text, facts, (tmp_path / "out.gguf").read_bytes()

    shards = rewrite(
        alphabet, tmp_path / "split", alignment, split_max_tensors=4, small_first_shard=small_first
    )
    assert len(shards) > 2
    (whole,) = rewrite(alphabet, tmp_path / "whole")
    assert results(shards[0]) == results(shards[-1]) == results(whole)


def test_a_missing_shard_is_named(tamis, alphabet, tmp_path):
    shards = rewrite(alphabet, tmp_path / "split", split_max_tensors=4)
    shards[1].unlink()
    assert_error(tamis("run", "-m", shards[0], "-p", "abc"), shards[1].name, "missing")


def test_a_shard_of_the_source_is_never_replaced(tamis, alphabet, tmp_path):
    shards = rewrite(alphabet, tmp_path / "split", split_max_tensors=4)
    for shard in shards:
        before = shard.read_bytes()
        assert_error(tamis("quantize", shards[0], shard, "Q8_0"), "a part of the source")
        assert shard.read_bytes() == before
