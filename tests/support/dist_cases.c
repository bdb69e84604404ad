#include "support/dist_cases.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "dist/dist_sort.h"

enum { MOST_ROUNDS = 128, MOST_ROUNDS_WITH_SECOND_KEYS = 192 }; // as tamis/dist.h states them

struct dist_case_request random_dist_case(const struct sample *sample, uint64_t *state) {
    struct dist_case_request request = {.sample = sample};
    request.sharing = (enum sharing)random_below(SHARINGS, state);
    request.value_bytes = 4 * (int)random_below(3, state);
    request.indices = request.value_bytes && random_below(2, state);
    request.balanced = random_below(2, state);
    request.spare = random_below(4, state) ? 0 : random_size(1000, state);
    request.layout = random_below(2, state) ? LAYOUT_PADDED : LAYOUT_EXACT;
    request.by_group = random_below(3, state) == 0;
    return request;
}

// Every byte varies, and the order is not that of the indices.
static uint64_t value_at(int64_t index, int bytes) {
    return (uint64_t)(index + 1) * 0x9e3779b97f4a7c15 >> (64 - 8 * bytes);
}

static int64_t length_of(const int64_t *firsts, int rank) {
    return firsts[rank + 1] - firsts[rank];
}

static void describe(struct dist_case *dist_case) {
    static const char *const sharings[] = {"even", "uneven", "with gaps", "all on one"};
    const struct dist_case_request *request = &dist_case->request;
    const struct recipe *recipe = &request->sample->recipe;
    (void)snprintf(dist_case->text, sizeof dist_case->text,
                   "%d ranks, %" PRId64 " %s %s keys, %s, %s, %d bytes of %s%s, %" PRId64 " spare%s%s%s%s",
                   dist_case->world->ranks, recipe->columns, data_kind_name(recipe->kind),
                   tamis_type_name(recipe->type), recipe->descending ? "descending" : "ascending",
                   request->firsts ? "given" : sharings[request->sharing], request->value_bytes,
                   request->indices ? "index" : "value", request->balanced ? ", balanced" : "",
                   request->spare, request->layout == LAYOUT_PADDED ? ", padded" : "",
                   request->by_group ? ", by the group" : "", request->second ? ", second keys of " : "",
                   request->second ? tamis_type_name(request->second->recipe.type) : "");
}

static int second_bytes(const struct dist_case_request *request) {
    return request->second ? type_bytes(request->second->recipe.type) : 0;
}

static const int32_t *order_of(const struct dist_case *dist_case) {
    return dist_case->request.second ? dist_case->order_by_both : dist_case->request.sample->order;
}

// Indices start as poison.
static void upload_input(const struct dist_case *dist_case, int rank) {
    const struct dist_case_request *request = &dist_case->request;
    const struct share *share = &dist_case->shares[rank];
    const int bytes = type_bytes(request->sample->recipe.type);
    for (int64_t i = 0, index = dist_case->firsts[rank]; i < length_of(dist_case->firsts, rank);
         i++, index++) {
        set_bits_at(mirror_row(&share->keys, 0), bytes, i, bits_at(request->sample->keys, bytes, index));
        if (request->value_bytes && !request->indices)
            set_bits_at(mirror_row(&share->values, 0), request->value_bytes, i,
                        value_at(index, request->value_bytes));
        if (request->second)
            set_bits_at(mirror_row(&share->second_keys, 0), second_bytes(request), i,
                        bits_at(request->second->keys, second_bytes(request), index));
    }
    mirror_upload(&share->second_keys);
    mirror_upload(&share->keys);
    mirror_upload(&share->values);
}

static void create_share(const struct dist_case *dist_case, int rank) {
    const struct dist_case_request *request = &dist_case->request;
    const struct recipe *recipe = &request->sample->recipe;
    tamis_context *context = dist_case->world->context, *own = dist_case->world->members[rank].context;
    const int64_t count = length_of(dist_case->firsts, rank);
    const int64_t room = larger(count, length_of(dist_case->results, rank)) + request->spare;
    struct share *share = &dist_case->shares[rank];
    *share = (struct share){.part = TAMIS_PART(NULL, recipe->type, count),
                            .options = TAMIS_DIST_OPTIONS,
                            .report = TAMIS_DIST_REPORT};
    share->part.capacity = room > count ? room : 0;
    share->part.value_bytes = request->value_bytes;
    share->options.flags = (recipe->descending ? TAMIS_DIST_DESCENDING : 0) |
                           (request->balanced ? TAMIS_DIST_BALANCED : 0) |
                           (request->indices ? TAMIS_DIST_INDICES : 0);
    if (request->second) {
        share->part.second_key_type = request->second->recipe.type;
        share->options.flags |=
            TAMIS_DIST_SECOND_KEYS | (request->second->recipe.descending ? TAMIS_DIST_SECOND_DESCENDING : 0);
    }
    size_t bytes = 0; // the query sees no data
    assert_ok(own,
              tamis_dist_sort_workspace(own, dist_case->world->ranks, &share->part, &share->options, &bytes));
    share->workspace = garbage_create(context, request->by_group ? 0 : bytes, request->layout);
    share->exec = (tamis_exec)TAMIS_EXEC(NULL, share->workspace.array.data, bytes);
    share->keys = mirror_create(context, recipe->type, 1, room, request->layout);
    share->values = request->value_bytes ? mirror_create(context,
                                                         request->value_bytes == 2   ? TAMIS_U16
                                                         : request->value_bytes == 4 ? TAMIS_U32
                                                                                     : TAMIS_U64,
                                                         1, room, request->layout)
                                         : mirror_create(context, TAMIS_U8, 0, 0, LAYOUT_EXACT);
    share->second_keys = request->second
                             ? mirror_create(context, share->part.second_key_type, 1, room, request->layout)
                             : mirror_create(context, TAMIS_U8, 0, 0, LAYOUT_EXACT);
    share->part.second_keys = share->second_keys.array.data;
    share->part.keys = share->keys.array.data;
    share->part.values = share->values.array.data;
    share->part.report = &share->report;
    upload_input(dist_case, rank);
}

struct dist_case dist_case_create(struct ranks *world, struct dist_case_request request) {
    const int ranks = world->ranks;
    const int64_t total = request.sample->recipe.columns;
    struct dist_case dist_case = {
        world,
        request,
        share_out(total, ranks, request.sharing, &(uint64_t){(uint64_t)(total + ranks)}),
        zeroed((size_t)ranks + 1, sizeof *dist_case.results),
        zeroed((size_t)ranks, sizeof *dist_case.shares),
        "",
        request.second ? order_of_run(request.sample, request.second, 0, total) : NULL};
    if (request.firsts)
        memcpy(dist_case.firsts, request.firsts, ((size_t)ranks + 1) * sizeof *dist_case.firsts);
    describe(&dist_case);
    for (int rank = 0; rank < ranks; rank++) {
        const int64_t balanced = total / ranks + (rank < total % ranks);
        dist_case.results[rank + 1] =
            dist_case.results[rank] + (request.balanced ? balanced : length_of(dist_case.firsts, rank));
        create_share(&dist_case, rank);
    }
    return dist_case;
}

void dist_case_destroy(struct dist_case *dist_case) {
    for (int rank = 0; rank < dist_case->world->ranks; rank++) {
        mirror_destroy(&dist_case->shares[rank].keys);
        mirror_destroy(&dist_case->shares[rank].values);
        mirror_destroy(&dist_case->shares[rank].second_keys);
        mirror_destroy(&dist_case->shares[rank].workspace);
    }
    free(dist_case->shares);
    free(dist_case->order_by_both);
    free(dist_case->firsts);
    free(dist_case->results);
}

tamis_status dist_case_sort_rank(struct member *member, void *user) {
    struct share *share = &((struct dist_case *)user)->shares[member->rank];
    return tamis_dist_sort(member->context, &share->exec, &member->transport, &share->part, &share->options);
}

void dist_case_sort(struct dist_case *dist_case) {
    struct ranks *world = dist_case->world;
    if (!dist_case->request.by_group) {
        ranks_run(world, dist_case_sort_rank, dist_case);
        return;
    }
    tamis_part *parts = zeroed((size_t)world->ranks, sizeof *parts);
    for (int rank = 0; rank < world->ranks; rank++)
        parts[rank] = dist_case->shares[rank].part;
    const tamis_status status = tamis_group_sort(world->group, parts, &dist_case->shares[0].options);
    for (int rank = 0; rank < world->ranks; rank++) {
        dist_case->shares[rank].part = parts[rank];
        world->members[rank].status = status;
        world->members[rank].traffic = (struct traffic){0};
        world->members[rank].context->error = world->context->error;
    }
    free(parts);
}

static bool agrees(const struct dist_case *dist_case, int rank, const char *what, int64_t got,
                   int64_t wanted) {
    if (got != wanted)
        record_failure("%s: rank %d, %s: got %" PRId64 ", wanted %" PRId64, dist_case->text, rank, what, got,
                       wanted);
    return got == wanted;
}

// Whether the rank holds the input's elements from firsts[rank] on, taken in that order, or as they were.
static bool holds(const struct dist_case *dist_case, int rank, const int64_t *firsts, const int32_t *order) {
    const struct dist_case_request *request = &dist_case->request;
    const struct share *share = &dist_case->shares[rank];
    const int key_bytes = type_bytes(request->sample->recipe.type), value_bytes = request->value_bytes;
    mirror_download(&share->keys);
    mirror_download(&share->values);
    mirror_download(&share->second_keys);
    mirror_download(&share->workspace);
    for (int64_t i = 0; i < length_of(firsts, rank); i++) {
        const int64_t source = order ? order[firsts[rank] + i] : firsts[rank] + i;
        const uint64_t key = bits_at(mirror_row(&share->keys, 0), key_bytes, i);
        const uint64_t wanted_key = bits_at(request->sample->keys, key_bytes, source);
        uint64_t value = 0, wanted_value = 0;
        if (value_bytes) {
            const uint64_t index = order ? (uint64_t)source : UINT64_MAX >> (64 - 8 * value_bytes);
            value = bits_at(mirror_row(&share->values, 0), value_bytes, i);
            wanted_value = request->indices ? index : value_at(source, value_bytes);
        }
        if (key != wanted_key || value != wanted_value) {
            record_failure("%s: rank %d, element %" PRId64 " of %" PRId64 ": got key 0x%" PRIx64
                           " with 0x%" PRIx64 ", wanted 0x%" PRIx64 " with 0x%" PRIx64,
                           dist_case->text, rank, i, length_of(firsts, rank), key, value, wanted_key,
                           wanted_value);
            return false;
        }
        if (request->second &&
            !agrees(dist_case, rank, "a second key",
                    (int64_t)bits_at(mirror_row(&share->second_keys, 0), second_bytes(request), i),
                    (int64_t)bits_at(request->second->keys, second_bytes(request), source)))
            return false;
    }
    return true;
}

// The rank's keys that belong on another: no sort can send fewer.
static int64_t keys_leaving(const struct dist_case *dist_case, int rank) {
    int64_t leaving = length_of(dist_case->firsts, rank);
    for (int64_t place = dist_case->results[rank]; place < dist_case->results[rank + 1]; place++) {
        const int64_t source = order_of(dist_case)[place];
        leaving -= source >= dist_case->firsts[rank] && source < dist_case->firsts[rank + 1];
    }
    return leaving;
}

static bool reports_truly(const struct dist_case *dist_case, int rank) {
    const tamis_dist_report *report = &dist_case->shares[rank].report;
    const struct traffic *traffic = &dist_case->world->members[rank].traffic;
    const int64_t leaving = keys_leaving(dist_case, rank), peers = dist_case->world->ranks - 1;
    const int64_t data_bytes = leaving * (type_bytes(dist_case->request.sample->recipe.type) +
                                          dist_case->request.value_bytes + second_bytes(&dist_case->request));
    const int64_t count_bytes = peers < MOST_SUMMING_RANKS ? 0 : peers * (int64_t)sizeof(int64_t);
    if (!agrees(dist_case, rank, "keys sent", report->keys_sent, leaving) ||
        !agrees(dist_case, rank, "data bytes", report->data_bytes, data_bytes) ||
        !agrees(dist_case, rank, "rounds", report->rounds,
                smaller(dist_case->shares[0].report.rounds,
                        dist_case->request.second ? MOST_ROUNDS_WITH_SECOND_KEYS : MOST_ROUNDS)))
        return false;
    return dist_case->request.by_group ||
           (agrees(dist_case, rank, "bytes exchanged", traffic->sent_bytes, data_bytes + count_bytes) &&
            agrees(dist_case, rank, "other bytes", report->other_bytes,
                   peers ? traffic->summed_bytes + count_bytes : 0) &&
            agrees(dist_case, rank, "collectives", report->collectives, traffic->collectives) &&
            agrees(dist_case, rank, "aborts", traffic->aborts, 0));
}

void dist_case_check_sorted(const struct dist_case *dist_case) {
    bool right = ranks_succeeded(dist_case->world, dist_case->text);
    for (int rank = 0; right && rank < dist_case->world->ranks; rank++)
        right = agrees(dist_case, rank, "count", dist_case->shares[rank].part.count,
                       length_of(dist_case->results, rank)) &&
                holds(dist_case, rank, dist_case->results, order_of(dist_case)) &&
                reports_truly(dist_case, rank);
}

void dist_case_check_intact(const struct dist_case *dist_case) {
    bool right = true;
    for (int rank = 0; right && rank < dist_case->world->ranks; rank++)
        right = agrees(dist_case, rank, "count", dist_case->shares[rank].part.count,
                       length_of(dist_case->firsts, rank)) &&
                holds(dist_case, rank, dist_case->firsts, NULL);
}

int check_dist_case(struct ranks *world, struct dist_case_request request) {
    static struct dist_case dist_case; // so that its text outlives a failure
    dist_case = dist_case_create(world, request);
    note_call(dist_case.text);
    dist_case_sort(&dist_case);
    dist_case_check_sorted(&dist_case);
    const int rounds = dist_case.shares[0].report.rounds;
    dist_case_destroy(&dist_case);
    note_call(NULL);
    return rounds;
}
