#include "hub_source.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "input.h"

#define WEIGHTS "model.safetensors"
#define SHARD_INDEX WEIGHTS ".index.json"

// An index of 20,000 tensors fits. cJSON may take 40 times as much memory.
enum { MAX_JSON_BYTES = 2 << 20 };

size_t plain_name_length(const char *text) {
    size_t length = 0;
    if (text[0] != '.')
        while (isalnum((unsigned char)text[length]) || (text[length] && strchr("._-", text[length])))
            length++;
    return length;
}

bool source_is_listed(const struct listing *listing) {
    return listing_find(listing, WEIGHTS).path || listing_find(listing, SHARD_INDEX).path;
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
                       download->http->repository);
    }
    free(text.bytes);
    return json;
}

static int cancel(void *user, int64_t done, int64_t total) {
    (void)user, (void)done, (void)total;
    return 1;
}

// The converter checks the configuration and the tokenizer even if the weights are absent, so a trial without
// them can refuse a model before gigabytes are downloaded. Weights from an earlier try would make it a real
// conversion, so it is cancelled at its first step.
static bool check_supported(tamis_context *context, const struct download *download) {
    tamis_convert_options options = TAMIS_CONVERT_OPTIONS;
    options.progress = cancel;
    struct path trial;
    return path_format(&trial, "%s/trial.gguf", download->folder.text) &&
           (tamis_convert(context, download->folder.text, trial.text, "F16", &options) != TAMIS_UNSUPPORTED ||
            succeeded(context, TAMIS_UNSUPPORTED));
}

static bool fetch_config(tamis_context *context, struct download *download) {
    if (!download_required(download, "config.json", "config.json",
                           download->listing->files ? "choose a repository that has one"
                                                    : "check the name; this server lists no files, so "
                                                      "download a GGUF file yourself and pass it with -m"))
        return false;
    cJSON *config = read_json(download, "config.json");
    const bool is_json = config != NULL;
    cJSON_Delete(config);
    return is_json && check_supported(context, download);
}

static bool fetch_tokenizer(struct download *download) {
    static const char *const optional[] = {"tokenizer_config.json", "generation_config.json",
                                           "chat_template.jinja"};
    bool fetched =
        download_required(download, "tokenizer.json", "tokenizer.json", "choose a repository that has one");
    for (size_t i = 0; fetched && i < COUNT_OF(optional); i++)
        fetched = download_file(download, optional[i], optional[i]) != DOWNLOAD_FAILED;
    return fetched;
}

static bool fetch_shard(struct download *download, const char *name) {
    if (!name || !name[0] || name[plain_name_length(name)] != '\0')
        return FAIL(SHARD_INDEX " of %s names a shard, \"%s\", that is not a plain file name",
                    download->http->repository, escape(name ? name : "").text);
    return download_required(download, name, name, "its index lists it, so it is incomplete");
}

static bool fetch_weights(struct download *download) {
    const enum outcome outcome = download_file(download, SHARD_INDEX, SHARD_INDEX);
    if (outcome == DOWNLOAD_ABSENT)
        return download_required(download, WEIGHTS, WEIGHTS, "choose a repository with safetensors weights");
    cJSON *index = outcome == DOWNLOAD_DONE ? read_json(download, SHARD_INDEX) : NULL;
    const cJSON *map = cJSON_GetObjectItemCaseSensitive(index, "weight_map");
    bool fetched = index != NULL;
    for (const cJSON *tensor = map ? map->child : NULL; fetched && tensor; tensor = tensor->next)
        fetched = fetch_shard(download, cJSON_GetStringValue(tensor));
    cJSON_Delete(index);
    return fetched;
}

bool source_download(tamis_context *context, struct download *download) {
    return fetch_config(context, download) && fetch_tokenizer(download) &&
           check_supported(context, download) && fetch_weights(download);
}
