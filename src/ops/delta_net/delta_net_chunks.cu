// DeltaNet for prompt rows, in chunks of 16, which turn the recurrence into products for the tensor cores.
//
// Let a chunk's queries, keys and values be the rows of Q, K and V, and S the state before it. Let d(t) be
// the decay up to row t, and d(s, t) that after row s and up to row t. The rows' updates U, their outputs O
// and the next state are
//
//     U = T (V - d K S)      T[t] = beta[t] (I[t] - the sum over s < t of d(s, t) (k[t] . k[s]) T[s])
//     O = d Q S + M U        M[t][s] = d(s, t) (q[t] . k[s]) for s <= t
//     S = d(last) S + K' (d(s, last) U)
//
// T and M do not depend on S, so all chunks are prepared at once. Then a warp carries 16 columns of S through
// the chunks. It holds them transposed, as a product's sums, which are laid out as the next product's left
// operand is, so S never leaves its registers. Longer chunks would save no products with S, and would make T
// dear.
#include "cuda/launch.cuh"
#include "ops/delta_net/delta_net_step.cuh"

constexpr int CHUNK = DELTA_NET_CHUNK, HEAD = DELTA_NET_MAX_HEAD_SIZE,
              CHUNK_WARPS = CHUNK_THREADS / WARP_LANES;
constexpr int HEAD_WORDS = HEAD * sizeof(f16_element) / sizeof(uint4), HEAD_TILES = HEAD / 16;
constexpr int SCAN_STAGES = 4; // a chunk takes about a third of a trip to memory

// Bounds the sums of log decays, whose differences would lose their precision.
constexpr float NEGLIGIBLE_LOG_DECAY = -40;

// Queries, then keys. A word of padding spreads the rows over the banks.
struct staged_keys {
    uint4 rows[2][CHUNK][HEAD_WORDS + 1];

    // Sixteen columns of all the rows. The lanes' matrices run along the rows first: x and y are the upper
    // eight rows, and so a right operand.
    template <bool TRANSPOSED> __device__ __forceinline__ uint4 tile(int part, int index) const {
        const int lane = lane_index();
        return load_fragments<TRANSPOSED>(
            shared_address(&rows[part][lane % 8 + lane / 16 * 8][2 * index + lane / 8 % 2]));
    }
};

// Of 16 x 16, as the tensor cores leave them: the left eight columns, then the right.
struct tile_sums {
    float at[2][4];

    // Adds the product with the transpose of a tile as staged_keys gives it.
    __device__ __forceinline__ void add(uint4 left, uint4 right) {
        multiply_fragments(at[0], left, right.x, right.y);
        multiply_fragments(at[1], left, right.z, right.w);
    }

    __device__ __forceinline__ uint4 as_left_operand() const {
        return {
            bits_of(__floats2half2_rn(at[0][0], at[0][1])), bits_of(__floats2half2_rn(at[0][2], at[0][3])),
            bits_of(__floats2half2_rn(at[1][0], at[1][1])), bits_of(__floats2half2_rn(at[1][2], at[1][3]))};
    }

    // Calls action(sum, row, column) for each of the lane's.
    template <typename Action> __device__ __forceinline__ void for_each(Action action) {
        UNROLL
        for (int i = 0; i < 8; i++)
            action(at[i / 4][i % 4], lane_index() / 4 + i / 2 % 2 * 8,
                   i / 4 * 8 + lane_index() % 4 * 2 + i % 2);
    }
};

// Some rows of a segment.
struct chunk {
    struct segment segment;
    int offset, rows; // there are none in a chunk that is wasted
};

DEVICE chunk find_chunk(const struct segments &segments, int index) {
    int low = segments.decoding_rows, high = segments.count - 1;
    while (low < high) {
        const int middle = (low + high + 1) / 2;
        if (delta_net_first_chunk(&segments, middle, segments.list[middle].first_row) <= index)
            low = middle;
        else
            high = middle - 1;
    }
    const struct segment segment = segments.list[low];
    const int offset = (index - delta_net_first_chunk(&segments, low, segment.first_row)) * CHUNK;
    return {segment, offset, min(segment.rows - offset, CHUNK)};
}

// The thread's channel.
DEVICE void convolve_chunk(const struct delta_net &step, const chunk &rows, int head, int part,
                           float (&values)[CHUNK]) {
    channel mine(step, head, part, threadIdx.x);
    mine.recall(step, rows.segment, delta_net_tail(&step, rows.segment.slot, head, part) + threadIdx.x,
                rows.offset);
    UNROLL
    for (int t = 0; t < CHUNK; t++)
        values[t] = t < rows.rows ? mine.input(step, rows.segment.first_row + rows.offset + t) : 0;
    UNROLL
    for (int t = 0; t < CHUNK; t++)
        values[t] = t < rows.rows ? mine.convolve(values[t]) : 0;
}

// By a warp, in which a lane has a column: of T in the first half, and of M in the second. `dots` has the
// keys' products with the queries, and then with the keys.
DEVICE void prepare_mixing(const struct delta_net &step, const chunk &rows, int head,
                           const float (&dots)[2][CHUNK][CHUNK], struct chunk_mixing &mixing) {
    const int s = lane_index() % CHUNK, half = lane_index() / CHUNK;
    float beta = 0, log_decay = 0;
    if (lane_index() < rows.rows) {
        const float *input = delta_net_row(&step, rows.segment.first_row + rows.offset + s);
        beta = logistic(__ldcg(input + delta_net_beta_at(step.shape, head)));
        log_decay = step.decay_rate[head] *
                    softplus(__ldcg(input + delta_net_alpha_at(step.shape, head)) + step.alpha_bias[head]);
        log_decay = log_decay < NEGLIGIBLE_LOG_DECAY ? NEGLIGIBLE_LOG_DECAY : log_decay;
    }
    const float so_far = __shfl_sync(ALL_LANES, warp_running_sum(log_decay), s),
                in_all = __shfl_sync(ALL_LANES, so_far, CHUNK - 1);
    (half ? mixing.decay_to_come : mixing.decay_so_far)[s] = __expf(half ? in_all - so_far : so_far);
    float solved[CHUNK];
    UNROLL
    for (int t = 0; t < CHUNK; t++) {
        const float between = __shfl_sync(ALL_LANES, so_far, t) - so_far;
        const float weight =
            s <= t ? dots[half ? DELTA_NET_QUERY : DELTA_NET_KEY][t][s] * __expf(between) : 0;
        float sum = s == t;
        UNROLL
        for (int earlier = 0; earlier < t; earlier++)
            sum = fmaf(-__shfl_sync(ALL_LANES, weight, earlier), solved[earlier], sum);
        solved[t] = __shfl_sync(ALL_LANES, beta, t) * sum;
        mixing.triangles[half][t][s] = __half_as_ushort(__float2half_rn(half ? weight : solved[t]));
    }
}

// A block has one chunk of one key head, and of the heads that share it.
static __global__ void __launch_bounds__(CHUNK_THREADS)
    delta_net_prepare_kernel(const __grid_constant__ struct delta_net_plan plan) {
    __shared__ __align__(16) float convolved[2][CHUNK][HEAD];
    __shared__ staged_keys staged;
    __shared__ float dots[2][CHUNK][CHUNK];
    await_previous_kernel();
    const struct delta_net &step = plan.step;
    const int key_head = blockIdx.y, key_heads = step.shape.key_heads;
    const chunk rows = find_chunk(step.segments, blockIdx.x);
    if (rows.rows <= 0)
        return;
    struct chunk_keys &keys = plan.keys[(int64_t)blockIdx.x * key_heads + key_head];
    struct chunk_values *heads = plan.values + (int64_t)blockIdx.x * step.shape.heads;

    float values[CHUNK];
    UNROLL
    for (int part = DELTA_NET_QUERY; part <= DELTA_NET_KEY; part++) {
        convolve_chunk(step, rows, key_head, part, values);
        UNROLL
        for (int t = 0; t < CHUNK; t++)
            convolved[part][t][threadIdx.x] = values[t];
    }
    for (int head = key_head; head < step.shape.heads; head += key_heads) {
        convolve_chunk(step, rows, head, DELTA_NET_VALUE, values);
        const auto pair = [&](int t) { return bits_of(__floats2half2_rn(values[t], values[t + 1])); };
        uint4 *column = (uint4 *)heads[head].columns[threadIdx.x];
        column[0] = {pair(0), pair(2), pair(4), pair(6)};
        column[1] = {pair(8), pair(10), pair(12), pair(14)};
    }
    __syncthreads();

    UNROLL
    for (int i = 0; i < 2 * CHUNK / CHUNK_WARPS; i++) {
        const int part = i % 2, t = i / 2 * CHUNK_WARPS + warp_index();
        const float4 raw = lanes_four(convolved[part][t]),
                     unit = scaled(delta_net_inverse_length(head_dot(raw, raw)), raw);
        const uint2 halves = {bits_of(__floats2half2_rn(unit.x, unit.y)),
                              bits_of(__floats2half2_rn(unit.z, unit.w))};
        ((uint2 *)keys.rows[part][t])[lane_index()] = halves;
        ((uint2 *)staged.rows[part][t])[lane_index()] = halves;
    }
    __syncthreads();

    if (const int part = warp_index(); part <= DELTA_NET_KEY) {
        tile_sums sums = {};
        UNROLL
        for (int i = 0; i < HEAD_TILES; i++) {
            const uint4 left = staged.tile<false>(part, i);
            sums.add({left.x, left.z, left.y, left.w}, staged.tile<false>(DELTA_NET_KEY, i));
        }
        sums.for_each([&](float sum, int t, int s) { dots[part][t][s] = sum; });
    }
    __syncthreads();

    for (int head = key_head + warp_index() * key_heads; head < step.shape.heads;
         head += CHUNK_WARPS * key_heads)
        prepare_mixing(step, rows, head, dots, heads[head].mixing);
}

struct scan_stage {
    staged_keys keys;
    struct chunk_mixing mixing;
    f16_element columns[SCAN_COLUMNS][CHUNK];
};

DEVICE void fetch_chunk(const struct chunk_keys &keys, const struct chunk_values &values, int first_column,
                        scan_stage &stage) {
    static_assert(sizeof stage.columns == CHUNK_THREADS * sizeof(uint4) &&
                  sizeof stage.mixing <= sizeof stage.columns && sizeof stage.mixing % sizeof(uint4) == 0);
    UNROLL
    for (int first = 0; first < 2 * CHUNK * HEAD_WORDS; first += CHUNK_THREADS) {
        const int word = first + threadIdx.x, row = word / HEAD_WORDS;
        copy_word(&stage.keys.rows[row / CHUNK][row % CHUNK][word % HEAD_WORDS], (const uint4 *)&keys + word);
    }
    copy_word((uint4 *)stage.columns + threadIdx.x,
              (const uint4 *)values.columns[first_column] + threadIdx.x);
    if (threadIdx.x < sizeof stage.mixing / sizeof(uint4))
        copy_word((uint4 *)&stage.mixing + threadIdx.x, (const uint4 *)&values.mixing + threadIdx.x);
}

// Takes the warp's part of S through a chunk, and returns its outputs. Every tile here has a column of S in
// each row.
DEVICE tile_sums advance_chunk(const scan_stage &stage, tile_sums (&state)[HEAD_TILES]) {
    const int lane = lane_index();
    const auto triangle = [&](int which) {
        return load_fragments<false>(
            shared_address(&stage.mixing.triangles[which][lane % 8 + lane / 16 * 8][lane / 8 % 2 * 8]));
    };
    const float *so_far = stage.mixing.decay_so_far;
    tile_sums recalled = {}, outputs = {}, updates = {};
    UNROLL
    for (int i = 0; i < HEAD_TILES; i++) {
        const uint4 rounded = state[i].as_left_operand();
        recalled.add(rounded, stage.keys.tile<false>(DELTA_NET_KEY, i));
        outputs.add(rounded, stage.keys.tile<false>(DELTA_NET_QUERY, i));
        state[i].for_each([&](float &sum, int, int) { sum *= so_far[CHUNK - 1]; });
    }
    recalled.for_each([&](float &sum, int column, int t) {
        sum = fmaf(-so_far[t], sum,
                   __half2float(__ushort_as_half(stage.columns[16 * warp_index() + column][t])));
    });
    updates.add(recalled.as_left_operand(), triangle(0));
    outputs.for_each([&](float &sum, int, int t) { sum *= so_far[t]; });
    outputs.add(updates.as_left_operand(), triangle(1));

    updates.for_each([&](float &sum, int, int t) { sum *= stage.mixing.decay_to_come[t]; });
    const uint4 lasting = updates.as_left_operand();
    UNROLL
    for (int i = 0; i < HEAD_TILES; i++) {
        const uint4 keys = stage.keys.tile<true>(DELTA_NET_KEY, i);
        state[i].add(lasting, {keys.x, keys.z, keys.y, keys.w});
    }
    return outputs;
}

// The chunks have been prepared, so nothing reads the old tail any more.
DEVICE void move_tail(const struct delta_net &step, const struct segment &segment, int head) {
    UNROLL
    for (int part = 0; part < DELTA_NET_PARTS; part++) {
        float *tail = delta_net_tail(&step, segment.slot, head, part) + threadIdx.x;
        channel mine(step, head, part, threadIdx.x);
        mine.recall(step, segment, tail, segment.rows);
        mine.keep(step, tail);
    }
}

// A block has some columns of one head of one segment. It leaves q S in the output. At each barrier the next
// chunk has arrived, and every warp is done with the stage of the last.
static __global__ void __launch_bounds__(CHUNK_THREADS)
    delta_net_scan_kernel(const __grid_constant__ struct delta_net_plan plan) {
    __shared__ scan_stage stages[SCAN_STAGES];
    await_previous_kernel();
    const struct delta_net &step = plan.step;
    const int heads = step.shape.heads, key_heads = step.shape.key_heads, size = step.shape.head_size;
    const int head = blockIdx.x % heads, first_column = blockIdx.x / heads * SCAN_COLUMNS;
    const int index = step.segments.decoding_rows + blockIdx.y;
    const struct segment segment = step.segments.list[index];
    const int64_t first_chunk = delta_net_first_chunk(&step.segments, index, segment.first_row);
    const int chunks = (segment.rows + CHUNK - 1) / CHUNK;
    const struct chunk_keys *keys = plan.keys + first_chunk * key_heads + head % key_heads;
    const struct chunk_values *values = plan.values + first_chunk * heads + head;
    const auto fetch = [&](int chunk) {
        if (chunk < chunks)
            fetch_chunk(keys[(int64_t)chunk * key_heads], values[(int64_t)chunk * heads], first_column,
                        stages[chunk % SCAN_STAGES]);
        end_copy_group();
    };
    UNROLL
    for (int chunk = 0; chunk < SCAN_STAGES - 1; chunk++)
        fetch(chunk);

    const int warps_first = first_column + 16 * warp_index(), padded = delta_net_padded_size(step.shape);
    float *matrix = delta_net_matrix(&step, segment.slot, head) + warps_first;
    const int matrix_rows = warps_first < padded ? size : 0;
    tile_sums state[HEAD_TILES];
    UNROLL
    for (int i = 0; i < HEAD_TILES; i++)
        state[i].for_each([&](float &sum, int column, int row) {
            row += 16 * i;
            sum = row < matrix_rows && segment.position > 0 ? __ldcg(matrix + row * padded + column) : 0;
        });
    if (first_column == 0)
        move_tail(step, segment, head);

    float *output = step.output + ((int64_t)segment.first_row * heads + head) * size + warps_first;
#pragma unroll 1
    for (int chunk = 0; chunk < chunks; chunk++, output += CHUNK * heads * size) {
        await_copies<SCAN_STAGES - 2>();
        fetch(chunk + SCAN_STAGES - 1);
        advance_chunk(stages[chunk % SCAN_STAGES], state).for_each([&](float sum, int column, int t) {
            if (chunk * CHUNK + t < segment.rows && warps_first + column < size)
                output[t * heads * size + column] = sum;
        });
    }
    UNROLL
    for (int i = 0; i < HEAD_TILES; i++)
        state[i].for_each([&](float sum, int column, int row) {
            if (row += 16 * i; row < matrix_rows)
                matrix[row * padded + column] = sum;
        });
}

// A warp has one head of one row.
static __global__ void __launch_bounds__(CHUNK_THREADS)
    delta_net_finish_kernel(const __grid_constant__ struct delta_net step) {
    await_previous_kernel();
    const unsigned item = blockIdx.x * CHUNK_WARPS + warp_index();
    const int row = step.segments.decoding_rows + item / step.shape.heads, head = item % step.shape.heads;
    const int size = step.shape.head_size;
    if (row < step.segments.rows)
        finish_head(
            step, row, head, load_head(step.output + ((int64_t)row * step.shape.heads + head) * size, size),
            load_head(step.norm, size),
            load_head(delta_net_row(&step, row) + delta_net_gate_at(step.shape, head), size), nullptr);
}

int delta_net_prompt_launch(const struct delta_net_plan *plan, void *stream) {
    int code = launch_kernel(delta_net_prepare_kernel, &plan->prepare, stream, *plan);
    if (code == cudaSuccess)
        code = launch_kernel(delta_net_scan_kernel, &plan->scan, stream, *plan);
    if (code == cudaSuccess)
        code = launch_kernel(delta_net_finish_kernel, &plan->finish, stream, plan->step);
    return code;
}
