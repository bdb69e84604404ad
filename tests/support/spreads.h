// Distributed sorts of a sample's one row, amid guard bytes and with hostile workspaces, and their checks.
#pragma once

#include "support/samples.h"
#include "support/teams.h"

// The sample gives the direction.
struct spread_request {
    const struct sample *sample;
    enum sharing sharing;
    const int64_t *firsts; // [ranks + 1], in place of a sharing; or NULL
    int value_bytes;
    bool indices, balanced;
    int64_t spare; // room in each part beyond what it needs
    enum layout layout;
    bool by_group; // through tamis_group_sort, with the group's own streams and workspaces
};

// One rank's call, which a test may spoil.
struct share {
    struct mirror keys, values, workspace;
    tamis_part part;
    tamis_dist_options options;
    tamis_exec exec;
    tamis_dist_report report;
};

struct spread {
    struct team *team;
    struct spread_request request;
    int64_t *firsts, *results; // [ranks + 1]: where each rank's keys start, before and after
    struct share *shares;
    char text[200];
};

// All but the sample is random.
struct spread_request random_spread(const struct sample *sample, uint64_t *state);

// Each workspace is of exactly the size that the query gives.
struct spread spread_create(struct team *team, struct spread_request request);
void spread_destroy(struct spread *spread);

// A rank_call, whose user is a spread.
tamis_status spread_sort_rank(struct member *member, void *user);

// Leaves a status in each member.
void spread_sort(struct spread *spread);

// Each records a failure if it is not so. The first covers the keys, values, counts, reports and traffic.
void spread_check_sorted(const struct spread *spread);
void spread_check_intact(const struct spread *spread);

// Makes a call and checks it. Returns its rounds.
int check_spread(struct team *team, struct spread_request request);
