/* Every setting is one row, from which the options, the file's keys and --help all come. */
#pragma once

#include "fs/daemon/option_table.h"

/* How the daemon was started, which it needs again to reload. */
struct invocation {
    int argc;
    char **argv;
    const char *directory; /* what relative paths in `argv` start from */
};

/*
 * `config_text` stands in for the file's content, unless it is NULL. `options` needs no setting
 * up, and is to be freed whatever the result.
 */
int options_load(const struct invocation *invocation, const struct buffer *config_text,
                 struct options *options, struct error *error);
void options_free(struct options *options);
void options_print_help(FILE *out);
