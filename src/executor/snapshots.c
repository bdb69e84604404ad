#include "executor/snapshots.h"

int32_t snapshots_cut_segments(const struct pass *pass, struct segment *cut) {
    int32_t count = 0, first_row = 0, next = 0;
    for (int32_t i = 0; i < pass->segments.count; i++) {
        struct segment rest = pass->segments.list[i];
        rest.first_row -= first_row;
        for (; next < pass->snapshot_count && pass->snapshots[next].segment == i; next++) {
            const int32_t rows = pass->snapshots[next].row - first_row - rest.first_row;
            cut[count] = rest;
            cut[count++].rows = rows;
            rest = (struct segment){rest.slot, 0, rest.rows - rows, .position = rest.position + rows};
            first_row = pass->snapshots[next].row;
        }
        cut[count++] = rest;
    }
    return count;
}

// The stretch that ends at the snapshot of this index, or else at the end of the pass. Each earlier snapshot
// has made one more segment.
static struct delta_net step_of_stretch(const struct buffers *buffers, const struct pass *pass,
                                        struct delta_net step, int32_t index) {
    const struct snapshot start = index ? pass->snapshots[index - 1] : (struct snapshot){0};
    const struct snapshot end = index < pass->snapshot_count
                                    ? pass->snapshots[index]
                                    : (struct snapshot){pass->segments.count - 1, pass->segments.rows};
    step.input = delta_net_row(&step, start.row);
    step.output += (int64_t)start.row * step.shape.heads * step.shape.head_size;
    step.segments = (struct segments){buffers->cut_segments + start.segment + index, NULL,
                                      end.segment + 1 - start.segment, end.row - start.row,
                                      index ? 0 : pass->segments.decoding_rows};
    return step;
}

static tamis_status copy_layer(const struct buffers *buffers, const struct pass *pass,
                               const struct delta_net *step, int32_t index, struct stretch_runner runner) {
    const struct cache_layout *layout = &buffers->cache;
    const int32_t slot = pass->segments.list[pass->snapshots[index].segment].slot;
    const uint8_t *state = (const uint8_t *)buffers->states + slot * layout->state_bytes;
    void *const *pieces = pass->snapshot_pieces + (int64_t)index * layout->annex_pages;
    const int64_t first = (step->states - buffers->states) * (int64_t)sizeof(float),
                  end = first + delta_net_state_floats(step->shape) * (int64_t)sizeof(float);
    for (int64_t at = first, bytes; at < end; at += bytes) {
        const int64_t offset = at % layout->page_bytes;
        bytes = smaller(layout->page_bytes - offset, end - at);
        TRY(runner.copy(runner.device, (uint8_t *)pieces[at / layout->page_bytes] + offset, state + at,
                        (size_t)bytes));
    }
    return TAMIS_OK;
}

tamis_status snapshots_run_step(const struct buffers *buffers, const struct pass *pass,
                                const struct delta_net *step, struct stretch_runner runner) {
    for (int32_t i = 0; i <= pass->snapshot_count; i++) {
        const struct delta_net stretch = step_of_stretch(buffers, pass, *step, i);
        TRY(runner.run(runner.device, &stretch));
        if (i < pass->snapshot_count)
            TRY(copy_layer(buffers, pass, step, i, runner));
    }
    return TAMIS_OK;
}
