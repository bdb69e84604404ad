// Distributed sorts of a sample's one row, amid guard bytes and with hostile workspaces, and their checks.
#pragma once

#include "support/ranks.h"
#include "support/samples.h"

// The sample gives the direction.
struct dist_case_request {
    const struct sample *sample;
    enum sharing sharing;
    const int64_t *firsts; // [ranks + 1], in place of a sharing; or NULL
    int value_bytes;
    bool indices, balanced;
    int64_t spare; // room in each part beyond what it needs
    enum layout layout;
    bool by_group;               // through tamis_group_sort, with the group's own streams and workspaces
    const struct sample *second; // of the same length, for second keys; or NULL
};

// One rank's call, which a test may spoil.
struct share {
    struct mirror keys, values, second_keys, workspace;
    tamis_part part;
    tamis_dist_options options;
    tamis_exec exec;
    tamis_dist_report report;
};

struct dist_case {
    struct ranks *world;
    struct dist_case_request request;
    int64_t *firsts, *results; // [ranks + 1]: where each rank's keys start, before and after
    struct share *shares;
    char text[240];
    int32_t *order_by_both; // if there are second keys
};

// All but the sample is random.
struct dist_case_request random_dist_case(const struct sample *sample, uint64_t *state);

// Each workspace is of exactly the size that the query gives.
struct dist_case dist_case_create(struct ranks *world, struct dist_case_request request);
void dist_case_destroy(struct dist_case *dist_case);

// A rank_call, whose user is a dist_case.
tamis_status dist_case_sort_rank(struct member *member, void *user);

// Leaves a status in each member.
void dist_case_sort(struct dist_case *dist_case);

// Each records a failure if it is not so. The first covers the keys, values, counts, reports and traffic.
void dist_case_check_sorted(const struct dist_case *dist_case);
void dist_case_check_intact(const struct dist_case *dist_case);

// Makes a call and checks it. Returns its rounds.
int check_dist_case(struct ranks *world, struct dist_case_request request);
