// The table that describes a pass: which rows belong to which sequence, and where each sequence's cache lies.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/portable.h"
#include "format/floats.h"

enum {
    PAGE_POSITIONS = 128, // a multiple of every attention tile
    MAX_DECODING_ROWS = 1024,
};

// Consecutive tokens of one sequence.
struct segment {
    int32_t slot;
    int32_t first_row, rows;
    int32_t position;   // of the first row
    int32_t first_page; // in the table's pages: the sequence's, from position 0 to its last row's
    // A decoding row may be a draft, which follows the row before it in the same sequence and the same page.
    // This counts a sequence's drafts from 1, and is 0 for any other segment.
    int32_t draft;
};

// The arrays are on the device, so one graph serves every pass with these counts. Segments cover the rows in
// order. The decoding rows come first, a segment each, and the rest are prompt rows.
struct segments {
    const struct segment *list;
    f16_element *const *pages; // each holds PAGE_POSITIONS positions of several layers
    int32_t count;
    int32_t rows, decoding_rows;
};

// Whether a draft follows the segment of this index.
PORTABLE bool segment_has_draft(const struct segments *segments, int index) {
    return index + 1 < segments->decoding_rows && segments->list[index + 1].draft;
}

PORTABLE int segment_of_row(const struct segments *segments, int row) {
    if (row < segments->decoding_rows)
        return row;
    int low = segments->decoding_rows, high = segments->count - 1;
    while (low < high) {
        const int middle = (low + high + 1) / 2;
        if (segments->list[middle].first_row <= row)
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}
