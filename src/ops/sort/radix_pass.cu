// One pass of a radix sort over a batch of rows, in a single read and write, after Adinets and Merrill's
// Onesweep. A block owns a tile of one row, and thread d looks after digit d.
//
//   1. load and count  place_digits: the tile's counts are published, and each warp knows its places
//   2. stage           keys and values go to shared memory in the order of their digits
//   3. look back       barrier: the staged tile, and each digit's shift to its columns, are ready
//   4. write           neighbouring threads write neighbouring columns, but where the digit changes
#include "cuda/launch.cuh"
#include "ops/keys.cuh"
#include "ops/sort/look_back.cuh"
#include "ops/sort/ranking.cuh"

template <typename Bits, int VALUE_BYTES> struct radix_tile {
    using Value = std::conditional_t<VALUE_BYTES == 8, uint64_t,
                                     std::conditional_t<VALUE_BYTES == 2, uint16_t, uint32_t>>;
    static constexpr int ITEMS = RADIX_ITEMS(sizeof(Bits), VALUE_BYTES), WARP_KEYS = ITEMS * WARP_LANES;
    static constexpr int WRITE_ITEMS = ITEMS % 8 ? ITEMS / 2 : 8;
    static_assert(ITEMS % WRITE_ITEMS == 0 && ITEMS % 4 == 0);

    // In shared memory. A key and a value of the same size lie together, so that one access moves both.
    static constexpr bool PAIRED = VALUE_BYTES == sizeof(Bits);
    struct alignas(sizeof(Bits) << PAIRED) entry {
        Bits words[1 + PAIRED];
    };
    entry *staged;
    Value *staged_values;

    // A thread's items.
    Bits keys[ITEMS];
    Value values[ITEMS];
    uint32_t digits[ITEMS / 4];

    __device__ unsigned digit(int i) const {
        return digit_of(digits[i / 4], i % 4);
    }

    __device__ void load(const sort_job &job, int64_t row, int64_t first, int left) {
        const int64_t column = window_first(&job.bounds, row) + first;
        load_keys<ITEMS>(keys, ITEMS, job.order, row_start(&job.keys, row), column, WARP_LANES, left);
        if (VALUE_BYTES && job.values.bytes) {
            const Value *source = (const Value *)row_start(&job.values, row) + column;
            for_items<ITEMS>(ITEMS,
                             [&](int i) { values[i] = i * WARP_LANES < left ? source[i * WARP_LANES] : 0; });
        } else {
            for_items<ITEMS>(ITEMS, [&](int i) { values[i] = (Value)first + i * WARP_LANES; });
        }
    }

    // Padding gets the last digit, so it is staged behind the keys. Only a row's last tile has any.
    __device__ void count(const radix_pass &pass, int left, uint32_t *warp_counters) {
        with_mapping<Bits>(pass.pass.job.order, [&](auto map) {
            for_items<ITEMS>(ITEMS, [&](int i) {
                const Bits mapped = map(keys[i]);
                const unsigned own = i * WARP_LANES < left ? digit_of(mapped, pass.key_digit) : DIGITS - 1;
                digits[i / 4] = i % 4 ? digits[i / 4] | own << 8 * (i % 4) : own;
                keys[i] = pass.pass.keeps_mapped ? mapped : keys[i];
                atomicAdd(&warp_counters[own], 1);
            });
        });
    }

    // As with the upper digits of small, close or sorted keys.
    __device__ bool warp_has_one_digit() const {
        const uint32_t first = __shfl_sync(ALL_LANES, digit(0), 0) * 0x01010101;
        uint32_t differing = 0;
        for_items<ITEMS / 4>(ITEMS / 4, [&](int i) { differing |= digits[i] ^ first; });
        return !__any_sync(ALL_LANES, differing);
    }

    __device__ void stage(uint32_t *warp_counters) const {
        const auto stage_at = [&](auto place_of) {
            for_items<ITEMS>(ITEMS, [&](int i) {
                const uint32_t place = place_of(i);
                if constexpr (PAIRED)
                    staged[place] = {keys[i], values[i]};
                else
                    staged[place] = {keys[i]};
                if (VALUE_BYTES && !PAIRED)
                    staged_values[place] = values[i];
            });
        };
        if (warp_has_one_digit()) {
            const uint32_t first = warp_counters[digit(0)] + lane_index();
            stage_at([&](int i) { return first + i * WARP_LANES; });
        } else {
            stage_at([&](int i) { return take_place(warp_counters, digit(i)); });
        }
    }

    // So many of a thread's entries of the staged tile, from `first` on.
    template <int COUNT>
    __device__ void write_from(const radix_pass &pass, const int64_t *shifts, int64_t row, int first) const {
        const sort_job &job = pass.pass.job;
        const key_order order = pass.pass.keeps_mapped ? mapped_order(job.order.bytes) : job.order;
        entry held[COUNT];
        int64_t columns[COUNT];
        for_items<COUNT>(COUNT, [&](int i) { held[i] = staged[first + i * WARP_LANES]; });
        with_mapping<Bits>(order, [&](auto map) {
            for_items<COUNT>(
                COUNT, [&](int i) { columns[i] = shifts[digit_of(map(held[i].words[0]), pass.key_digit)]; });
        });
        const auto scatter = [&](auto *target, auto element) {
            asm("" : "+l"(target)); // or the compiler adds up its terms again for each entry
            __builtin_assume(__isGlobal(target));
            for_items<COUNT>(COUNT, [&](int i) { (target + columns[i])[i * WARP_LANES] = element(i); });
        };
        if (job.sorted_keys.bytes)
            with_stored_type<Bits>(job.sorted_keys.bytes, [&](auto zero) {
                scatter((decltype(zero) *)row_start(&job.sorted_keys, row) + first,
                        [&](int i) { return held[i].words[0] >> pass.dropped_bits; });
            });
        const auto scatter_values = [&](auto zero) {
            scatter((decltype(zero) *)row_start(&job.sorted_values, row) + first, [&](int i) {
                return PAIRED ? (Value)held[i].words[PAIRED] : staged_values[first + i * WARP_LANES];
            });
        };
        if constexpr (VALUE_BYTES == 4) // columns that travel in 4 bytes may end in 8
            with_index_type(job.sorted_values.bytes, scatter_values);
        else if constexpr (VALUE_BYTES != 0)
            scatter_values(Value());
    }

    __device__ void write(const radix_pass &pass, const int64_t *shifts, int64_t row, int count) const {
        int at = first_item(ITEMS);
        const int end = min(count, (warp_index() + 1) * WARP_KEYS);
#pragma unroll 1
        for (; at - lane_index() + WRITE_ITEMS * WARP_LANES <= end; at += WRITE_ITEMS * WARP_LANES)
            write_from<WRITE_ITEMS>(pass, shifts, row, at);
#pragma unroll 1
        for (; at < end; at += WARP_LANES)
            write_from<1>(pass, shifts, row, at);
    }
};

// Where this launch's keys with the thread's digit start in the row, counted from its column 0.
DEVICE uint64_t digit_start(const radix_pass &pass, int64_t row) {
    return __ldcg(pass.first_tile
                      ? pass.tables.carries + (pass.launch_number - 1) % 2 * DIGITS + threadIdx.x
                      : pass.tables.bins + (row * pass.digits + pass.digit) * DIGITS + threadIdx.x);
}

// For a block that will soon draw this ticket, and can do little else while it loads.
DEVICE void prefetch_tile(const radix_pass &pass, unsigned ticket, int size) {
    if (ticket >= gridDim.x)
        return;
    const sort_job &job = pass.pass.job;
    const int64_t row = ticket / pass.row_tiles, first = (pass.first_tile + ticket % pass.row_tiles) * size;
    const int count = (int)larger(smaller(row_length(&job.bounds, row, job.columns) - first, size), 0);
    const auto prefetch = [&](const rows &array) {
        prefetch_to_l2(window_start(&array, &job.bounds, row) + first * array.bytes, count * array.bytes);
    };
    prefetch(job.keys);
    prefetch(job.values);
}

template <typename Bits, int VALUE_BYTES>
static __global__ void __launch_bounds__(RADIX_MAX_THREADS, 1)
    radix_kernel(const __grid_constant__ radix_pass pass) {
    using Tile = radix_tile<Bits, VALUE_BYTES>;
    extern __shared__ __align__(16) uint8_t shared_bytes[];
    radix_shared &shared = *(radix_shared *)shared_bytes;
    const int warps = blockDim.x / WARP_LANES, size = blockDim.x * Tile::ITEMS;
    uint8_t *staged = (uint8_t *)(&shared + 1);
    uint32_t *counters = (uint32_t *)(staged + size * (sizeof(Bits) + VALUE_BYTES));
    uint32_t *warp_counters = counters + warp_index() * DIGITS;
    const sort_job &job = pass.pass.job;
    // The pass ahead has drawn all its tickets, since it too lets the next kernel start only then.
    if (threadIdx.x == 0)
        shared.ticket = atomicAdd(pass.tables.tickets, 1) - pass.first_ticket;
    clear_counters(warp_counters);
    __syncthreads();
    await_previous_kernel();

    const unsigned ticket = shared.ticket, row = ticket / pass.row_tiles, earlier = ticket % pass.row_tiles;
    const int64_t first = (pass.first_tile + earlier) * size;
    const int64_t count = smaller(row_length(&job.bounds, row, job.columns) - first, size);
    uint32_t *state = pass.tables.states + (size_t)ticket * DIGITS + threadIdx.x;
    if (count <= 0) {
        if (threadIdx.x < DIGITS)
            publish(state, pass.launch_number, IS_TOTAL);
        return;
    }

    if (threadIdx.x == blockDim.x - 1 && pass.lead)
        prefetch_tile(pass, ticket + pass.lead, size);
    Tile tile = {(typename Tile::entry *)staged, (typename Tile::Value *)(staged + size * sizeof(Bits))};
    const int mine = first_item(Tile::ITEMS);
    const auto load_and_count = [&](int left) __attribute__((always_inline)) {
        tile.load(job, row, first + mine, left);
        tile.count(pass, left, warp_counters);
    };
    if (count == size)
        load_and_count(Tile::WARP_KEYS); // a constant, so that the usual tile is compiled without checks
    else
        load_and_count((int)count - mine);
    uint32_t digit_count = 0;
    uint64_t start = 0;
    const uint32_t start_in_tile = place_digits(counters, warps, shared.warp_totals, [&](uint32_t counted) {
        publish(state, pass.launch_number, digit_count = counted);
        start = digit_start(pass, row);
    });
    tile.stage(warp_counters);

    if (threadIdx.x < DIGITS) {
        const uint32_t before = look_back(state, earlier, pass.launch_number);
        publish(state, pass.launch_number, IS_TOTAL | (before + digit_count));
        shared.shifts[threadIdx.x] = start + before - start_in_tile;
        if (ticket == gridDim.x - 1)
            pass.tables.carries[pass.launch_number % 2 * DIGITS + threadIdx.x] = start + before + digit_count;
    }
    __syncthreads();
    tile.write(pass, shared.shifts, row, (int)count);
}

template <typename Bits> static auto kernel_for(int value_bytes) {
    return value_bytes == 0   ? radix_kernel<Bits, 0>
           : value_bytes == 2 ? radix_kernel<Bits, 2>
           : value_bytes == 4 ? radix_kernel<Bits, 4>
                              : radix_kernel<Bits, 8>;
}

int radix_launch(const struct launch *launch, void *stream, const struct radix_pass *pass) {
    return launch_kernel(pass->pass.job.order.bytes == 8 ? kernel_for<uint64_t>(pass->value_bytes)
                                                         : kernel_for<uint32_t>(pass->value_bytes),
                         launch, stream, *pass);
}
