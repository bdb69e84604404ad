// There is no index. Scanning a request's tokens takes a small part of the time that attention spends on
// their keys, and needs no memory.
#include "engine/lookup.h"

enum {
    LONGEST_MATCH = 16, // a longer one predicts no better
    // The next guess simply reads on from a match of this length, since a new search seldom finds another.
    FOLLOWED_MATCH = 4,
};

// A guess that is less likely than this would not pay for its row on any device.
static const float least_chance = 0.03F;

// How the places with the longest match vote on the next token.
enum votes { ONE_PLACE, MOST_AGREE, DIVIDED };

static const float choice_prior = 0.15F;
static const float match_priors[LOOKUP_LENGTH_KINDS][LOOKUP_VOTE_KINDS] = {
    {0.1F, 0.3F, 0.1F},  {0.25F, 0.45F, 0.2F}, {0.4F, 0.6F, 0.3F}, {0.55F, 0.7F, 0.4F},
    {0.7F, 0.8F, 0.45F}, {0.8F, 0.85F, 0.5F},  {0.9F, 0.9F, 0.5F}};

static int length_kind(int32_t length) {
    return length <= 3 ? length - 1 : length <= 5 ? 3 : length <= 9 ? 4 : length < LONGEST_MATCH ? 5 : 6;
}

struct match {
    int32_t length; // 0 if the last token is new
    int32_t next;   // the position after it
    enum votes votes;
};

// Of the tokens that follow equally long matches, it finds the majority as Boyer and Moore do.
static struct match find_match(const int32_t *tokens, int32_t count) {
    const int32_t *last = tokens + count - 1;
    struct match best = {0};
    int32_t places = 0, lead = 0;
    for (int32_t at = count - 2; at >= 0 && best.length < LONGEST_MATCH; at--) {
        if (tokens[at] != *last)
            continue;
        int32_t length = 1;
        while (length < LONGEST_MATCH && length <= at && tokens[at - length] == last[-length])
            length++;
        if (length < best.length)
            continue;
        if (length > best.length)
            places = lead = 0;
        if (lead == 0)
            best = (struct match){length, .next = at + 1};
        lead += tokens[at + 1] == tokens[best.next] ? 1 : -1;
        places++;
    }
    best.votes = places == 1 ? ONE_PLACE : 2 * lead > places ? MOST_AGREE : DIVIDED;
    return best;
}

// Returns whether there was one.
static bool add_guess(struct lookup *lookup, const int32_t *tokens, int32_t count, struct match *match,
                      struct guesses *guesses) {
    if (match->length >= FOLLOWED_MATCH)
        *match = (struct match){match->length + 1, match->next + 1,
                                match->votes == DIVIDED ? ONE_PLACE : match->votes};
    else
        *match = find_match(tokens, count);
    const struct first_choice choice = lookup->choices[tokens[count - 1] % LOOKUP_CHOICES];
    const bool has_choice = choice.after == tokens[count - 1] + 1;
    const int kind = length_kind((int32_t)larger(match->length, 1));
    struct tally *tally = &lookup->matches[kind][match->votes];
    const float prior = match_priors[kind][match->votes];
    const bool match_is_weaker =
        match->length == 0 ||
        (match->length == 1 && tally_chance(*tally, prior) < tally_chance(lookup->choice, choice_prior));
    if (has_choice && match_is_weaker)
        guesses_add(guesses, choice.token, &lookup->choice, choice_prior);
    else if (match->length > 0)
        guesses_add(guesses, tokens[match->next], tally, prior);
    return has_choice || match->length > 0;
}

void lookup_guess(struct lookup *lookup, const struct request *request, int32_t most,
                  struct guesses *guesses) {
    struct match match = {0};
    for (int32_t count = request->length; guesses->count < most && guesses_chance(guesses) >= least_chance &&
                                          add_guess(lookup, request->tokens, count, &match, guesses);
         count++)
        request->tokens[count] = guesses->tokens[guesses->count - 1];
}
