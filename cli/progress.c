#include "progress.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "interrupt.h"
#include "numbers.h"
#include "report.h"

#define ERASE_LINE "\r\033[K"

// A bar narrows to keep its line within 80 columns: one that wraps cannot be erased.
enum { BAR_WIDTH = 18, SUBJECT_WIDTH = 24, LINE_WIDTH = 79 };

static double interval(const struct progress *progress) {
    return progress->terminal ? 0.1 : 5;
}

struct progress progress_begin(const char *verb, const char *subject) {
    struct progress progress = {.verb = verb, .subject = subject, .terminal = isatty(STDERR_FILENO)};
    progress.next_time = now() + interval(&progress);
    return progress;
}

bool progress_due(const struct progress *progress) {
    return now() >= progress->next_time;
}

void progress_show(struct progress *progress, double share, const char *details) {
    progress->next_time = now() + interval(progress);
    if (!progress->terminal) {
        note("%s %s: %s", progress->verb, progress->subject, details);
        return;
    }
    const struct short_text title =
        format_text("%s %.*s", progress->verb, SUBJECT_WIDTH, escape(progress->subject).text);
    const int64_t taken = (int64_t)(strlen(title.text) + strlen(" [] ") + strlen(details));
    const int width = (int)smaller(BAR_WIDTH, LINE_WIDTH - taken);
    char bar[BAR_WIDTH + 1] = "";
    for (int i = 0; i < width; i++)
        bar[i] = i + 1 <= width * share ? '#' : '.';
    (void)fprintf(stderr, ERASE_LINE "%s [%s] %s", title.text, bar, details);
    progress->bar_shown = true;
}

int progress_update(void *user, int64_t done, int64_t total) {
    struct progress *progress = user;
    if (progress_due(progress))
        progress_show(progress, total > 0 ? (double)done / (double)total : 0,
                      format_text("%s of %s", format_bytes((double)done).text,
                                  total > 0 ? format_bytes((double)total).text : "?")
                          .text);
    return interrupted();
}

void progress_end(struct progress *progress) {
    if (progress->bar_shown)
        (void)fputs(ERASE_LINE, stderr);
    progress->bar_shown = false;
}
