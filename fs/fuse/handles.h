/*
 * Open files and directories, and their snapshots, in kept memory. Each change takes effect with
 * one last store. A handle's ID holds the ID of the request that opened it, so none is reused.
 * A handle that has been closed gives -EBADF.
 */
#pragma once

#include "fs/fuse/accounts.h"
#include "fs/fuse/tree.h"

#define LINE_LIMIT 1024

/* What was opened and by whom. Only its marks and `unheld` ever change. */
struct open_info {
    uint64_t node;
    uint32_t number; /* the file's row; 0 for a directory */
    bool own_node;   /* no other open file has this node, which shows the snapshot's size */
    bool writable;   /* the row takes writes, so the handle has a write_state */
    bool unheld;     /* the kernel has not been given it, or has let it go: see release.h */
    struct location location;
    struct reader reader;
};

/* How far a snapshot has been read, which decides when the next one is taken. */
struct progress {
    uint64_t used_ns;  /* when it was last measured or read; 0 if there is none */
    uint64_t base;     /* the offset at which it starts */
    uint64_t held_for; /* the last request that used up a hold */
    uint32_t holds;    /* reads from the start for which it is held, as they rely on its size */
    uint32_t length;
    uint32_t fresh_ns; /* for how long it serves any reader that has not begun */
    int32_t error;     /* it is empty, and stands for this failure */
    bool sought;       /* the reader has sought its end */
    bool read;
    bool unfinished; /* the latest read stopped short of its end */
};

/* The line that is being written. Two copies, so that a write changes it with one store. */
struct write_state {
    struct file_session session;
    _Atomic uint32_t current;
    struct partial_line {
        uint64_t write_id; /* of the request that left it so */
        int32_t result;    /* that request's */
        uint32_t length;
        char text[LINE_LIMIT + 1]; /* and the CR of a CRLF */
    } lines[2];
};

struct handles {
    pthread_mutex_t lock;
    struct slab slots, blocks;
    struct index by_node;
    struct accounts accounts;
};

int handles_start(struct handles *handles);
void handles_stop(struct handles *handles);

/* -EMFILE past the reader's limit. A `resent` request gets the handle that it got before. */
int handle_open(struct handles *handles, const struct open_info *info, uint64_t request_id,
                bool resent, uint64_t *id);
void handle_close(struct handles *handles, uint64_t id);

/* A new one is `unheld` until just before the answer to its OPEN. */
void handle_set_held(struct handles *handles, uint64_t id, bool held);

/* While no worker runs: sets `unheld`, if the handle is open. */
void handle_note_released(uint64_t id);

/* The next handle from `*slot` on, or 0. */
uint64_t handle_next(struct handles *handles, uint32_t *slot);

int handle_get(struct handles *handles, uint64_t id, struct open_info *info,
               struct progress *progress);

/* The open file that has this node to itself, or 0. */
uint64_t handle_of_node(struct handles *handles, uint64_t node);

/* The latest open file of the reader's thread on a node that readers share, or 0. */
uint64_t handle_of_thread(struct handles *handles, const struct open_info *info);

/* Replaces the snapshot; -ENOMEM past the reader's limit. A failure, or NULL, leaves none. */
int handle_set_snapshot(struct handles *handles, uint64_t id, const struct buffer *content,
                        struct progress progress);

/* For one that has no `progress`. A failure or a worker's death leaves the old snapshot. */
int handle_swap_snapshot(struct handles *handles, uint64_t id, const void *bytes, size_t length);

/* Valid until it is replaced or the handle is closed; NULL if it has none. */
void *handle_snapshot_bytes(struct handles *handles, uint64_t id);

/* Holds the snapshot for `holds` reads from the start. */
void handle_note_seek(struct handles *handles, uint64_t id, uint32_t holds);

/* Appends at most `size` bytes of the snapshot. -ENODATA if there is none. */
int handle_read_snapshot(struct handles *handles, uint64_t id, uint64_t request_id, uint64_t offset,
                         size_t size, struct buffer *out);

/* Stores what reader_restore_marks has found. */
void handle_set_marks(struct handles *handles, uint64_t id, const struct reader *reader);

/* Valid until the handle is closed; NULL if it has none. The caller keeps writers apart. */
struct write_state *handle_write_state(struct handles *handles, uint64_t id);
