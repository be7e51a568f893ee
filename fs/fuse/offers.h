/*
 * Archivers take a file's size from stat, and then read just that much. So a stat takes a snapshot
 * and offers it to the read that follows in the same process. `ls -l` and `find` read nothing, so a
 * thread must earn each snapshot after its first by opening something. Offers die with the worker.
 */
#pragma once

#include "fs/fuse/handles.h"

/* How long a snapshot waits for a reader that relies on its size. */
#define HOLD_NS (2 * NS_PER_SECOND)

/* The size shown by a file that has not been measured: enough for any small one. */
#define NOMINAL_SIZE 4096

/* What stat says of a snapshot. */
struct stated {
    size_t size;
    struct timespec time;
};

/* What one thread has been doing. */
struct habit {
    pid_t thread;
    int credit;      /* for stats that take a snapshot */
    unsigned copied; /* files in a row that it has opened right after their stat */
    bool earned;     /* its latest stat took a snapshot */
    bool lists;      /* one has not, since it last opened a directory */
    bool walks;      /* it has opened a directory */
    uint64_t last_copied;
    uint64_t stated_ns;             /* of its latest stat; 0 if it has made none */
    uint64_t file;                  /* what that was of */
    uint64_t handle;                /* the open of that file which followed, until it is read */
    uint64_t followed, followed_ns; /* a file that it has just asked for more of */
};

struct offers {
    pthread_mutex_t lock;
    struct offer *list; /* the newest first */
    struct accounts accounts;
    struct habit habits[1021];
};

/* True if a snapshot that the thread has been told of still stands. `handle` may be 0. */
bool offers_repeat(struct offers *offers, const struct open_info *target, uint64_t handle,
                   struct stated *stated);

/* Whether an fstat of the handle is to make an offer. */
bool offers_cover(struct offers *offers, const struct open_info *target, uint64_t handle);

/* Notes a stat. False if the thread has not earned a snapshot. */
bool offers_charge(struct offers *offers, const struct open_info *target);

/* BusyBox's `tail -F` follows each fstat with a stat, for which no snapshot is wanted. */
void offers_note_follower(struct offers *offers, const struct open_info *target);

bool offers_is_tied(struct offers *offers, uint64_t handle);

bool offers_has_listed(struct offers *offers, const struct open_info *target);

/* For a stat of a file that the thread may not open. */
void offers_refund(struct offers *offers, const struct open_info *target);

/* Takes over `content`, unless there is no room. `progress` gives its `error` and `fresh_ns`. */
bool offers_add(struct offers *offers, const struct open_info *target, struct buffer *content,
                const struct progress *progress, struct stated stated);

/* Ties an offer to the handle. Gives its error, unless that is -ENODATA, which is left to read. */
int offers_open(struct offers *offers, const struct open_info *target, uint64_t handle);
void offers_close(struct offers *offers, const struct open_info *target, uint64_t handle);

struct offer_read {
    uint64_t handle;
    uint64_t last_read_ns; /* of that handle, or 0 */
    size_t size;
};

/* True if an offer answers the read, with `content` or `error`. */
bool offers_take(struct offers *offers, const struct open_info *target,
                 const struct offer_read *read, struct buffer *content, int *error);

void offers_stop(struct offers *offers);
