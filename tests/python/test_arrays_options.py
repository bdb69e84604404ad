"""The options of the sorts, top-k and sampling against NumPy, and under PyTorch's compiler and transforms."""

import numpy as np
import pytest
from array_support import QUICK_PLACES, assert_same, normal, open_place, places, tamis


def tied(*shape, seed=0):
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(np.float32)


def windowed_topk(rows, starts, lengths, k):
    values, indices = np.full((len(starts), k), -np.inf, np.float32), np.full((len(starts), k), -1)
    for i, (row, start, length) in enumerate(zip(rows, starts, lengths, strict=True)):
        order = np.argsort(-row[start : start + length], kind="stable")[:k]
        values[i, : len(order)], indices[i, : len(order)] = row[start + order], order
    return values, indices


def softmax(logits):
    odds = np.exp(logits.astype(np.float64) - logits.max(-1, keepdims=True))
    return odds / odds.sum(-1, keepdims=True)


STARTS, LENGTHS = np.int32([0, 5, 12, 12, 20, 38]), np.int32([5, 7, 0, 3, 15, 9])


@places()
def test_topk_of_windows_and_of_segments(label):
    place = open_place(label)
    keys = tied(6, 40)
    starts, lengths = place.put(STARTS.reshape(2, 3)), place.put(LENGTHS.reshape(2, 3))
    for given, rows in ((keys.reshape(2, 3, 40), keys), (keys[0], [keys[0]] * 6)):
        values, indices = map(place.get, tamis.topk(place.put(given), 4, starts=starts, lengths=lengths))
        wanted = windowed_topk(rows, STARTS, LENGTHS, 4)
        assert_same(values, wanted[0].reshape(2, 3, 4))
        assert_same(indices, wanted[1].reshape(2, 3, 4).astype(place.index_type))


@places(QUICK_PLACES)
def test_any_dimension_and_any_strides(label):
    place = open_place(label)
    keys = tied(6, 40)
    starts, lengths = place.put(np.stack([STARTS, LENGTHS], 1)).T
    indices = tamis.topk(place.put(keys.T), 50, 0, starts=starts, lengths=lengths, out_int32=True).indices
    assert_same(place.get(indices).T, windowed_topk(keys, STARTS, LENGTHS, 50)[1].astype(np.int32))
    cube = tied(3, 5, 8)
    wanted = np.argsort(cube[:, :2], kind="stable").astype(np.int32)
    assert_same(place.get(tamis.argsort(place.put(cube)[:, :2], out_int32=True)), wanted)
    assert tamis.topk(place.put(keys[:0]), 2, lengths=lengths[:0]).indices.shape == (0, 2)


@places()
def test_indices_are_translated(label):
    place = open_place(label)
    keys, table, row_of = tied(6, 40), np.arange(24, dtype=np.int32).reshape(2, 12) * 7, np.int32([0, 1] * 3)
    columns = windowed_topk(keys, STARTS, LENGTHS, 4)[1]
    places_ = columns + STARTS[:, None]
    wanted = np.where(columns < 0, -1, table[row_of[:, None], places_ // 4] * 4 + places_ % 4)
    starts = place.put(STARTS)
    _, indices = tamis.topk(
        place.put(keys), 4, starts=starts, lengths=place.put(LENGTHS), index_offsets=starts,
        page_table=place.put(table), page_table_rows=place.put(row_of), page_size=4, out_int32=True,
    )  # fmt: skip
    assert_same(place.get(indices), wanted.astype(np.int32))
    names = place.put(np.int32([70, 80, 90]))
    assert_same(
        place.get(tamis.topk(place.put(np.float32([1, 3, 2])), 2, input_indices=names)[1]), np.int32([80, 90])
    )


@places()
def test_ties_and_second_keys(label):
    place = open_place(label)
    assert place.get(tamis.topk(place.put(np.float32([1, 2, 1, 1])), 2, last_ties=True)[1]).tolist() == [1, 3]
    keys, second = tied(3, 50), tied(3, 50, seed=1).astype(np.int16)
    on_device = {"input": place.put(keys), "second_keys": place.put(second)}
    assert (place.get(tamis.argsort(**on_device)) == np.lexsort((second, keys))).all()
    assert (
        place.get(tamis.sort(**on_device, second_descending=True)[1]) == np.lexsort((-second, keys))
    ).all()
    assert (place.get(tamis.topk(**on_device, k=9)[1]) == np.lexsort((second, -keys))[:, :9]).all()


@places()
def test_sorts_of_segments(label):
    place = open_place(label)
    keys, values = tied(45), normal(45).astype(np.float16)
    sources, indices = np.arange(45), np.full(45, -1, place.index_type)
    for start, length in zip(STARTS, LENGTHS, strict=True):
        window = slice(start, start + length)
        indices[window] = np.argsort(-keys[window], kind="stable")
        sources[window] = start + indices[window]
    options = {"descending": True, "starts": place.put(STARTS), "lengths": place.put(LENGTHS)}
    result = tamis.sort(place.put(keys), **options)
    assert_same(place.get(result.values), keys[sources])
    assert_same(place.get(result.indices), indices)
    assert_same(place.get(tamis.sort(place.put(keys), return_indices=False, **options)), keys[sources])
    pairs = tamis.sort_pairs(place.put(keys), place.put(values), max_length=15, **options)
    assert_same(place.get(pairs.keys), keys[sources])
    assert_same(place.get(pairs.values), values[sources])


@places()
def test_bias_and_logprobs(label):
    place = open_place(label)
    logits, scored = normal(2, 3, 50), np.int32([[[0, 7, -1]] * 3] * 2)
    biased = logits.copy()
    biased[..., 7] += 9
    biased[..., 2] = -np.inf
    with np.errstate(divide="ignore"):
        wanted = np.log(softmax(biased))
    arrays = np.int32([7, 2]), np.float32([9, -np.inf])
    for bias in (
        {7: 9, 2: -np.inf},
        tuple(map(place.put, arrays)),
        [place.put(np.tile(a, (2, 3, 1))) for a in arrays],
    ):
        result = tamis.sample(
            place.put(logits), temperature=0, logit_bias=bias, logprobs=4, scored_tokens=place.put(scored)
        )
        assert result.statuses is None
        tokens, own, top_tokens, top, scores = map(place.get, result[:5])
        assert (tokens == 7).all()
        assert (top_tokens == np.argsort(-wanted)[..., :4]).all()
        np.testing.assert_allclose(own, wanted[..., 7], atol=1e-5)
        np.testing.assert_allclose(top, -np.sort(-wanted)[..., :4], atol=1e-5)
        np.testing.assert_allclose(scores, np.where(scored < 0, -np.inf, wanted[..., [0, 7, 0]]), atol=1e-5)
    greedy = tamis.sample(
        place.put(logits), top_k=1, logprobs=True, filtered_logprobs=True, return_statuses=True
    )
    assert (place.get(greedy.logprobs) == 0).all()
    assert (place.get(greedy.statuses) == 0).all()
    plain = tamis.sample(place.put(logits), seed=3)
    assert_same(place.get(tamis.sample(place.put(logits), seed=3, logit_bias={})), place.get(plain))


@places()
def test_distributions(label):
    place = open_place(label)
    shares = np.float32([0.1, 0.4, 0.3, 0.2])

    def check(odds, given, **options):
        got = place.get(tamis.sample_distribution(place.put(given), **options))
        np.testing.assert_allclose(got, np.divide(odds, np.sum(odds)), rtol=1e-5)

    check([0, 4, 0, 0], shares, probabilities=True, top_k=2, top_p=0.5)
    check([0, 4, 3, 0], shares, probabilities=True, top_k=2, top_p=0.5, joint=True)
    check([0, 16, 9, 0], np.log(shares), temperature=0.5, top_p=0.8)
    check([0, 16, 9, 4], np.log(shares), temperature=0.5, top_p=0.8, temperature_last=True)
    penalties = {"repetition_penalty": 2, "presence_penalty": 1, "history": place.put(np.int32([0, 1]))}
    penalties["prompt_lengths"] = place.put(np.array(1, np.int32))
    check(np.exp([1, 0, 2]), np.float32([2, 2, 2]), **penalties)
    check(np.exp([2, 0, 2]), np.float32([2, 2, 2]), **penalties, spare_prompt=True)


@places()
def test_verified_drafts_follow_the_target(label):
    place = open_place(label)
    rows, target, draft = 4000, np.float32([[0.6, 0.1, 0.3], [0, 0, 1]]), np.float32([[0.2, 0.7, 0.1]])
    target, draft = place.put(np.tile(target, (rows, 1, 1))), place.put(np.tile(draft, (rows, 1, 1)))
    drafts = tamis.sample(draft, probabilities=True, seed=1)
    tokens, accepted = map(place.get, tamis.verify_drafts(target, drafts, draft, seed=1))
    np.testing.assert_allclose(np.bincount(tokens[:, 0]) / rows, [0.6, 0.1, 0.3], atol=0.03)
    assert accepted.mean() == pytest.approx(0.4, abs=0.03)
    assert (tokens[:, 1] == np.where(accepted, 2, -1)).all()
    assert (tokens[:, 0] == place.get(drafts)[:, 0])[accepted == 1].all()


KEYS, FOUR = np.zeros((2, 4), np.float32), np.zeros(4, np.int32)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: tamis.topk(KEYS, 1, lengths=FOUR), ValueError, r"lengths must have the shape \(2,\)"),
        (lambda: tamis.topk(KEYS, 1, lengths=[1, 2]), TypeError, "lengths must be a NumPy array"),
        (lambda: tamis.topk(KEYS, 5, last_ties=True), ValueError, "k must be from 0"),
        (lambda: tamis.topk(KEYS, 1, page_size=4), ValueError, "go with page_table"),
        (lambda: tamis.topk(KEYS, 1, page_table=FOUR), ValueError, r"shape \(2, n\)"),
        (lambda: tamis.topk(KEYS, 1, max_length=2), ValueError, "goes with starts"),
        (lambda: tamis.sort(KEYS, 2, out_int32=True), IndexError, "dim must be"),
        (
            lambda: tamis.sort(KEYS[0], starts=FOUR, lengths=FOUR + 2),
            ValueError,
            "before an earlier one ends",
        ),
        (lambda: tamis.sort_pairs(KEYS, FOUR), ValueError, "values must have the shape"),
        (lambda: tamis.sample(KEYS, logit_bias={4: 1.0}), ValueError, "the vocabulary has 4"),
        (lambda: tamis.sample(KEYS, logit_bias=KEYS), TypeError, "logit_bias must be"),
        (lambda: tamis.sample(KEYS, logprobs=257), ValueError, "from 0 to 256"),
        (lambda: tamis.sample(KEYS - 1, probabilities=True), ValueError, "row 0: a probability is negative"),
        (lambda: tamis.sample_distribution(KEYS * np.nan), ValueError, "a logit is NaN"),
        (lambda: tamis.verify_drafts(KEYS, FOUR), ValueError, r"shape \(5, n\)"),
        (lambda: tamis.verify_drafts(KEYS + 7, FOUR[:1]), ValueError, "not from 0 to 1"),
    ],
)
def test_mistakes_are_named(call, error, words):
    with pytest.raises(error, match=words):
        call()


def every_option(ops, keys, starts, lengths, step):
    shares = ops.sample_distribution(keys, top_k=9, top_p=0.9, joint=True)
    drawn = ops.sample(keys, seed=2**63, step=step, temperature=0.7, logit_bias={1: 2.0}, logprobs=2)
    return (
        *ops.topk(keys, 4, starts=starts, lengths=lengths, index_offsets=starts, out_int32=True),
        *ops.sort(keys, starts=starts, lengths=lengths),
        ops.argsort(keys, second_keys=-keys, out_int32=True),
        *ops.sort_pairs(keys, keys * 2, lengths=lengths),
        shares,
        *drawn[:4],
        *ops.sample(shares, probabilities=True, seed=1, return_statuses=True),
        *ops.verify_drafts(shares, drawn.tokens[:-1], seed=4, step=step),
    )


@places(["torch-cpu", "torch-cuda"])
def test_options_compile_and_map(label):
    place = open_place(label)
    torch, ops = place.module, pytest.importorskip("tamis.torch")
    arguments = [place.put(array) for array in (normal(6, 40), STARTS, LENGTHS, np.array(3))]
    wanted = every_option(tamis, *arguments)
    compiled = torch.compile(lambda *given: every_option(ops, *given), fullgraph=True, backend="aot_eager")
    mapped = torch.func.vmap(lambda keys: every_option(ops, keys, *arguments[1:]))(arguments[0][None])
    for results in (every_option(ops, *arguments), compiled(*arguments), [result[0] for result in mapped]):
        for got, expected in zip(results, wanted, strict=True):
            assert_same(place.get(got), place.get(expected))


@places(["torch-cuda"])
def test_options_can_be_captured(label):
    place = open_place(label)
    torch = place.module
    keys, starts, lengths = map(place.put, (normal(6, 40), STARTS, LENGTHS))

    def work():
        return (
            *tamis.topk(keys[0], 4, starts=starts, lengths=lengths, max_length=15),
            *tamis.sample(keys, seed=1, logprobs=2)[:4],
        )

    work()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = work()
    keys.neg_()
    starts += 1
    graph.replay()
    for got, expected in zip(captured, work(), strict=True):
        assert_same(place.get(got), place.get(expected))


def test_derivatives_flow_through_the_values():
    torch, ops = pytest.importorskip("torch"), pytest.importorskip("tamis.torch")
    keys = torch.tensor([9.0, 3, 1, 2, 8])
    window = {"starts": torch.tensor([1]), "lengths": torch.tensor([3])}
    weights = torch.tensor([1.0, 10, 100, 1000, 10000])
    cases = [
        (
            lambda names, x: names.topk(x, 5, index_offsets=window["starts"], **window).values[0],
            [0, 1, 100, 10, 0],
        ),
        (lambda names, x: names.sort(x, **window).values, [1, 1000, 10, 100, 10000]),
        (lambda names, x: names.sort_pairs(keys, x, **window).values, [1, 1000, 10, 100, 10000]),
    ]
    for function, wanted in cases:
        leaf = keys.clone().requires_grad_()
        function(tamis, leaf).backward(weights)
        assert leaf.grad.tolist() == wanted
        assert torch.func.vjp(lambda x, f=function: f(ops, x), keys)[1](weights)[0].tolist() == wanted
