#include "model.h"

#include <sys/stat.h>

#include "folder.h"
#include "progress.h"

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

bool model_open(tamis_context *context, model_maker *make, const char *name, tamis_model **model,
                tamis_model_info *info) {
    struct progress progress = progress_begin("loading", "weights");
    tamis_model_options options = TAMIS_MODEL_OPTIONS;
    options.progress = progress_update;
    options.progress_user = &progress;
    const tamis_status status = make(context, name, &options, model);
    progress_end(&progress);
    *info = (tamis_model_info)TAMIS_MODEL_INFO;
    return succeeded(context, status) && succeeded(context, tamis_model_describe(context, *model, info));
}
