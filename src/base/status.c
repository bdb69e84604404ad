#include "tamis/status.h"

const char *tamis_status_name(tamis_status status) {
    static const char *const names[] = {
        [TAMIS_OK] = "ok",
        [TAMIS_INVALID_ARGUMENT] = "invalid argument",
        [TAMIS_UNSUPPORTED] = "unsupported",
        [TAMIS_OUT_OF_MEMORY] = "out of memory",
        [TAMIS_TOO_SMALL] = "too little room",
        [TAMIS_NO_DEVICE] = "no such device",
        [TAMIS_DEVICE_ERROR] = "device error",
        [TAMIS_IO_ERROR] = "input or output error",
        [TAMIS_BAD_FILE] = "bad file",
        [TAMIS_CANCELLED] = "cancelled",
        [TAMIS_TRANSPORT_ERROR] = "transport error",
    };
    return (unsigned)status < sizeof names / sizeof *names ? names[status] : "unknown status";
}

#define SPELL(major, minor, patch) #major "." #minor "." #patch
#define SPELL_VALUES(major, minor, patch) SPELL(major, minor, patch)

const char *tamis_version(void) {
    return SPELL_VALUES(TAMIS_VERSION_MAJOR, TAMIS_VERSION_MINOR, TAMIS_VERSION_PATCH);
}
