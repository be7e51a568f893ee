/* The settings file. */
#pragma once

#include "fs/daemon/option_table.h"

/* Appends the file to `text`. */
int config_read(const char *path, struct buffer *text, struct error *error);

/* Errors name `path` and the line. Relative paths start from the file's folder. */
int config_apply(const char *path, const struct buffer *text, struct options *options,
                 struct error *error);
