/* The processes below this one, which adopts their orphans. Not every kernel lists children. */
#pragma once

#include "profilefs/base/support.h"

/* A process or a thread, as its `stat` has it. Totals include the children that it has awaited. */
struct member {
    pid_t pid, parent;
    char state;
    bool is_thread; /* other than its process's first */
    unsigned threads, cpu;
    uint64_t start_ticks;
    uint64_t user_us, system_us, major_faults;
    uint64_t mapped_bytes, resident_bytes;
};

/* With `thread` 0 it is the whole process. False if it has gone. */
bool member_read(pid_t pid, pid_t thread, struct member *member);

struct family {
    LIST_OF(struct member) members; /* by rising ID */
    uint64_t start_ticks;           /* of the first; this process may have older children */
    pid_t latest, earlier;          /* the last ID given out at the last two updates, or 0 */
};

/* False if procfs does not show them. */
bool family_start(struct family *family, pid_t first);

/* Reads every member again, and finds the new ones. */
void family_update(struct family *family);

const struct member *family_find(const struct family *family, pid_t pid);
