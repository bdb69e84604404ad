// Saves the model of `tamis bench --synthetic` as a GGUF file, so that another program can be timed on it.
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/context.h"
#include "convert/synthetic.h"

int main(int argc, char **argv) {
    if (argc != 3) {
        (void)fputs("usage: write_synthetic SHAPE:MIX NEW.gguf\n", stderr);
        return 2;
    }
    const char *path = argv[2];
    const int file = open(path, O_RDWR | O_CREAT | O_EXCL, 0666);
    if (file < 0) {
        perror(path);
        return EXIT_FAILURE;
    }
    tamis_context_options options = TAMIS_CONTEXT_OPTIONS;
    options.backend = TAMIS_BACKEND_CPU;
    tamis_context *context;
    tamis_status status = tamis_context_create(&options, &context);
    if (status == TAMIS_OK)
        status = synthetic_write(&context->error,
                                 &(struct synthetic_request){.name = argv[1], .cpu = &context->cpu}, file);
    close(file);
    if (status != TAMIS_OK) {
        unlink(path);
        (void)fprintf(stderr, "%s\n", tamis_context_error(context));
    }
    tamis_context_destroy(context);
    return status == TAMIS_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
