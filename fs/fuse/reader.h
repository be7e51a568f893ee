/* Who is asking, and how they number processes. access.h decides what they may see. */
#pragma once

#include "profilefs/model/model.h"

enum reader_role {
    READER_CONFINED,
    READER_ON_HOST,
    READER_SEES_ALL,
};

/* Plain data: an open file keeps its opener's. */
struct reader {
    pid_t thread;
    uid_t uid;
    gid_t gid;
    uint32_t role;
    bool in_runtime;           /* `own` is a container runtime's */
    bool private_pids;         /* it is in another PID namespace than the daemon */
    uint64_t pid_namespace;    /* that one's inode, or 0 if it cannot be read */
    char container[NAME_SIZE]; /* what self/ shows; "" for the node */
    char own[NAME_SIZE];       /* the container that a confined reader may see, or "" */
    struct container_mark container_mark, own_mark;
    uint64_t outermost_serial; /* as in struct membership */
    uid_t outermost_owner;     /* with no such container: whoever has lent it `uid`, or 0 */

    /* Set by reader_load_details. */
    bool has_details;
    bool hidden_by_host; /* the daemon's /proc would hide other users' processes from it */
    bool hidden_by_own;  /* the /proc of its own mount namespace does */
    pid_t pid;
    uint32_t pid_level; /* how far its PID namespace lies below the daemon's */
};

static inline bool reader_is_confined(const struct reader *reader)
{
    return reader->role == READER_CONFINED;
}

/* Whether hidepid keeps other users' processes from it, among those of what it may see. */
static inline bool reader_misses_processes(const struct reader *reader)
{
    return reader->hidden_by_own || (reader->hidden_by_host && !reader->in_runtime);
}

/*
 * One read takes several requests, and identifying the reader costs more than any of them. So the
 * result is used again, but only for the same thread in the same cgroups, and only for a moment.
 */
struct cached_reader {
    pthread_mutex_t lock;
    int fd; /* its file `cgroup` in procfs, which fails once the thread has gone */
    uint64_t until_ns;
    struct cgroups_text {
        ssize_t length;
        char text[4096];
    } cgroups;
    struct reader reader;
};

struct readers {
    struct model *model;
    uint64_t daemon_namespace;
    struct cached_reader cache[13];
    /* Where a PID number was last found, so that visiting every task is not quadratic. */
    _Atomic pid_t hints[16384];
};

void readers_start(struct readers *readers, struct model *model);
void readers_stop(struct readers *readers);

/* -EACCES for a reader that cannot be identified, as from reader_load_details. */
int reader_identify(struct readers *readers, pid_t thread, uid_t uid, gid_t gid,
                    struct reader *reader);

/* For one that was identified earlier: its containers may have new names, or be gone. */
void reader_follow_renames(struct model *model, struct reader *reader);

/*
 * An upgrade leaves an opener the names of its containers, but no marks, so they count as gone.
 * This takes the marks from `user`, who uses the descriptor now, or from the opening thread, if
 * either is still in those containers. True if there are new marks.
 */
bool reader_restore_marks(struct readers *readers, struct reader *opener, pid_t user);

/* Learns what the functions below need. It takes as long as the reader's mount table makes it. */
int reader_load_details(struct reader *reader);

/* Whether the reader passes the kernel's test for reading the process's private files. */
bool reader_owns(const struct reader *reader, pid_t pid);

/* The reader's number for a process or thread, or 0 if it has none. */
pid_t reader_number_for(const struct reader *reader, pid_t pid);

/* The reverse, among the processes of a container or of the node. */
int reader_find_number(struct readers *readers, const struct reader *reader,
                       const struct subject *scope, pid_t number, pid_t *pid);
