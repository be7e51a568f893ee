#include "fs/run/family.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "profilefs/base/floor.h"
#include "profilefs/base/scan.h"
#include "profilefs/probes/proc.h"

#define TRIED_MAX 2048 /* of more new IDs, procfs is asked for a list */

/* Numbered as in proc(5). */
enum stat_field {
    STAT_PARENT = 4,
    STAT_MAJOR_FAULTS = 12,
    STAT_CHILDREN_MAJOR_FAULTS,
    STAT_USER,
    STAT_SYSTEM,
    STAT_CHILDREN_USER,
    STAT_CHILDREN_SYSTEM,
    STAT_THREADS = 20,
    STAT_START = 22,
    STAT_MAPPED,
    STAT_RESIDENT,
    STAT_EXIT_SIGNAL = 38,
    STAT_CPU,
};

/* What follows the last `mark` in a short file. */
static struct slice read_tail(const char *path, char mark, char text[static 1024])
{
    CLEANUP(close_fd) int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? -1 : read(fd, text, 1024);
    const char *at = length > 0 ? memrchr(text, mark, (size_t)length) : NULL;
    return at ? (struct slice){at + 1, (size_t)(text + length - at - 1)} : slice_of("");
}

bool member_read(pid_t pid, pid_t thread, struct member *member)
{
    char path[48], text[1024];
    snprintf(path, sizeof(path), thread ? "/proc/%d/task/%d/stat" : "/proc/%d/stat", pid, thread);
    struct slice rest = read_tail(path, ')', text), state = scan_word(&rest);
    uint64_t fields[STAT_CPU + 1] = {0};
    bool is_number[STAT_CPU + 1];
    for (unsigned i = STAT_PARENT; i <= STAT_CPU; i++)
        is_number[i] = scan_integer(&rest, &fields[i]);
    if (!is_number[STAT_CPU])
        return false;
    uint64_t tick_us = NS_PER_SECOND / NS_PER_US / (uint64_t)sysconf(_SC_CLK_TCK);
    *member = (struct member){
        .pid = thread ?: pid,
        .parent = (pid_t)fields[STAT_PARENT],
        .state = *state.bytes,
        .is_thread = !is_number[STAT_EXIT_SIGNAL], /* it is -1 */
        .threads = (unsigned)fields[STAT_THREADS],
        .cpu = (unsigned)fields[STAT_CPU],
        .start_ticks = fields[STAT_START],
        .user_us = (fields[STAT_USER] + fields[STAT_CHILDREN_USER]) * tick_us,
        .system_us = (fields[STAT_SYSTEM] + fields[STAT_CHILDREN_SYSTEM]) * tick_us,
        .major_faults = fields[STAT_MAJOR_FAULTS] + fields[STAT_CHILDREN_MAJOR_FAULTS],
        .mapped_bytes = fields[STAT_MAPPED],
        .resident_bytes = fields[STAT_RESIDENT] * (uint64_t)getpagesize(),
    };
    return true;
}

const struct member *family_find(const struct family *family, pid_t pid)
{
    const struct member *member = LIST_FLOOR(&family->members, pid, pid);
    return member && member->pid == pid ? member : NULL;
}

static pid_t latest_id(void)
{
    char text[1024];
    struct slice rest = read_tail("/proc/loadavg", ' ', text);
    uint64_t id;
    return scan_integer(&rest, &id) ? (pid_t)id : 0;
}

/* lxcfs makes up that file, and a procfs may be that of another namespace. */
bool family_start(struct family *family, pid_t first)
{
    struct member member;
    char own[16] = "";
    if (readlink("/proc/self", own, sizeof(own) - 1) < 0 ||
        slice_number(slice_of(own)) != getpid() || !member_read(first, 0, &member))
        return false;
    pid_t latest = latest_id();
    family->start_ticks = member.start_ticks;
    family->latest = family->earlier = latest >= first && latest - first < TRIED_MAX ? first : 0;
    return LIST_APPEND(&family->members, member) == 0;
}

/* Each ID is tried twice, as it is given out before its process can be seen. */
static void list_candidates(struct family *family, pid_list *ids)
{
    pid_t latest = family->latest ? latest_id() : 0;
    if (latest && latest >= family->earlier && latest - family->earlier <= TRIED_MAX) {
        for (pid_t id = family->earlier; id < latest; id++)
            LIST_APPEND(ids, id + 1);
    } else {
        process_list_all(ids);
    }
    family->earlier = family->latest;
    family->latest = latest;
}

static void insert(struct family *family, const struct member *member)
{
    size_t place =
        LEADING_COUNT(family->members.count, family->members.items[i_].pid < member->pid);
    if (!LIST_ADD(&family->members))
        return;
    struct member *at = &family->members.items[place];
    memmove(at + 1, at, (family->members.count - 1 - place) * sizeof(*at));
    *at = *member;
}

void family_update(struct family *family)
{
    size_t kept = 0;
    struct member now;
    LIST_EACH(member, &family->members) {
        if (member_read(member->pid, 0, &now) && now.start_ticks == member->start_ticks)
            family->members.items[kept++] = now;
    }
    family->members.count = kept;

    CLEANUP(list_free) pid_list ids = {0};
    list_candidates(family, &ids);
    pid_t own = getpid();
    LIST_EACH(id, &ids) {
        if (!family_find(family, *id) && member_read(*id, 0, &now) && !now.is_thread &&
            now.start_ticks >= family->start_ticks &&
            (now.parent == own || family_find(family, now.parent)))
            insert(family, &now);
    }
}
