#include "progress.h"

#include <stdio.h>
#include <unistd.h>

#include "interrupt.h"
#include "report.h"

#define ERASE_LINE "\r\033[K"

// With the subject cut to its width, a bar stays within 80 columns: one that wraps cannot be erased.
enum { BAR_WIDTH = 18, SUBJECT_WIDTH = 24 };

static double interval(const struct progress *progress) {
    return progress->terminal ? 0.1 : 5;
}

struct progress progress_begin(const char *verb, const char *subject) {
    struct progress progress = {.verb = verb, .subject = subject, .terminal = isatty(STDERR_FILENO)};
    progress.next_time = now() + interval(&progress);
    return progress;
}

static void show(struct progress *progress, double done, double total) {
    const struct short_text amount = format_bytes(done);
    const struct short_text whole = total > 0 ? format_bytes(total) : escape("?");
    if (!progress->terminal) {
        note("%s %s: %s of %s", progress->verb, progress->subject, amount.text, whole.text);
        return;
    }
    char bar[BAR_WIDTH + 1] = "";
    for (int i = 0; i < BAR_WIDTH; i++)
        bar[i] = total > 0 && (i + 1) * total <= BAR_WIDTH * done ? '#' : '.';
    (void)fprintf(stderr, ERASE_LINE "%s %.*s [%s] %s of %s", progress->verb, SUBJECT_WIDTH,
                  escape(progress->subject).text, bar, amount.text, whole.text);
    progress->bar_shown = true;
}

int progress_update(void *user, int64_t done, int64_t total) {
    struct progress *progress = user;
    if (now() >= progress->next_time) {
        show(progress, (double)done, (double)total);
        progress->next_time = now() + interval(progress);
    }
    return interrupted();
}

void progress_end(struct progress *progress) {
    if (progress->bar_shown)
        (void)fputs(ERASE_LINE, stderr);
    progress->bar_shown = false;
}
