"""sort_parts and topk_parts against one stable sort of the joined array."""

import numpy as np
import pytest
from array_support import assert_same, open_place, places, tamis

CUTS = [700, 700, 703]  # of 1,000 keys, so one part is empty
KEYS, SECONDS = np.random.default_rng(0).integers(-9, 9, (2, 1000)).astype(np.float32)


def parts_of(place, array):
    return [place.put(part) for part in np.split(array, CUTS)]


def joined(place, parts):
    return np.concatenate([place.get(part) for part in parts])


@places()
def test_parts_are_sorted_as_one_array(label):
    place = open_place(label)
    keys = parts_of(place, KEYS)
    result = tamis.sort_parts(keys, descending=True, return_indices=True)
    order = np.argsort(-KEYS, kind="stable")
    assert_same(joined(place, result.keys), KEYS[order])
    assert_same(joined(place, result.values), order.astype(place.index_type))
    assert ([len(part) for part in result.keys], result.second_keys) == ([700, 0, 3, 297], None)
    assert_same(joined(place, keys), KEYS)


@places(["numpy-cpu", "torch-cuda"])
def test_values_second_keys_and_equal_shares(label):
    place, values = open_place(label), np.arange(1000, dtype=np.int16)
    options = {"second_keys": parts_of(place, SECONDS), "second_descending": True, "balanced": True}
    result = tamis.sort_parts(parts_of(place, KEYS), parts_of(place, values), **options)
    order = np.lexsort((-SECONDS, KEYS))
    for parts, array in zip(result, (KEYS, values, SECONDS), strict=True):
        assert [len(part) for part in parts] == [250] * 4
        assert_same(joined(place, parts), array[order])


@places(["torch-cuda"])
def test_parts_on_two_devices_follow_the_current_stream(label):
    torch = open_place(label).module
    with torch.cuda.stream(torch.cuda.Stream()):
        late = torch.zeros(1000, device="cuda")
        torch.cuda._sleep(10**7)
        late += torch.arange(1000, device="cuda")
        first, second = tamis.sort_parts([late, KEYS[::2]]).keys
    assert_same(np.concatenate([first.cpu(), second]), np.sort(np.concatenate([late.cpu(), KEYS[::2]])))


@places()
@pytest.mark.parametrize("k", [0, 5, 100])
def test_every_part_gets_the_top_k_of_the_joined_rows(label, k):
    place, rows = open_place(label), KEYS.reshape(2, 5, 100)
    whole = place.put(rows)
    parts = [whole[..., start:end] for start, end in [(0, 70), (70, 70), (70, 73), (73, 100)]]
    order = np.argsort(-rows, kind="stable")[..., :k]
    results = tamis.topk_parts(parts, k)
    assert len(results) == len(parts)
    for values, indices in results:
        assert_same(place.get(indices), order.astype(place.index_type))
        assert_same(place.get(values), np.take_along_axis(rows, order, -1))


@places(["numpy-cpu", "torch-cuda"])
def test_the_smallest_in_their_places_with_the_last_ties(label):
    place = open_place(label)
    parts = [place.put(np.float32([3, 1, 3])), np.float32([3, 0, 9])]
    first, second = tamis.topk_parts(parts, 3, largest=False, sorted=False, last_ties=True)
    assert place.get(first.indices).tolist() == second.indices.tolist() == [1, 3, 4]


def test_what_is_refused():
    for call, words in [
        (lambda: tamis.sort_parts([]), "at least one part"),
        (lambda: tamis.sort_parts([KEYS[None]]), "one dimension"),
        (lambda: tamis.sort_parts([KEYS], [KEYS[1:]]), "length of its keys"),
        (lambda: tamis.sort_parts([KEYS], [KEYS, KEYS]), "must have 1 parts"),
        (lambda: tamis.sort_parts([KEYS], [KEYS], return_indices=True), "not both"),
        (lambda: tamis.sort_parts([KEYS, KEYS.astype(np.int32)]), "type"),
        (lambda: tamis.topk_parts([], 1), "at least one part"),
        (lambda: tamis.topk_parts([KEYS, KEYS[None]], 1), "differ only"),
        (lambda: tamis.topk_parts([KEYS, KEYS], 2001), "2000, not 2001"),
        (lambda: tamis.topk_parts([KEYS, KEYS.astype(np.int32)], 1), "type"),
    ]:
        with pytest.raises(ValueError, match=words):
            call()
