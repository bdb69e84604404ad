// A conversion checks its whole source first, and then streams it to the destination a chunk at a time.
#include "tamis/convert.h"

#include <dirent.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/context.h"
#include "base/sizes.h"
#include "base/versioned.h"
#include "convert/mix.h"
#include "convert/recode.h"
#include "convert/source.h"
#include "io/atomic_file.h"
#include "io/mapping.h"

// Enough work to share among threads, and little enough that a cancel is noticed at once.
enum { CHUNK_WEIGHTS = 4096 * ENCODE_PIECE_WEIGHTS };

struct job {
    struct error *error;
    const struct cpu_settings *cpu;
    const char *source_path, *destination_path;
    const struct mix *mix;
    struct mix_model model;
    tamis_convert_options options;
    struct source source;
    struct gguf_writer writer;
    void *chunk;
    int64_t done, total; // bytes of the source's tensors
};

static tamis_status blame(struct error *error, const char *path, tamis_status status) {
    if (status != TAMIS_OK)
        error_prefix(error, path);
    return status;
}

static tamis_status report_progress(const struct job *job) {
    if (job->options.progress && job->options.progress(job->options.progress_user, job->done, job->total))
        return FAIL(job->error, TAMIS_CANCELLED, "the conversion was cancelled, and nothing was written");
    return TAMIS_OK;
}

// The pages that were read would otherwise count against the process.
static void release_pages(const struct source_tensor *tensor) {
    const struct layout *layout = &tensor->layout;
    const int64_t end = layout->first + (layout->rows.length - 1) * layout->rows.stride +
                        (layout->columns.length - 1) * layout->columns.stride + 1;
    const tamis_type type = tensor->view.type;
    const int64_t from = tensor->exponents ? layout->first / 2 : tamis_row_bytes(type, layout->first);
    const int64_t to = tensor->exponents ? end / 2 : tamis_row_bytes(type, end);
    if (tensor->view.mapping.data)
        mapping_release_pages(&tensor->view.mapping, tensor->view.data + from, to - from);
}

static tamis_status write_tensor(struct job *job, const struct source_tensor *tensor, tamis_type type) {
    const struct gguf_tensor *view = &tensor->view;
    const struct encoder *encoder = encoder_find(job->cpu, type);
    const int64_t weights = tensor->layout.rows.length * tensor->layout.columns.length;
    for (int64_t first = 0; first < weights; first += CHUNK_WEIGHTS) {
        const int64_t count = smaller(CHUNK_WEIGHTS, weights - first);
        TRY(blame(job->error, job->source_path,
                  recode(job->error, tensor, encoder, first, count, job->cpu, job->chunk)));
        TRY(blame(job->error, job->destination_path,
                  gguf_write_data(&job->writer, job->chunk, tamis_row_bytes(encoder->type, count))));
        job->done += tamis_row_bytes(view->type, count);
        TRY(mapping_check(job->error, &view->mapping, report_progress(job)));
    }
    release_pages(tensor);
    return mapping_check(job->error, &tensor->exponents_mapping, TAMIS_OK);
}

static bool is_quantized(tamis_type type) {
    return gguf_describe_type(type).block_weights > 1;
}

static tamis_status write_model(struct job *job) {
    gguf_add_uint32(&job->writer, GGUF_FILE_TYPE_KEY, job->mix->file_type);
    gguf_add_uint32(&job->writer, GGUF_QUANTIZATION_VERSION_KEY, GGUF_QUANTIZATION_VERSION);
    for (int64_t i = 0; i < job->source.tensor_count; i++)
        if (!job->source.tensors[i].continues)
            mix_model_note(&job->model, &job->source.tensors[i].view);
    for (int64_t i = 0; i < job->source.tensor_count; i++) {
        const struct gguf_tensor *view = &job->source.tensors[i].view;
        job->total += view->bytes;
        if (job->source.tensors[i].continues)
            continue;
        const tamis_type type = mix_choose(job->mix, &job->model, view);
        gguf_declare_tensor(&job->writer, view->name, type, view->dimension_count, view->dimensions);
        if (job->options.requantized)
            *job->options.requantized += type != view->type && is_quantized(type) && is_quantized(view->type);
    }
    job->chunk = malloc(CHUNK_WEIGHTS * sizeof(float));
    if (!job->chunk)
        return FAIL_NO_MEMORY(job->error);
    TRY(report_progress(job));
    tamis_type type = TAMIS_F32;
    for (int64_t i = 0; i < job->source.tensor_count; i++) {
        const struct source_tensor *tensor = &job->source.tensors[i];
        if (!tensor->continues)
            type = mix_choose(job->mix, &job->model, &tensor->view);
        TRY(mapping_check(job->error, &tensor->view.mapping, write_tensor(job, tensor, type)));
    }
    TRY(gguf_check_unchanged(job->error, job->source.file, TAMIS_OK)); // a shard may hold only metadata
    return blame(job->error, job->destination_path, gguf_writer_finish(&job->writer));
}

// Whether the path is, or links to, a file of the folder, other than an earlier result or an empty
// placeholder.
static bool is_part_of_folder(const char *path, const char *folder) {
    struct stat target;
    DIR *listing = stat(path, &target) == 0 && target.st_size > 0 ? opendir(folder) : NULL;
    if (!listing)
        return false;
    bool found = false;
    for (const struct dirent *entry; !found && (entry = readdir(listing));) {
        struct stat part;
        found = fnmatch("*.gguf", entry->d_name, FNM_CASEFOLD) != 0 &&
                fstatat(dirfd(listing), entry->d_name, &part, 0) == 0 && is_same_file(&part, &target);
    }
    (void)closedir(listing);
    return found;
}

static tamis_status refuse_destination(const struct job *job) {
    return FAIL(job->error, TAMIS_INVALID_ARGUMENT,
                "%s: this file is the source or a part of the source; name a new .gguf file to write",
                job->destination_path);
}

static tamis_status open_source(struct job *job) {
    const char *source = job->source_path, *destination = job->destination_path, *name = job->options.name;
    struct stat about;
    if (stat(source, &about) == 0 && S_ISDIR(about.st_mode))
        return is_part_of_folder(destination, source)
                   ? refuse_destination(job)
                   : source_open_folder(job->error, source, name, &job->writer, &job->source);
    TRY(source_open_gguf(job->error, source, name, &job->writer, &job->source));
    return gguf_is_stored_at(job->source.file, source, destination) ? refuse_destination(job) : TAMIS_OK;
}

static tamis_status run_job(struct job *job) {
    struct atomic_file file;
    TRY(blame(job->error, job->destination_path,
              atomic_file_create(job->error, job->destination_path, &file)));
    gguf_writer_start(&job->writer, job->error, file.descriptor);
    tamis_status status = open_source(job);
    if (status == TAMIS_OK)
        status = write_model(job);
    gguf_writer_abandon(&job->writer);
    source_close(&job->source);
    free(job->chunk);
    if (status == TAMIS_OK)
        return blame(job->error, job->destination_path, atomic_file_commit(job->error, &file));
    atomic_file_discard(&file);
    return status;
}

tamis_status tamis_convert(tamis_context *context, const char *source, const char *destination,
                           const char *type, const tamis_convert_options *options) {
    TRY(context_check(context));
    struct error *error = &context->error;
    if (!source || !destination || !type)
        return FAIL(error, TAMIS_INVALID_ARGUMENT, "tamis_convert: source, destination or type is NULL");
    struct job job = {
        .error = error, .cpu = &context->cpu, .source_path = source, .destination_path = destination};
    TRY(versioned_read(error, "convert options", options, &job.options, sizeof job.options));
    TRY(versioned_check_reserved(error, "convert options", job.options.reserved));
    if (job.options.requantized)
        *job.options.requantized = 0;
    TRY(mix_find(error, type, &job.mix));
    return run_job(&job);
}
