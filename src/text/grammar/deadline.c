#include "text/grammar/deadline.h"

#include <string.h>

#include "text/tokenizer/vocabulary.h"

// It waits for the end of a character.
static struct deadline_state close_if_due(const struct deadline *deadline, struct deadline_state state) {
    if (state.stretch == STRETCH_OPEN && state.tokens >= deadline->tokens && state.missing_bytes == 0) {
        state.stretch = STRETCH_CLOSING;
        state.matched = 0;
    }
    return state;
}

struct deadline_state deadline_start(const struct deadline *deadline) {
    return close_if_due(deadline,
                        (struct deadline_state){.stretch = !deadline->closing_count ? STRETCH_OVER
                                                           : deadline->starts_open  ? STRETCH_OPEN
                                                                                    : STRETCH_AWAITED});
}

int32_t deadline_forced_token(const struct deadline *deadline, struct deadline_state state) {
    return state.stretch == STRETCH_CLOSING ? deadline->closing[state.matched] : -1;
}

static void end_stretch(const struct deadline *deadline, struct deadline_state *state) {
    state->stretch = deadline->opens_anywhere ? STRETCH_AWAITED : STRETCH_OVER;
    state->matched = 0;
}

// No marker overlaps itself but by its first byte.
static void take_byte(const struct deadline *deadline, struct deadline_state *state, uint8_t byte) {
    const bool is_open = state->stretch == STRETCH_OPEN;
    const uint8_t *marker = (const uint8_t *)(is_open ? deadline->close : deadline->open);
    const bool continues = byte >> 6 == 2 && state->missing_bytes > 0;
    state->missing_bytes =
        continues ? state->missing_bytes - 1 : (byte >= 0xc0) + (byte >= 0xe0) + (byte >= 0xf0);
    if (byte == marker[state->matched])
        state->matched++;
    else if (is_open || deadline->opens_anywhere)
        state->matched = byte == marker[0];
    else if (state->matched > 0 || !(byte == ' ' || (byte >= '\t' && byte <= '\r')))
        end_stretch(deadline, state);
    if (marker[state->matched])
        return;
    end_stretch(deadline, state);
    if (!is_open)
        state->stretch = STRETCH_OPEN;
}

struct deadline_state deadline_after(const struct deadline *deadline, const tamis_vocabulary *vocabulary,
                                     struct deadline_state state, int32_t token) {
    state.tokens++;
    if (state.stretch == STRETCH_CLOSING) {
        if (++state.matched == deadline->closing_count)
            end_stretch(deadline, &state);
        return state;
    }
    const struct gguf_string text =
        vocabulary->texts[token].length > 0 ? vocabulary->texts[token] : vocabulary->spellings[token];
    for (size_t at = 0; at < text.length && state.stretch != STRETCH_OVER; at++)
        take_byte(deadline, &state, (uint8_t)text.data[at]);
    return close_if_due(deadline, state);
}
