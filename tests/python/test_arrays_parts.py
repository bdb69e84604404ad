"""sort_parts against one stable sort of the joined array."""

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


def test_what_is_refused():
    for call, words in [
        (lambda: tamis.sort_parts([]), "at least one part"),
        (lambda: tamis.sort_parts([KEYS[None]]), "one dimension"),
        (lambda: tamis.sort_parts([KEYS], [KEYS[1:]]), "length of its keys"),
        (lambda: tamis.sort_parts([KEYS], [KEYS, KEYS]), "must have 1 parts"),
        (lambda: tamis.sort_parts([KEYS], [KEYS], return_indices=True), "not both"),
        (lambda: tamis.sort_parts([KEYS, KEYS.astype(np.int32)]), "type"),
    ]:
        with pytest.raises(ValueError, match=words):
            call()
