// Puts off Ctrl-C and its kin while there is something to tidy up.
#pragma once

#include <stdbool.h>

// From here on a signal only makes interrupted() true. The same signal again ends the process at once.
void interrupt_defer(void);

bool interrupted(void);

// For a command that Ctrl-C stops only a part of.
void interrupt_forget_ctrl_c(void);

// Ends the process by the signal that came, if one did, so that a calling script stops too.
void interrupt_resume(void);
