/* How what is kept reaches the next supervisor: through an exec, systemd's store or a keeper. */
#pragma once

#include "fs/daemon/options.h"

/* A binary in a dry run prints this if it can take over. Change it if an older one could not. */
#define HANDOVER_PROTOCOL "profilefs handover 1"

/* What a supervisor knows of its own start. */
struct origin {
    struct invocation invocation;
    char *directory;
    char *program;        /* the path that an upgrade runs */
    char *failed_upgrade; /* why the binary that ran just before gave the mount back, or NULL */
    int previous_binary;  /* the one to go back to if this one cannot serve, or -1 */
    bool executed;        /* by a supervisor, in its own process */
    bool in_background;
    bool is_dry_run;
};

/* Reads the environment, and keeps the descriptors that came with it. */
int handover_receive(int argc, char **argv, struct origin *origin);
void origin_free(struct origin *origin);

/* Whether systemd holds what is kept, so that the mount can outlive this process. */
bool handover_has_store(void);

/* Each returns only on failure. With `failed_upgrade` the new binary does not go back again. */
int handover_execute(const struct origin *origin, int binary, const char *failed_upgrade);
int handover_execute_dry_run(const struct origin *origin, int binary);

/* The content of the last settings file that served. */
void handover_save_config(const struct buffer *text);
int handover_saved_config(struct buffer *text);
