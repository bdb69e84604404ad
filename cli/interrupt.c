#include "interrupt.h"

#include <signal.h>
#include <stdatomic.h>

#include "report.h"

static const int signals[] = {SIGINT, SIGTERM, SIGHUP};
static struct sigaction earlier[COUNT_OF(signals)];
static bool deferring;
static atomic_int received; // any thread may run the handler

static void remember(int number) {
    received = number;
}

void interrupt_defer(void) {
    if (deferring)
        return;
    deferring = true;
    const struct sigaction action = {.sa_handler = remember, .sa_flags = SA_RESETHAND};
    for (size_t i = 0; i < COUNT_OF(signals); i++) {
        sigaction(signals[i], NULL, &earlier[i]);
        if (earlier[i].sa_handler != SIG_IGN) // as under nohup
            sigaction(signals[i], &action, NULL);
    }
}

bool interrupted(void) {
    return received != 0;
}

void interrupt_forget_ctrl_c(void) {
    atomic_compare_exchange_strong(&received, &(int){SIGINT}, 0);
}

void interrupt_resume(void) {
    if (!deferring)
        return;
    deferring = false;
    for (size_t i = 0; i < COUNT_OF(signals); i++)
        sigaction(signals[i], &earlier[i], NULL);
    if (received)
        (void)raise(received);
}
