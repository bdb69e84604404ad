#include "ops/topk/select_plan.h"

enum {
    // The planner's costs, in keys that one block selects among in the same time.
    LEVEL_COST = 8000,         // the latency of a level: its launch, loads and barriers
    MEMORY_BYTES_A_KEY = 1500, // what the whole card reads or writes meanwhile
    TEAM_COST = 34000,         // of a team's sample and rounds
    TEAM_CHOSEN_COST = 2,      // for each key that it writes
    TEAM_SAFE_READ = 15000,    // in a shorter read, a block that overflows soon reads its part again

    LONE_BLOCK_ITEMS = 8, // a thread's, for each block that its multiprocessor gets

    LANES_FILLING = 256,    // threads that keep a multiprocessor busy
    LANES_MOST_WORK = 2048, // a row's keys times its rounds; with more, a block's bins are quicker

    TEAM_MIN_PART = 4096,          // a block with less would spend its time waiting for the others
    TEAM_MAX_PART = 2000000000,    // a block counts in an int
    COOPERATION_COST = 40000,      // of barriers through memory, in keys that a block reads meanwhile
    TEAM_SPILL_SHARE = 5,          // candidates in the workspace take up to a fifth of the input
    OUTBOX_SHARE = 32,             // and outboxes up to a 32nd
    FREE_OUTBOX_BYTES = 896 << 10, // and this much more
    SMALL_TEAM = 3,                // that tests force on rows of any length

    SHARED_BATCH_KEYS = 1 << 26, // enough to fill the card
};

_Static_assert(sizeof(struct team_shared) % 8 == 0, "candidates of 8 bytes follow it");

static int64_t block_capacity(const struct select_job *job) {
    return (int64_t)SELECT_MAX_THREADS * SELECT_KEY_BYTES / held_bytes(&job->order);
}

static int64_t block_shared_bytes(int64_t most_chosen, int top) {
    return (int64_t)sizeof(struct block_select_shared) +
           most_chosen * (int64_t)((top ? 2 * sizeof(uint32_t) : 0) + sizeof(uint16_t));
}

// Finds the cheapest pyramid whose every level a block can hold. Returns its cost, or infinity if there is
// none.
static double shape_pyramid(const struct gpu_limits *gpu, bool most_levels, struct pyramid *pyramid) {
    const struct select_job *job = &pyramid->job;
    const int64_t capacity = block_capacity(job), waves = divide_up(job->rows, gpu->multiprocessors);
    double cheapest = INFINITY;
    for (int shift = PYRAMID_MIN_SHIFT; 1 << shift <= WARP_THREADS * BESTS_WIDTH(job->order.bytes); shift++) {
        const int64_t first_level = level_length(job->columns, shift, 1);
        if (job->k > capacity >> shift || first_level > UINT32_MAX ||
            block_shared_bytes(job->k, 1) > gpu->shared_bytes)
            continue;
        for (int top = 1; top <= PYRAMID_MAX_LEVELS && level_length(job->columns, shift, top - 1) > 1;
             top++) {
            const int64_t summit = level_length(job->columns, shift, top);
            const double traffic = 2.0 * (double)job->rows * (double)first_level * job->order.bytes;
            const double cost =
                most_levels ? -top
                            : (double)waves * (double)(summit + top * ((job->k << shift) + LEVEL_COST)) +
                                  traffic / MEMORY_BYTES_A_KEY;
            if (summit <= capacity && cost < cheapest) {
                cheapest = cost;
                pyramid->top = top;
                pyramid->shift = shift;
            }
        }
    }
    return cheapest;
}

// Sorted or few-valued data can cost a team another read, so it is charged most of one.
static double team_cost(const struct gpu_limits *gpu, const struct select_job *job) {
    const double read = (double)job->rows * (double)job->columns * job->order.bytes / MEMORY_BYTES_A_KEY;
    return (double)divide_up(job->rows, gpu->multiprocessors) *
               (TEAM_COST + TEAM_CHOSEN_COST * (double)job->k) +
           0.75 * fmax(read - TEAM_SAFE_READ, 0);
}

static void plan_block(const struct gpu_limits *gpu, struct carver *scratch, struct select_plan *plan) {
    struct pyramid *pyramid = &plan->pyramid;
    const struct select_job *job = &pyramid->job;
    pyramid->most_chosen = (int)smaller(job->k, job->columns);
    for (int level = 1; level <= pyramid->top; level++)
        pyramid->levels[level] =
            rows_carve(scratch, plan->batch_rows,
                       round_up(level_length(job->columns, pyramid->shift, level), 16), job->order.bytes);

    // Full threads are cheapest when there are rows enough to fill the card; otherwise more finish sooner.
    const int64_t widest = larger(level_length(job->columns, pyramid->shift, pyramid->top),
                                  pyramid->top ? job->k << pyramid->shift : 1);
    const int max_items = SELECT_KEY_BYTES / held_bytes(&job->order);
    const int64_t wanted = smaller(LONE_BLOCK_ITEMS * divide_up(job->rows, gpu->multiprocessors), max_items);
    const int64_t items = round_up(larger(wanted, divide_up(widest, SELECT_MAX_THREADS)), SELECT_GRAIN);
    plan->launch = launch_of(gpu, 0, (int)round_up(divide_up(widest, items), WARP_THREADS),
                             (int)block_shared_bytes(pyramid->most_chosen, pyramid->top));
}

static bool suits_lanes(const struct select_job *job) {
    return job->order.bytes <= 4 && job->columns <= (int64_t)WARP_THREADS * LANES_ITEMS &&
           job->k <= LANES_MAX_K && job->columns * job->k <= LANES_MOST_WORK;
}

// As few lanes as hold a row do the least work, but more finish sooner while the card has room.
static void plan_lanes(const struct gpu_limits *gpu, struct select_plan *plan) {
    const struct select_job *job = &plan->pyramid.job;
    int lanes = 1;
    while (lanes < WARP_THREADS && (lanes * LANES_ITEMS < job->columns ||
                                    (lanes * SELECT_GRAIN < job->columns &&
                                     job->rows * lanes < (int64_t)gpu->multiprocessors * LANES_FILLING)))
        lanes *= 2;
    plan->row_lanes = lanes;
    plan->launch = launch_of(gpu, 0, LANES_THREADS, 0);
}

// A cluster lies within one group of multiprocessors, and those differ in size, so large ones cannot fill a
// card.
static int64_t largest_cluster(const struct gpu_limits *gpu, int64_t rows) {
    const int64_t fitting = gpu->multiprocessors * 3 / 4 / rows;
    const int64_t blocks =
        fitting > 8 && rows > 4 ? 8 : larger(fitting, smaller(gpu->multiprocessors / rows, 2));
    return larger(smaller(blocks, gpu->cluster), 1);
}

// A team is a cluster, unless the more blocks of a cooperative launch make up for its slower barriers.
// Returns them.
static int64_t form_teams(const struct gpu_limits *gpu, bool small_launches, struct select_plan *plan) {
    const struct select_job *job = &plan->team.job;
    const int64_t rows = plan->batch_rows, useful = larger(job->columns / TEAM_MIN_PART, 1);
    const int64_t least = larger(divide_up(job->columns, TEAM_MAX_PART), 1);
    const int64_t clustered = smaller(largest_cluster(gpu, rows), useful);
    const int64_t affordable = (job->columns * job->order.bytes / OUTBOX_SHARE + FREE_OUTBOX_BYTES / rows -
                                TEAM_LIST_KEYS * (int64_t)sizeof(uint64_t)) /
                               (2 * (int64_t)sizeof(struct team_outbox));
    const int64_t filling =
        smaller(smaller(gpu->multiprocessors / rows, TEAM_MAX_BLOCKS), smaller(useful, affordable));
    const int64_t together = larger(small_launches ? SMALL_TEAM : filling, least);
    plan->team.cooperative = small_launches || clustered < least ||
                             job->columns / clustered > job->columns / together + COOPERATION_COST;
    if (!plan->team.cooperative)
        return clustered;
    plan->batch_rows = smaller(rows, larger(gpu->multiprocessors / together, 1));
    return together;
}

static int64_t entry_bytes(const struct select_job *job) {
    return job->order.bytes + (int64_t)sizeof(uint32_t);
}

// The candidates for which the ring leaves room in shared memory.
static int64_t room_beside(const struct gpu_limits *gpu, const struct select_job *job, int stages) {
    return (gpu->shared_bytes - team_shared_bytes(job->order.bytes, stages)) / entry_bytes(job);
}

// The ring gives up a stage or two if that keeps the candidates in shared memory.
static void place_candidates(const struct gpu_limits *gpu, bool small_launches, int64_t part,
                             struct team_select *team) {
    const struct select_job *job = &team->job;
    // The share of keys that pass varies with the sample, about as much as its rank's margin.
    const float rank =
        safe_rank(safe_rank((float)TEAM_SAMPLE * (float)job->k / (float)larger(job->columns, 1)));
    const int64_t needed = (int64_t)(fminf(rank / TEAM_SAMPLE, 1) * (float)part);
    const int64_t spilled = part * job->order.bytes / TEAM_SPILL_SHARE / entry_bytes(job);
    const int least_stages = gpu->architecture >= 90 ? 2 : 1;
    team->stages = gpu->architecture >= 90 ? TEAM_MAX_STAGES : 1;
    for (; team->stages > least_stages; team->stages--) {
        const int64_t room = room_beside(gpu, job, team->stages);
        const bool must_spill = needed > room_beside(gpu, job, team->stages - 1) && needed <= spilled;
        if (room >= needed || (must_spill && room >= 0))
            break;
    }
    const int64_t held = smaller(room_beside(gpu, job, team->stages), round_up(part, 8));
    team->spills = small_launches || (needed > held && spilled > held);
    team->capacity = (int)(team->spills ? spilled : held) / 8 * 8;
}

static void plan_team(const struct gpu_limits *gpu, bool small_launches, struct carver *scratch,
                      struct select_plan *plan) {
    struct team_select *team = &plan->team;
    const struct select_job *job = &team->job;
    const int64_t blocks = form_teams(gpu, small_launches, plan), all_blocks = plan->batch_rows * blocks;
    place_candidates(gpu, small_launches, divide_up(job->columns, blocks), team);
    team->no_margin = small_launches;
    if (team->cooperative) {
        team->arrivals = carve(scratch, plan->batch_rows, sizeof *team->arrivals);
        team->outboxes = carve(scratch, all_blocks * 2, sizeof *team->outboxes);
        team->lists = carve(scratch, plan->batch_rows * TEAM_LIST_KEYS, sizeof *team->lists);
    }
    if (team->spills)
        team->candidates = carve(scratch, all_blocks * team->capacity, (size_t)entry_bytes(job));
    const int candidate_bytes = team->spills ? 0 : (int)(team->capacity * entry_bytes(job));
    plan->launch = launch_of(gpu, blocks, TEAM_THREADS,
                             team_shared_bytes(job->order.bytes, team->stages) + candidate_bytes);
    plan->launch.cooperative = team->cooperative;
    plan->launch.cluster = !team->cooperative && blocks > 1 ? (int)blocks : 0;
}

bool select_halve_teams(struct select_plan *plan) {
    struct launch *launch = &plan->launch;
    const int64_t blocks = larger(launch->blocks_x / 2, divide_up(plan->team.job.columns, TEAM_MAX_PART));
    if (launch->blocks_x == 1 ? !launch->cooperative : blocks >= launch->blocks_x)
        return false;
    launch->blocks_x = (unsigned)larger(blocks, 1);
    launch->cooperative = plan->team.cooperative = plan->team.cooperative && blocks > 1;
    launch->cluster = launch->cluster && blocks > 1 ? (int)blocks : 0;
    return true;
}

static enum select_variant choose(const struct gpu_limits *gpu, const struct forced_variants *forced,
                                  struct pyramid *pyramid) {
    const struct select_job *job = &pyramid->job;
    const bool fits_a_block = job->columns <= block_capacity(job) &&
                              block_shared_bytes(smaller(job->k, job->columns), 0) <= gpu->shared_bytes;
    if (forced->select <= SELECT_BLOCK && fits_a_block)
        return SELECT_BLOCK;
    if (forced->select == SELECT_RADIX)
        return SELECT_RADIX;
    const double limit = forced->select == SELECT_ANY ? team_cost(gpu, job) : INFINITY;
    return shape_pyramid(gpu, forced->small_launches, pyramid) < limit ? SELECT_PYRAMID : SELECT_RADIX;
}

// Rows that share one row of keys may be mostly far shorter than the longest, for which each gets scratch.
static int64_t affordable_rows(const struct select_job *job, enum select_variant variant) {
    return job->bounds.shared && variant != SELECT_BLOCK
               ? larger(job->bounds.width, SHARED_BATCH_KEYS) / larger(job->columns, 1)
               : job->rows;
}

void select_plan(const struct gpu_limits *gpu, const struct forced_variants *forced,
                 const struct select_job *job, struct carver *scratch, struct select_plan *plan) {
    static const int most_rows[] = {
        [SELECT_BLOCK] = MAX_BATCH_ROWS, [SELECT_PYRAMID] = MAX_GRID_Y, [SELECT_RADIX] = MAX_GRID_Y};
    *plan = (struct select_plan){.pyramid = {.job = *job}, .team = {.job = *job}};
    plan->variant = choose(gpu, forced, &plan->pyramid);
    const int64_t most =
        smaller(forced->small_launches ? 3 : most_rows[plan->variant], affordable_rows(job, plan->variant));
    plan->batch_rows = divide_up(job->rows, divide_up(job->rows, most));
    if (plan->variant == SELECT_RADIX)
        plan_team(gpu, forced->small_launches, scratch, plan);
    else if (forced->select == SELECT_ANY && suits_lanes(job))
        plan_lanes(gpu, plan);
    else
        plan_block(gpu, scratch, plan);
}
