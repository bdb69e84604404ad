#include "drafts.h"

#include <strings.h>

#include "device.h"
#include "numbers.h"
#include "progress.h"

static tamis_speculation read_source(const char *command, const char *text) {
    static const char *const names[] = {[TAMIS_SPECULATE_AUTO] = "auto",
                                        [TAMIS_SPECULATE_OFF] = "off",
                                        [TAMIS_SPECULATE_NGRAM] = "ngram",
                                        [TAMIS_SPECULATE_MODEL] = "model",
                                        [TAMIS_SPECULATE_MTP] = "mtp"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (strcasecmp(text ? text : "auto", names[i]) == 0)
            return (tamis_speculation)i;
    usage_error(command, "--speculate takes auto, off, ngram, model or mtp, not \"%s\"", text);
}

static bool names_model(const struct model_choice *model) {
    return model->path || model->repository;
}

// llama.cpp's commands often ask for more drafts than a pass takes, and turn them off with 0.
struct drafts_settings drafts_read(const char *command, const struct drafts_choice *choice) {
    struct drafts_settings settings = {read_source(command, choice->speculate), .model = choice->model};
    struct model_choice *model = &settings.model;
    int64_t most = TAMIS_MAX_DRAFTS;
    if (choice->most && !parse_integer(choice->most, '\0', 0, INT32_MAX, &most))
        usage_error(command, "--draft-max takes a number of tokens, not \"%s\"", choice->most);
    if (model->path && model->repository)
        usage_error(command, "give -md or -hfd, not both");
    if (model->repository && !hub_parse_name(model->repository, &model->request.name))
        usage_error(command, "-hfd takes owner/repo[@REVISION][:TYPE], not \"%s\"", model->repository);
    if (settings.speculate == TAMIS_SPECULATE_MODEL && !names_model(model))
        usage_error(command, "--speculate model needs a draft model; name one with -md or -hfd");
    settings.most = (int32_t)smaller(most, TAMIS_MAX_DRAFTS);
    settings.speculate = most == 0 ? TAMIS_SPECULATE_OFF : settings.speculate;
    if (names_model(model) && settings.speculate != TAMIS_SPECULATE_AUTO &&
        settings.speculate != TAMIS_SPECULATE_MODEL) {
        note("the draft model is not used, because of %s", most == 0 ? "--draft-max 0" : "--speculate");
        *model = (struct model_choice){0};
    }
    return settings;
}

bool drafts_load_model(tamis_context *context, const struct drafts_settings *settings, tamis_model **model) {
    struct path file;
    if (!names_model(&settings->model))
        return true;
    if (!model_locate(context, &settings->model, &file))
        return false;
    struct progress progress = progress_begin("loading", "the draft model");
    tamis_model_options options = TAMIS_MODEL_OPTIONS;
    options.progress = progress_update;
    options.progress_user = &progress;
    const tamis_status status = tamis_model_load(context, file.text, &options, model);
    progress_end(&progress);
    return succeeded(context, status);
}
