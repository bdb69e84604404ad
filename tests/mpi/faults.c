// Preloaded into one rank, to strike it at an exact point. TAMIS_TEST_AT_SEND and TAMIS_TEST_AT_SYNC hold a
// signal's number: for the middle of the sort, and for when its share is written. With 0, the call fails.
#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <mpi.h>

static bool strike(const char *variable) {
    const char *number = getenv(variable);
    if (!number)
        return false;
    const int signal_number = (int)strtol(number, NULL, 10);
    unsetenv(variable);
    (void)raise(signal_number);
    return signal_number == 0;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): each MPI and libc has its own
int MPI_Isend(const void *data, int count, MPI_Datatype type, int to, int tag, MPI_Comm communicator,
              MPI_Request *request) {
    return strike("TAMIS_TEST_AT_SEND") ? MPI_ERR_OTHER
                                        : PMPI_Isend(data, count, type, to, tag, communicator, request);
}

int fsync(int descriptor) {
    if (!strike("TAMIS_TEST_AT_SYNC"))
        return (int)syscall(SYS_fsync, descriptor);
    errno = ENOSPC;
    return -1;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
