#include "model.h"

#include <inttypes.h>
#include <sys/stat.h>

#include "device.h"
#include "folder.h"

const char *model_check(const char *command, struct model_choice *choice, bool required) {
    if (choice->operand && (choice->path || choice->repository))
        usage_error(command, "\"%s\" would be a second model (text with spaces needs quotes)",
                    choice->operand);
    if (choice->path && choice->repository)
        usage_error(command, "give -m or -hf, not both");
    if (choice->repository) {
        choice->request = hub_parse(command, choice->repository);
        return choice->repository;
    }
    if (choice->operand)
        choice->path = choice->operand;
    if (!choice->path && required)
        usage_error(command, "name a model, with -m FILE, -m FOLDER or -hf owner/repo");
    return choice->path;
}

bool model_locate(tamis_context *context, const struct model_choice *choice, struct path *file) {
    if (choice->repository)
        return hub_model(context, &choice->request, file);
    struct stat status;
    if (stat(choice->path, &status) == 0 && S_ISDIR(status.st_mode))
        return folder_model(context, choice->path, file);
    return path_format(file, "%s", choice->path);
}

bool model_inspect(const char *file, tamis_model_info *info) {
    const tamis_context_options options = TAMIS_CONTEXT_OPTIONS;
    tamis_context *cpu = NULL;
    tamis_model *model = NULL;
    *info = (tamis_model_info)TAMIS_MODEL_INFO;
    const bool described = device_open_cpu(&options, &cpu) &&
                           succeeded(cpu, tamis_model_load(cpu, file, NULL, &model)) &&
                           succeeded(cpu, tamis_model_describe(cpu, model, info));
    info->architecture = info->name = NULL;
    tamis_model_destroy(model);
    tamis_context_destroy(cpu);
    return described;
}

void model_check_context(const tamis_model_info *info, int64_t capacity) {
    if (capacity > info->context_length)
        note("warning: the model was trained for a context of %" PRId64
             " tokens, and predicts badly past that",
             info->context_length);
}
