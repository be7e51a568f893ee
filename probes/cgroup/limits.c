#include "profilefs/probes/limits.h"

#include <string.h>

#include "probes/cgroup/files.h"

#define V1_UNLIMITED 0x1p62

const char *const limit_names[LIMIT_COUNT] = {
    [LIMIT_CPU] = "cpu_limit",
    [LIMIT_CPU_SET] = "cpu_set",
    [LIMIT_MEMORY] = "memory_limit",
    [LIMIT_MEMORY_HIGH] = "memory_high",
    [LIMIT_SWAP] = "swap_limit",
    [LIMIT_MEMORY_AND_SWAP] = "memory_and_swap_limit",
    [LIMIT_PIDS] = "pids_limit",
    [LIMIT_READ_BYTES] = "read_bytes_per_s",
    [LIMIT_WRITE_BYTES] = "write_bytes_per_s",
    [LIMIT_READS] = "reads_per_s",
    [LIMIT_WRITES] = "writes_per_s",
};

/* What a limit's file holds, and for those of disks the key on v2. */
struct setting {
    const struct cgroup *cgroup;
    int index;
    struct slice text;
    const char *key;
};
typedef void limit_describer(struct setting setting, struct buffer *out);

static void describe_quota(struct setting setting, struct buffer *out)
{
    struct slice word = scan_word(&setting.text);
    if (slice_is(word, "max") || slice_is(word, "-1")) {
        buffer_puts(out, LIMIT_NOT_SET);
        return;
    }
    double period_us = cgroup_is_unified(setting.cgroup, setting.index)
                           ? scan_number(&setting.text)
                           : cgroup_read_number(setting.cgroup, setting.index, "cpu.cfs_period_us");
    double cpus = slice_number(word) / period_us;
    if (isfinite(cpus))
        buffer_printf(out, "%g CPU%s", cpus, cpus == 1 ? "" : "s");
}

static void describe_word(struct setting setting, struct buffer *out)
{
    struct slice word = scan_word(&setting.text);
    word = word.length ? word : slice_of(LIMIT_NOT_SET);
    buffer_append(out, word.bytes, word.length);
}

/* Exactly, so that no two read the same. */
static void describe_bytes(struct setting setting, struct buffer *out)
{
    double bytes = scan_number(&setting.text);
    if (bytes >= V1_UNLIMITED)
        buffer_puts(out, LIMIT_NOT_SET);
    else if (fmod(bytes, BYTES_PER_MB) == 0)
        buffer_printf(out, "%.0f MB", bytes / BYTES_PER_MB);
    else if (bytes > 0)
        buffer_printf(out, "%.0f bytes", bytes);
}

static void describe_disks(struct setting setting, struct buffer *out)
{
    bool keyed = cgroup_is_unified(setting.cgroup, setting.index);
    for (struct slice line; scan_until(&setting.text, '\n', &line);) {
        struct slice device = scan_word(&line), word = scan_word(&line);
        while (keyed && word.length && !slice_drop_prefix(&word, setting.key))
            word = scan_word(&line);
        double value = slice_number(word);
        if (isfinite(value))
            buffer_printf(out, "%s%.0f on %.*s", out->length ? " and " : "", value,
                          (int)device.length, device.bytes);
    }
    buffer_puts(out, out->length ? "" : LIMIT_NOT_SET);
}

#define IN(controller) offsetof(struct hierarchies, controller)
static const struct limit_file {
    size_t hierarchy;
    const char *v1, *v2;
    limit_describer *describe;
    const char *key;
} limit_files[LIMIT_COUNT] = {
    [LIMIT_CPU] = {IN(cpu), "cpu.cfs_quota_us", "cpu.max", describe_quota, NULL},
    [LIMIT_CPU_SET] = {IN(cpuset), "cpuset.cpus", "cpuset.cpus", describe_word, NULL},
    [LIMIT_MEMORY] = {IN(memory), "memory.limit_in_bytes", "memory.max", describe_bytes, NULL},
    [LIMIT_MEMORY_HIGH] = {IN(memory), NULL, "memory.high", describe_bytes, NULL},
    [LIMIT_SWAP] = {IN(memory), NULL, "memory.swap.max", describe_bytes, NULL},
    [LIMIT_MEMORY_AND_SWAP] = {IN(memory), "memory.memsw.limit_in_bytes", NULL, describe_bytes,
                               NULL},
    [LIMIT_PIDS] = {IN(pids), "pids.max", "pids.max", describe_word, NULL},
    [LIMIT_READ_BYTES] = {IN(io), "blkio.throttle.read_bps_device", "io.max", describe_disks,
                          "rbps="},
    [LIMIT_WRITE_BYTES] = {IN(io), "blkio.throttle.write_bps_device", "io.max", describe_disks,
                           "wbps="},
    [LIMIT_READS] = {IN(io), "blkio.throttle.read_iops_device", "io.max", describe_disks, "riops="},
    [LIMIT_WRITES] = {IN(io), "blkio.throttle.write_iops_device", "io.max", describe_disks,
                      "wiops="},
};

void cgroup_read_limits(const struct cgroup *cgroup, struct limit_texts *limits)
{
    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++) {
        const struct limit_file *file = &limit_files[limit];
        int index = *(const int *)((const char *)cgroup->hierarchies + file->hierarchy);
        const char *name = cgroup_is_unified(cgroup, index) ? file->v2 : file->v1;
        struct record record;
        CLEANUP(buffer_free) struct buffer text = {0};
        if (name && cgroup_read_record(cgroup, index, name, &record) == 0)
            file->describe((struct setting){cgroup, index, record.text, file->key}, &text);
        TEXT_COPY(limits->of[limit], text.length && !text.failed ? text.data : "");
    }
}

bool cgroup_file_sets_limit(const char *name)
{
    for (const struct limit_file *file = limit_files; file < limit_files + LIMIT_COUNT; file++) {
        if ((file->v1 && strcmp(name, file->v1) == 0) || (file->v2 && strcmp(name, file->v2) == 0))
            return true;
    }
    return strcmp(name, "cpu.cfs_period_us") == 0;
}
