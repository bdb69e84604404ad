// How a pass's decoding rows become items: some heads that share keys and values, over one split of the
// positions that a row sees.
//
// A row's splits follow from its position alone, since its sums depend on them. While the card has blocks to
// spare, a block of heads is also cut into several items, which shortens each and changes no bit.
//
// A draft attends to the rows before it in its own pass, which other blocks append at the same time. Rather
// than wait for those, an item that reads such positions appends them too. It computes the very same bits, so
// the order of the writes does not matter.
#pragma once

#include "ops/attention/attention_plan.h"
#include "ops/attention/rotation.cuh"

// `room` is the items that each block of heads of each row can have at once.
DEVICE unsigned cuts_of(const attention_items &items, int splits) {
    return items.room < 2 * splits ? 1 : min((unsigned)items.room / splits, items.most_cuts);
}

struct head_run {
    int first, count;
};

// The last block of heads may have fewer than there are cuts, and then some items repeat a head.
DEVICE head_run heads_of_cut(unsigned heads, unsigned cut, unsigned cuts) {
    const int first = heads * cut / cuts;
    return {first, max((int)(heads * (cut + 1) / cuts) - first, 1)};
}

struct attention_item {
    int row, position, first_page;
    int kv_head, first_head, heads;
    bool appends; // one item of each key head writes the cache
    int split, splits;
    int groups;   // of splits that are merged before all are, or 0
    int arrivals; // the first of its counters: one for all, and then one for each group
    int first_tile, end_tile;
    int earlier_rows; // of its sequence in this pass, which it appends too
};

// Until there are as many as the plan allows, a split has a fixed number of positions.
DEVICE int splits_of(const attention_items &items, int position) {
    const int earlier = min(position, items.reach - 1);
    return earlier < items.first_split ? 1 : min(earlier / items.split_positions + 1, items.max_splits);
}

// Items are numbered by row, then by split, then by cut, then by block of heads. One warp writes where each
// row's cuts end.
DEVICE void count_splits(const attention_items &items, const struct segment *segments, int *ends) {
    const int rows = items.rows;
    int earlier = 0;
#pragma unroll 4
    for (int first = 0; first < rows; first += WARP_LANES) {
        const int row = first + lane_index_anew();
        const int splits = row < rows ? splits_of(items, segments[row].position) : 1,
                  own = row < rows ? segments[row].rows * splits * cuts_of(items, splits) : 0;
        const int end = earlier + warp_running_sum(own);
        if (row < rows)
            ends[row] = end;
        earlier = __shfl_sync(ALL_LANES, end, WARP_LANES - 1);
    }
}

DEVICE int item_count(const attention_items &items, const int *ends) {
    return ends[items.rows - 1] * items.head_blocks;
}

DEVICE attention_item item_at(const attention_items &items, const struct segment *segments, const int *ends,
                              unsigned item) {
    const int place = item / items.head_blocks, head_block = item - place * items.head_blocks;
    int row = 0;
    for (int last = items.rows - 1; row < last;) {
        const int middle = (row + last) / 2;
        if (ends[middle] > place)
            last = middle;
        else
            row = middle + 1;
    }
    const int first = row ? ends[row - 1] : 0, position = segments[row].position;
    const unsigned skipped = attention_window_start(items.reach, position) >> items.tile_shift;
    const unsigned tiles = (position >> items.tile_shift) + 1 - skipped;
    const int kv_head = (unsigned)head_block / items.group_blocks;
    const int in_group = (head_block - kv_head * items.group_blocks) * items.block_heads;
    unsigned split = place - first, splits = ends[row] - first, cut = 0;
    head_run heads = {0, min(items.group - in_group, items.block_heads)};
    if (items.room > 1 && items.most_cuts > 1) {
        const unsigned cuts = splits / splits_of(items, position);
        cut = split % cuts, split /= cuts, splits /= cuts;
        heads = heads_of_cut(heads.count, cut, cuts);
    }
    const int groups = splits > items.most_merged ? (splits - 1) / ATTENTION_MERGE_GROUP + 1 : 0;
    const int end_tile = skipped + tiles * (split + 1) / splits, draft = segments[row].draft;
    return {row,
            position,
            segments[row].first_page,
            kv_head,
            kv_head * items.group + in_group + heads.first,
            heads.count,
            place == first && in_group == 0,
            (int)split,
            (int)splits,
            groups,
            (row * items.head_blocks + head_block) * (items.max_splits / 2) + (int)cut * (1 + groups),
            (int)(skipped + tiles * split / splits),
            end_tile,
            end_tile << items.tile_shift > position - draft ? draft : 0};
}
