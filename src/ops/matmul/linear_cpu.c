#include "ops/matmul/linear_cpu.h"

#include "ops/matmul/schedules_cpu.h"

size_t linear_cpu_scratch_bytes(const struct linear *step) {
    // Panels need no less than streams do for fewer tokens.
    return step->tokens < MIN_PANEL_TOKENS ? streams_scratch_bytes(step) : panels_scratch_bytes(step);
}

void linear_cpu(const struct cpu_settings *cpu, const struct linear *step, void *scratch) {
    if (step->tokens < MIN_PANEL_TOKENS)
        run_streams(cpu, step, scratch);
    else
        run_panels(cpu, step, scratch);
}
