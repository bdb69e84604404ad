#include "support/spreads.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_ROUNDS = 128 }; // as tamis/dist.h states it

struct spread_request random_spread(const struct sample *sample, uint64_t *state) {
    struct spread_request request = {.sample = sample};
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

static void describe(struct spread *spread) {
    static const char *const sharings[] = {"even", "uneven", "with gaps", "all on one"};
    const struct spread_request *request = &spread->request;
    const struct recipe *recipe = &request->sample->recipe;
    (void)snprintf(spread->text, sizeof spread->text,
                   "%d ranks, %" PRId64 " %s %s keys, %s, %s, %d bytes of %s%s, %" PRId64 " spare%s%s",
                   spread->team->ranks, recipe->columns, data_kind_name(recipe->kind),
                   tamis_type_name(recipe->type), recipe->descending ? "descending" : "ascending",
                   request->firsts ? "given" : sharings[request->sharing], request->value_bytes,
                   request->indices ? "index" : "value", request->balanced ? ", balanced" : "",
                   request->spare, request->layout == LAYOUT_PADDED ? ", padded" : "",
                   request->by_group ? ", by the group" : "");
}

// Indices start as poison.
static void upload_input(const struct spread *spread, int rank) {
    const struct spread_request *request = &spread->request;
    const struct share *share = &spread->shares[rank];
    const int bytes = type_bytes(request->sample->recipe.type);
    for (int64_t i = 0, index = spread->firsts[rank]; i < length_of(spread->firsts, rank); i++, index++) {
        set_bits_at(mirror_row(&share->keys, 0), bytes, i, bits_at(request->sample->keys, bytes, index));
        if (request->value_bytes && !request->indices)
            set_bits_at(mirror_row(&share->values, 0), request->value_bytes, i,
                        value_at(index, request->value_bytes));
    }
    mirror_upload(&share->keys);
    mirror_upload(&share->values);
}

static void create_share(const struct spread *spread, int rank) {
    const struct spread_request *request = &spread->request;
    const struct recipe *recipe = &request->sample->recipe;
    tamis_context *context = spread->team->context, *own = spread->team->members[rank].context;
    const int64_t count = length_of(spread->firsts, rank);
    const int64_t room = larger(count, length_of(spread->results, rank)) + request->spare;
    struct share *share = &spread->shares[rank];
    *share = (struct share){.part = TAMIS_PART(NULL, recipe->type, count),
                            .options = TAMIS_DIST_OPTIONS,
                            .report = TAMIS_DIST_REPORT};
    share->part.capacity = room > count ? room : 0;
    share->part.value_bytes = request->value_bytes;
    share->options.flags = (recipe->descending ? TAMIS_DIST_DESCENDING : 0) |
                           (request->balanced ? TAMIS_DIST_BALANCED : 0) |
                           (request->indices ? TAMIS_DIST_INDICES : 0);
    size_t bytes = 0; // the query sees no data
    assert_ok(own,
              tamis_dist_sort_workspace(own, spread->team->ranks, &share->part, &share->options, &bytes));
    share->workspace = garbage_create(context, request->by_group ? 0 : bytes, request->layout);
    share->exec = (tamis_exec)TAMIS_EXEC(NULL, share->workspace.array.data, bytes);
    share->keys = mirror_create(context, recipe->type, 1, room, request->layout);
    share->values = request->value_bytes
                        ? mirror_create(context, request->value_bytes == 4 ? TAMIS_U32 : TAMIS_U64, 1, room,
                                        request->layout)
                        : mirror_create(context, TAMIS_U8, 0, 0, LAYOUT_EXACT);
    share->part.keys = share->keys.array.data;
    share->part.values = share->values.array.data;
    share->part.report = &share->report;
    upload_input(spread, rank);
}

struct spread spread_create(struct team *team, struct spread_request request) {
    const int ranks = team->ranks;
    const int64_t total = request.sample->recipe.columns;
    struct spread spread = {team,
                            request,
                            share_out(total, ranks, request.sharing, &(uint64_t){(uint64_t)(total + ranks)}),
                            zeroed((size_t)ranks + 1, sizeof *spread.results),
                            zeroed((size_t)ranks, sizeof *spread.shares),
                            ""};
    if (request.firsts)
        memcpy(spread.firsts, request.firsts, ((size_t)ranks + 1) * sizeof *spread.firsts);
    describe(&spread);
    for (int rank = 0; rank < ranks; rank++) {
        const int64_t balanced = total / ranks + (rank < total % ranks);
        spread.results[rank + 1] =
            spread.results[rank] + (request.balanced ? balanced : length_of(spread.firsts, rank));
        create_share(&spread, rank);
    }
    return spread;
}

void spread_destroy(struct spread *spread) {
    for (int rank = 0; rank < spread->team->ranks; rank++) {
        mirror_destroy(&spread->shares[rank].keys);
        mirror_destroy(&spread->shares[rank].values);
        mirror_destroy(&spread->shares[rank].workspace);
    }
    free(spread->shares);
    free(spread->firsts);
    free(spread->results);
}

tamis_status spread_sort_rank(struct member *member, void *user) {
    struct share *share = &((struct spread *)user)->shares[member->rank];
    return tamis_dist_sort(member->context, &share->exec, &member->transport, &share->part, &share->options);
}

void spread_sort(struct spread *spread) {
    struct team *team = spread->team;
    if (!spread->request.by_group) {
        team_run(team, spread_sort_rank, spread);
        return;
    }
    tamis_part *parts = zeroed((size_t)team->ranks, sizeof *parts);
    for (int rank = 0; rank < team->ranks; rank++)
        parts[rank] = spread->shares[rank].part;
    const tamis_status status = tamis_group_sort(team->group, parts, &spread->shares[0].options);
    for (int rank = 0; rank < team->ranks; rank++) {
        spread->shares[rank].part = parts[rank];
        team->members[rank].status = status;
        team->members[rank].traffic = (struct traffic){0};
        team->members[rank].context->error = team->context->error;
    }
    free(parts);
}

static bool agrees(const struct spread *spread, int rank, const char *what, int64_t got, int64_t wanted) {
    if (got != wanted)
        record_failure("%s: rank %d, %s: got %" PRId64 ", wanted %" PRId64, spread->text, rank, what, got,
                       wanted);
    return got == wanted;
}

// Whether the rank holds the input's elements from firsts[rank] on, taken in that order, or as they were.
static bool holds(const struct spread *spread, int rank, const int64_t *firsts, const int32_t *order) {
    const struct spread_request *request = &spread->request;
    const struct share *share = &spread->shares[rank];
    const int key_bytes = type_bytes(request->sample->recipe.type), value_bytes = request->value_bytes;
    mirror_download(&share->keys);
    mirror_download(&share->values);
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
                           spread->text, rank, i, length_of(firsts, rank), key, value, wanted_key,
                           wanted_value);
            return false;
        }
    }
    return true;
}

// The rank's keys that belong on another: no sort can send fewer.
static int64_t keys_leaving(const struct spread *spread, int rank) {
    int64_t leaving = length_of(spread->firsts, rank);
    for (int64_t place = spread->results[rank]; place < spread->results[rank + 1]; place++) {
        const int64_t source = spread->request.sample->order[place];
        leaving -= source >= spread->firsts[rank] && source < spread->firsts[rank + 1];
    }
    return leaving;
}

static bool reports_truly(const struct spread *spread, int rank) {
    const tamis_dist_report *report = &spread->shares[rank].report;
    const struct traffic *traffic = &spread->team->members[rank].traffic;
    const int64_t leaving = keys_leaving(spread, rank), peers = spread->team->ranks - 1;
    const int64_t data_bytes =
        leaving * (type_bytes(spread->request.sample->recipe.type) + spread->request.value_bytes);
    const int64_t count_bytes = peers * (int64_t)sizeof(int64_t);
    if (!agrees(spread, rank, "keys sent", report->keys_sent, leaving) ||
        !agrees(spread, rank, "data bytes", report->data_bytes, data_bytes) ||
        !agrees(spread, rank, "rounds", report->rounds,
                smaller(spread->shares[0].report.rounds, MOST_ROUNDS)))
        return false;
    return spread->request.by_group ||
           (agrees(spread, rank, "bytes exchanged", traffic->sent_bytes, data_bytes + count_bytes) &&
            agrees(spread, rank, "other bytes", report->other_bytes,
                   peers ? traffic->summed_bytes + count_bytes : 0) &&
            agrees(spread, rank, "collectives", report->collectives, traffic->collectives) &&
            agrees(spread, rank, "aborts", traffic->aborts, 0));
}

void spread_check_sorted(const struct spread *spread) {
    bool right = team_succeeded(spread->team, spread->text);
    for (int rank = 0; right && rank < spread->team->ranks; rank++)
        right = agrees(spread, rank, "count", spread->shares[rank].part.count,
                       length_of(spread->results, rank)) &&
                holds(spread, rank, spread->results, spread->request.sample->order) &&
                reports_truly(spread, rank);
}

void spread_check_intact(const struct spread *spread) {
    bool right = true;
    for (int rank = 0; right && rank < spread->team->ranks; rank++)
        right =
            agrees(spread, rank, "count", spread->shares[rank].part.count, length_of(spread->firsts, rank)) &&
            holds(spread, rank, spread->firsts, NULL);
}

int check_spread(struct team *team, struct spread_request request) {
    static struct spread spread; // so that its text outlives a failure
    spread = spread_create(team, request);
    note_call(spread.text);
    spread_sort(&spread);
    spread_check_sorted(&spread);
    const int rounds = spread.shares[0].report.rounds;
    spread_destroy(&spread);
    note_call(NULL);
    return rounds;
}
