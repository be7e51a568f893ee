/*
 * What the events so far have said of one cgroup path, or of the node. It is stored together with
 * them, so that no worker repeats or loses one. The caller locks.
 */
#pragma once

#include "fs/record/events/episodes.h"
#include "profilefs/base/hash.h"
#include "profilefs/base/pace.h"
#include "profilefs/probes/limits.h"
#include "profilefs/record/store.h"

#define NODE_PATH "/"

struct told {
    char *name, *job;
    uid_t owner, payer;
    uint64_t instance;             /* 0 if it is of an earlier boot, like the next two */
    uint64_t started_ns, noted_ns; /* when its latest run began, and when that was logged */
    bool running, frozen;
    char *limits[LIMIT_COUNT]; /* NULL for LIMIT_NOT_SET */
    episode_list episodes;

    /* The rest is not stored. */
    uint64_t serial; /* 0 unless it is listed */
    tenant_id tenant;
    struct {
        uint64_t started_ns, until_ns;
    } held; /* a start that waits for a name, or for its turn */
    bool judged, unsaved;
    struct pace pace;
    uint64_t dropped; /* events since the last that was logged */
    UT_hash_handle hh;
    char path[];
};

/* NULL without memory. */
struct told *told_new(const char *path);
void told_free(struct told *told);

/* Without memory it keeps the old text. True if that has changed. */
bool told_set_text(char **text, const char *value);

/* As JSON. Decoding trusts nothing, and is for a new one. */
int told_encode(const struct told *told, const char *boot_id, struct buffer *text);
int told_decode(const struct buffer *text, const char *boot_id, struct told *told);

int told_load(struct store *store, struct told *told);

/* One that has gone, and has no finding left to clear, is removed. */
void told_save(struct store *store, struct told *told);
