#include "hub.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include <cJSON.h>

#include "conversion.h"
#include "download.h"
#include "input.h"

#define SHARD_INDEX "model.safetensors.index.json"

enum { MAX_JSON_BYTES = 64 << 20 };

// The length of the name at the start of a text: characters that mean nothing special in a URL or a path.
static size_t name_length(const char *text) {
    size_t length = 0;
    if (text[0] != '.')
        while (isalnum((unsigned char)text[length]) || (text[length] && strchr("._-", text[length])))
            length++;
    return length;
}

struct hub_request hub_parse(const char *command, const char *text) {
    struct hub_request request = {.type = "Q8_0"};
    const size_t owner = name_length(text);
    const size_t name = owner && text[owner] == '/' ? name_length(text + owner + 1) : 0;
    const size_t length = owner + 1 + name;
    if (!name || length >= sizeof request.repository || (text[length] != '\0' && text[length] != ':'))
        usage_error(command,
                    "-hf takes owner/repo[:TYPE], such as HuggingFaceTB/SmolLM2-135M-Instruct, not \"%s\"",
                    text);
    memcpy(request.repository, text, length);
    if (text[length] == ':')
        request.type = conversion_type(command, text + length + 1);
    return request;
}

// Parses a file that was just downloaded. The caller deletes the result.
static cJSON *read_json(const struct download *download, const char *name) {
    struct path path;
    struct text text = {0};
    cJSON *json = NULL;
    if (path_format(&path, "%s/%s", download->folder.text, name) &&
        read_bytes(path.text, MAX_JSON_BYTES, &text)) {
        json = cJSON_ParseWithLength(text.bytes, text.length);
        if (!json)
            (void)FAIL("%s of %s is not JSON; a proxy or a sign-in page may have answered instead", name,
                       download->repository);
    }
    free(text.bytes);
    return json;
}

static bool fetch_required(const struct download *download, const char *name, const char *advice) {
    const enum outcome outcome = download_file(download, name);
    if (outcome == DOWNLOAD_ABSENT)
        return FAIL("%s has no %s (HTTP 404): %s", download->repository, name, advice);
    return outcome == DOWNLOAD_DONE;
}

// The converter checks the configuration before it looks for weights, so a trial without them can refuse a
// model before gigabytes are downloaded.
static bool check_supported(tamis_context *context, const struct download *download) {
    struct path trial;
    return path_format(&trial, "%s/trial.gguf", download->folder.text) &&
           (tamis_convert(context, download->folder.text, trial.text, "F16", NULL) != TAMIS_UNSUPPORTED ||
            succeeded(context, TAMIS_UNSUPPORTED));
}

static bool fetch_config(tamis_context *context, const struct download *download) {
    if (!fetch_required(download, "config.json",
                        "check the name; from a repository of GGUF files, download one and pass it with -m"))
        return false;
    cJSON *config = read_json(download, "config.json");
    const bool is_json = config != NULL;
    cJSON_Delete(config);
    return is_json && check_supported(context, download);
}

static bool fetch_tokenizer(const struct download *download) {
    static const char *const optional[] = {"tokenizer_config.json", "generation_config.json",
                                           "chat_template.jinja"};
    bool fetched = fetch_required(download, "tokenizer.json", "choose a repository that has one");
    for (size_t i = 0; fetched && i < COUNT_OF(optional); i++)
        fetched = download_file(download, optional[i]) != DOWNLOAD_FAILED;
    return fetched;
}

static bool fetch_shard(const struct download *download, const char *name) {
    if (!name || !name[0] || name[name_length(name)] != '\0')
        return FAIL(SHARD_INDEX " of %s names a shard, \"%s\", that is not a plain file name",
                    download->repository, escape(name ? name : "").text);
    struct path path;
    return path_format(&path, "%s/%s", download->folder.text, name) &&
           (path_exists(&path) || fetch_required(download, name, "its index lists it, so it is incomplete"));
}

static bool fetch_weights(const struct download *download) {
    const enum outcome outcome = download_file(download, SHARD_INDEX);
    if (outcome == DOWNLOAD_ABSENT)
        return fetch_required(download, "model.safetensors", "choose a repository with safetensors weights");
    cJSON *index = outcome == DOWNLOAD_DONE ? read_json(download, SHARD_INDEX) : NULL;
    const cJSON *map = cJSON_GetObjectItemCaseSensitive(index, "weight_map");
    bool fetched = index != NULL;
    for (const cJSON *tensor = map ? map->child : NULL; fetched && tensor; tensor = tensor->next)
        fetched = fetch_shard(download, cJSON_GetStringValue(tensor));
    cJSON_Delete(index);
    return fetched;
}

// The files gather in another folder, which becomes the source only when all of them are whole.
static bool fetch_source(tamis_context *context, const char *repository, const struct path *source) {
    struct download download = {.repository = repository};
    if (!path_format(&download.folder, "%s.partial", source->text))
        return false;
    cache_clear(&download.folder);
    const bool fetched = (mkdir(download.folder.text, 0777) == 0 ||
                          FAIL("cannot make %s: %s", download.folder.text, strerror(errno))) &&
                         fetch_config(context, &download) && fetch_tokenizer(&download) &&
                         fetch_weights(&download) &&
                         (rename(download.folder.text, source->text) == 0 ||
                          FAIL("cannot make %s: %s", source->text, strerror(errno)));
    cache_clear(&download.folder);
    return fetched;
}

static bool fill_entry(tamis_context *context, const struct hub_request *request, const struct path *entry,
                       const struct path *model) {
    struct path source;
    if (!path_format(&source, "%s/source", entry->text) ||
        !(path_exists(&source) || fetch_source(context, request->repository, &source)))
        return false;
    const tamis_status status = convert(context, source.text, model->text, request->type);
    if (status == TAMIS_BAD_FILE)
        cache_clear(&source); // or a damaged download would fail for ever
    return status == TAMIS_OK;
}

bool hub_model(tamis_context *context, const struct hub_request *request, struct path *model) {
    // Hugging Face ignores letter case, so the cache does too.
    char name[sizeof request->repository];
    for (size_t i = 0; i < sizeof name; i++)
        name[i] = (char)tolower((unsigned char)request->repository[i]);
    struct path entry;
    if (!cache_entry("huggingface", name, &entry) ||
        !path_format(model, "%s/%s.gguf", entry.text, request->type))
        return false;
    if (path_exists(model))
        return true;

    const int lock = cache_lock(&entry);
    if (lock < 0)
        return false;
    const bool ready = path_exists(model) || fill_entry(context, request, &entry, model);
    cache_unlock(&entry, lock);
    return ready;
}
