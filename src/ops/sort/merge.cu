// Merges many sorted runs at once, by ranking: a thread owns a key, and finds by binary search how many keys
// of each other run go before it. That is more work than a merge needs, but no thread waits for another, and
// neighbours' searches hit the same lines of L1. It suits a card that would otherwise be mostly idle.
#include "cuda/launch.cuh"
#include "ops/keys.cuh"
#include "ops/sort/sort_plan.h"

// The keys that go before `key`, of run `own`, in the other runs among `count` keys. The searches are
// interleaved, to overlap their loads. Each takes its run to go on with copies of its last key, so all take
// the same steps.
template <typename Bits, typename Stored, typename Map>
DEVICE unsigned count_before(const Stored *keys, unsigned count, unsigned run, unsigned own, Bits key,
                             Map map) {
    constexpr int OTHERS = MERGE_MAX_WAYS - 1;
    unsigned found[OTHERS], last[OTHERS];
    Bits limit[OTHERS]; // equal keys of earlier runs go before, and those of later runs do not
    const auto start_of = [&](int s) { return min((s + (s >= own)) * run, count); };
    for_items<OTHERS>(OTHERS, [&](int s) {
        found[s] = start_of(s);
        last[s] = min(found[s] + run, count) - 1;
        limit[s] = key - (s >= own);
    });
    for (unsigned step = 1U << (31 - __clz(run)); step > 0; step /= 2) {
        Bits probes[OTHERS];
        for_items<OTHERS>(OTHERS, [&](int s) { probes[s] = keys[min(found[s] + (step - 1), last[s])]; });
        for_items<OTHERS>(OTHERS, [&](int s) { found[s] += map(probes[s]) <= limit[s] ? step : 0; });
    }
    unsigned before = 0;
    for_items<OTHERS>(OTHERS, [&](int s) {
        if (limit[s] <= key) // or it has wrapped around, and nothing is smaller
            before += min(found[s], last[s] + 1) - start_of(s);
    });
    return before;
}

template <typename Bits>
static __global__ void __launch_bounds__(MERGE_THREADS, 4)
    merge_kernel(const __grid_constant__ sort_pass pass, int run, int ways) {
    const sort_job &job = pass.job;
    const int64_t row = blockIdx.y;
    const int column = blockIdx.x * MERGE_THREADS + threadIdx.x;
    const int first = column - column % (run * ways), own = (column - first) / run;
    await_previous_kernel();
    const int length = (int)row_length(&job.bounds, row, job.columns);
    if (column >= length)
        return;
    const int64_t start = window_first(&job.bounds, row);
    const uint64_t value =
        job.values.bytes ? element_load(row_start(&job.values, row), job.values.bytes, start + column) : 0;
    int place = column - own * run;
    with_stored_type<Bits>(job.order.bytes, [&](auto zero) {
        const auto *keys = (const decltype(zero) *)row_start(&job.keys, row) + start;
        const auto key = keys[column];
        with_mapping<Bits>(job.order, [&](auto map) {
            const auto *group = keys + first;
            asm("" : "+l"(group)); // so that a probe's address is one multiply-add
            place += count_before(group, min(run * ways, length - first), run, own, map(key), map);
        });
        if (job.sorted_keys.bytes)
            ((decltype(zero) *)row_start(&job.sorted_keys, row))[start + place] = key;
    });
    if (job.values.bytes)
        element_store(row_start(&job.sorted_values, row), job.sorted_values.bytes, start + place, value);
}

int merge_launch(const struct launch *launch, void *stream, const struct sort_pass *pass, int run, int ways) {
    return launch_kernel(pass->job.order.bytes == 8 ? merge_kernel<uint64_t> : merge_kernel<uint32_t>, launch,
                         stream, *pass, run, ways);
}
