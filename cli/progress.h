// The progress of a long job, on stderr: a bar on a terminal, and otherwise a plain line now and then.
// A quick job shows nothing.
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct progress {
    const char *verb; // such as "downloading"
    const char *subject;
    bool terminal;
    bool bar_shown;
    double next_time;
};

struct progress progress_begin(const char *verb, const char *subject);

// Whether it is time to show the progress again.
bool progress_due(const struct progress *progress);

// Shows the verb, the subject, a bar filled to a share from 0 to 1, and the details.
void progress_show(struct progress *progress, double share, const char *details);

// A tamis_progress_callback on a struct progress. It counts bytes; a total of 0 is unknown. It asks to stop
// once the command is interrupted.
int progress_update(void *user, int64_t done, int64_t total);

// Erases the bar.
void progress_end(struct progress *progress);
