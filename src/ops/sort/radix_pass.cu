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
    static constexpr int ITEMS = RADIX_ITEMS(sizeof(Bits), VALUE_BYTES),
                         WRITE_ITEMS = ITEMS % 8 ? ITEMS / 2 : 8;

    static_assert(ITEMS % WRITE_ITEMS == 0);

    // In shared memory.
    Bits *staged_keys;
    Value *staged_values;

    // A thread's items.
    Bits keys[ITEMS];
    Value values[ITEMS];
    uint32_t digits[(ITEMS + 3) / 4] = {};

    __device__ unsigned digit(int i) const {
        return __byte_perm(digits[i / 4], 0, 0x4440 + i % 4);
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
                const unsigned own = i * WARP_LANES < left ? digit_of(mapped, pass.digit) : DIGITS - 1;
                digits[i / 4] |= own << 8 * (i % 4);
                keys[i] = pass.pass.keeps_mapped ? mapped : keys[i];
                atomicAdd(&warp_counters[own], 1);
            });
        });
    }

    __device__ void stage(uint32_t *warp_counters) const {
        for_items<ITEMS>(ITEMS, [&](int i) {
            const uint32_t place = take_place(warp_counters, digit(i));
            staged_keys[place] = keys[i];
            if (VALUE_BYTES)
                staged_values[place] = values[i];
        });
    }

    // A few of a thread's entries of the staged tile, from `first` on.
    __device__ void write(const radix_pass &pass, const int64_t *shifts, int64_t row, int first,
                          int count) const {
        const sort_job &job = pass.pass.job;
        const key_order order = pass.pass.keeps_mapped ? mapped_order(job.order.bytes) : job.order;
        Bits staged[WRITE_ITEMS];
        int64_t columns[WRITE_ITEMS];
        with_mapping<Bits>(order, [&](auto map) {
            for_items<WRITE_ITEMS>(WRITE_ITEMS, [&](int i) {
                staged[i] = staged_keys[first + i * WARP_LANES];
                columns[i] = shifts[digit_of(map(staged[i]), pass.digit)];
            });
        });
        const auto scatter = [&](auto *target, auto element) {
            for_items<WRITE_ITEMS>(WRITE_ITEMS, [&](int i) {
                if (i * WARP_LANES < count - first)
                    (target + columns[i])[i * WARP_LANES] = element(i);
            });
        };
        if (job.sorted_keys.bytes)
            with_stored_type<Bits>(job.order.bytes, [&](auto zero) {
                scatter((decltype(zero) *)row_start(&job.sorted_keys, row) + first,
                        [&](int i) { return staged[i]; });
            });
        const auto scatter_values = [&](auto zero) {
            scatter((decltype(zero) *)row_start(&job.sorted_values, row) + first,
                    [&](int i) { return staged_values[first + i * WARP_LANES]; });
        };
        if constexpr (VALUE_BYTES == 4) // columns that travel in 4 bytes may end in 8
            with_index_type(job.sorted_values.bytes, scatter_values);
        else if constexpr (VALUE_BYTES != 0)
            scatter_values(Value());
    }
};

// Where this launch's keys with the thread's digit start in the row, counted from its column 0.
DEVICE uint64_t digit_start(const radix_pass &pass, int64_t row) {
    return __ldcg(pass.first_tile
                      ? pass.tables.carries + (pass.launch_number - 1) % 2 * DIGITS + threadIdx.x
                      : pass.tables.bins + (row * pass.digits + pass.digit) * DIGITS + threadIdx.x);
}

template <typename Bits, int VALUE_BYTES>
static __global__ void __launch_bounds__(RADIX_MAX_THREADS, 2)
    radix_kernel(const __grid_constant__ radix_pass pass) {
    using Tile = radix_tile<Bits, VALUE_BYTES>;
    extern __shared__ __align__(16) uint8_t shared_bytes[];
    radix_shared &shared = *(radix_shared *)shared_bytes;
    const int warps = blockDim.x / WARP_LANES, size = blockDim.x * Tile::ITEMS;
    uint32_t *counters = (uint32_t *)(&shared + 1), *warp_counters = counters + warp_index() * DIGITS;
    const sort_job &job = pass.pass.job;
    await_previous_kernel();
    if (threadIdx.x == 0)
        shared.ticket = atomicAdd(pass.tables.tickets, 1) - pass.first_ticket;
    clear_counters(warp_counters);
    __syncthreads();

    const unsigned ticket = shared.ticket, row = ticket / pass.row_tiles, earlier = ticket % pass.row_tiles;
    const int64_t first = (pass.first_tile + earlier) * size;
    const int64_t count = smaller(row_length(&job.bounds, row, job.columns) - first, size);
    uint32_t *state = pass.tables.states + (size_t)ticket * DIGITS + threadIdx.x;
    if (count <= 0) {
        if (threadIdx.x < DIGITS)
            publish(state, pass.launch_number, IS_TOTAL);
        return;
    }

    Bits *staged_keys = (Bits *)(counters + warps * DIGITS);
    Tile tile = {staged_keys, (typename Tile::Value *)(staged_keys + size)};
    const int mine = first_item(Tile::ITEMS);
    const auto load_and_count = [&](int left) __attribute__((always_inline)) {
        tile.load(job, row, first + mine, left);
        tile.count(pass, left, warp_counters);
    };
    if (count == size)
        load_and_count(Tile::ITEMS *
                       WARP_LANES); // a constant, so that the usual tile is compiled without checks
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
#pragma unroll 1
    for (int i = 0; i < Tile::ITEMS; i += Tile::WRITE_ITEMS)
        tile.write(pass, shared.shifts, row, mine + i * WARP_LANES, (int)count);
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
