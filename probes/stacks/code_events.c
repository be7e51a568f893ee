#include "profilefs/probes/code_events.h"

#include <bpf/libbpf.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/perf_event.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/sysmacros.h>
#include <time.h>
#include <unistd.h>

#include "profilefs/probes/capture.h"

/* The rings count as locked memory, of which a process may usually have 8 MB. */
#define RING_BYTES_MAX ((size_t)1 << 19)
#define RING_BYTES_MIN ((size_t)1 << 14)
#define ALL_RINGS_BYTES ((size_t)4 << 20)

#define RECORD_MAX (PATH_MAX + 256)
#define DELETED " (deleted)"

struct code_events {
    LIST_OF(struct perf_event_mmap_page *) rings;
};

union record {
    struct perf_event_header header;
    struct {
        struct perf_event_header header;
        uint32_t pid, tid;
        uint64_t start, length, offset;
        uint32_t major, minor;
        uint64_t inode, generation;
        uint32_t protection, flags;
        char path[PATH_MAX];
    } map;
    struct {
        struct perf_event_header header;
        uint32_t pid, parent, tid;
    } task;
    char bytes[RECORD_MAX];
};

int code_events_open(struct code_events **opened)
{
    struct code_events *events = *opened = calloc(1, sizeof(*events));
    size_t bytes = RING_BYTES_MAX;
    while (bytes > MAX(RING_BYTES_MIN, (size_t)getpagesize()) &&
           bytes * (size_t)sysconf(_SC_NPROCESSORS_ONLN) > ALL_RINGS_BYTES)
        bytes /= 2;
    for (int cpu = 0; events && cpu < libbpf_num_possible_cpus(); cpu++) {
        struct perf_event_attr attributes = {
            .config = PERF_COUNT_SW_DUMMY,
            .sample_type = PERF_SAMPLE_TIME,
            .sample_id_all = 1,
            .mmap = 1,
            .mmap2 = 1,
            .comm = 1,
            .comm_exec = 1,
            .task = 1,
            .use_clockid = 1,
            .clockid = CLOCK_BOOTTIME,
        };
        CLEANUP(close_fd) int fd = capture_open_event(&attributes, cpu);
        if (fd == -ENODEV)
            continue;
        if (fd < 0)
            return fd;
        void *ring =
            mmap(NULL, (size_t)getpagesize() + bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
        if (ring == MAP_FAILED || LIST_APPEND(&events->rings, ring) < 0)
            return -errno;
    }
    return events ? 0 : -ENOMEM;
}

static int add_mapping(code_event_list *list, struct code_event event, const char *path,
                       size_t length)
{
    size_t mark = strlen(DELETED);
    if (length > mark && memcmp(path + length - mark, DELETED, mark) == 0)
        length -= mark;
    event.kind = CODE_MAPPED;
    event.mapping.path = strndup(path, length);
    if (event.mapping.path && LIST_APPEND(list, event) == 0)
        return 0;
    free(event.mapping.path);
    return -ENOMEM;
}

static void add_record(code_event_list *list, const union record *record, uint64_t time_ns)
{
    struct code_event event = {.pid = (pid_t)record->task.pid, .time_ns = time_ns};
    bool is_process = record->task.pid == record->task.tid;
    switch (record->header.type) {
    case PERF_RECORD_MMAP2:
        event.mapping =
            (struct code_mapping){record->map.start,  record->map.start + record->map.length,
                                  record->map.offset, makedev(record->map.major, record->map.minor),
                                  record->map.inode,  NULL};
        add_mapping(list, event, record->map.path, strnlen(record->map.path, PATH_MAX));
        return;
    case PERF_RECORD_FORK:
    case PERF_RECORD_EXIT:
        event.kind = record->header.type == PERF_RECORD_FORK ? CODE_FORKED : CODE_EXITED;
        event.parent = (pid_t)record->task.parent;
        break;
    case PERF_RECORD_COMM:
        event.kind = CODE_EXECUTED;
        is_process = record->header.misc & PERF_RECORD_MISC_COMM_EXEC;
        break;
    default:
        return;
    }
    if (is_process)
        LIST_APPEND(list, event);
}

static void copy_out(const struct perf_event_mmap_page *ring, uint64_t at, void *bytes, size_t size)
{
    const char *data = (const char *)ring + ring->data_offset;
    size_t first = MIN(size, ring->data_size - at % ring->data_size);
    memcpy(bytes, data + at % ring->data_size, first);
    memcpy((char *)bytes + first, data, size - first);
}

/* The kernel tells of a loss only with the next record, so a ring that is nearly full is one. */
static void read_ring(struct perf_event_mmap_page *ring, code_event_list *list)
{
    uint64_t head = __atomic_load_n(&ring->data_head, __ATOMIC_ACQUIRE), time_ns = 0;
    bool was_full = head - ring->data_tail > ring->data_size - RECORD_MAX;
    union record record;
    for (uint64_t at = ring->data_tail; at < head; at += record.header.size) {
        copy_out(ring, at, &record.header, sizeof(record.header));
        copy_out(ring, at, &record, MIN(record.header.size, sizeof(record)));
        copy_out(ring, at + record.header.size - sizeof(time_ns), &time_ns, sizeof(time_ns));
        add_record(list, &record, time_ns);
    }
    __atomic_store_n(&ring->data_tail, head, __ATOMIC_RELEASE);
    if (!was_full)
        return;
    /* What other CPUs told in between is incomplete too. */
    LIST_APPEND(list, (struct code_event){.kind = CODE_LOST, .time_ns = time_ns + 1});
    LIST_APPEND(list, (struct code_event){.kind = CODE_RESUMED, .time_ns = boot_ns()});
}

static int earlier_first(const void *left, const void *right)
{
    const struct code_event *a = left, *b = right;
    return COMPARE(a->time_ns, b->time_ns) ?: COMPARE(b->kind, a->kind);
}

void code_events_take(struct code_events *events, code_event_list *list)
{
    size_t before = list->count;
    LIST_EACH(ring, &events->rings)
        read_ring(*ring, list);
    if (list->count > before)
        LIST_SORT(list, earlier_first);
}

int code_events_parse_maps(const char *text, code_event_list *list)
{
    for (const char *end; (end = strchr(text, '\n')); text = end + 1) {
        /* sscanf would measure all the text that is left, for each line. */
        char head[128], rights[5];
        text_copy(head, MIN(sizeof(head), (size_t)(end - text) + 1), text);
        struct code_event event = {0};
        struct code_mapping *mapping = &event.mapping;
        unsigned major, minor;
        int used = 0;
        if (sscanf(head, "%" SCNx64 "-%" SCNx64 " %4s %" SCNx64 " %x:%x %" SCNu64 " %n",
                   &mapping->start, &mapping->end, rights, &mapping->offset, &major, &minor,
                   &mapping->inode, &used) != 7 ||
            !strchr(rights, 'x') || mapping->start >= mapping->end)
            continue;
        mapping->device = makedev(major, minor);
        if (add_mapping(list, event, text + used, (size_t)(end - text - used)) < 0)
            return -ENOMEM;
    }
    return 0;
}

void code_event_list_free(code_event_list *list)
{
    LIST_EACH(event, list)
        free(event->mapping.path);
    LIST_FREE(list);
}
