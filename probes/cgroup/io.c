/* A cgroup's block I/O. */
#include "probes/cgroup/files.h"
#include "probes/proc/process.h"
#include "profilefs/base/status.h"

#define COVERAGE_FRESH_NS NS_PER_SECOND

/* Takes "MAJOR:MINOR" from a line. A volume's I/O is charged again on the disks below it. */
static bool starts_with_disk(struct slice *line)
{
    struct slice device = scan_word(line), first;
    uint64_t major, minor;
    return scan_until(&device, ':', &first) && scan_integer(&first, &major) &&
           scan_integer(&device, &minor) && !disk_is_stacked((unsigned)major, (unsigned)minor);
}

static int read_unified(const struct cgroup *cgroup, double *figures)
{
    static const struct {
        const char *prefix;
        enum figure figure;
    } keys[] = {{"rbytes=", FIGURE_IO_READ_BYTES},
                {"wbytes=", FIGURE_IO_WRITE_BYTES},
                {"rios=", FIGURE_IO_READ_OPS},
                {"wios=", FIGURE_IO_WRITE_OPS}};
    CLEANUP(buffer_free) struct buffer text = {0};
    int result = cgroup_read_buffer(cgroup, cgroup->hierarchies->io, "io.stat", &text);
    if (result < 0)
        return result;

    for (size_t i = 0; i < COUNT_OF(keys); i++)
        figures[keys[i].figure] = 0;
    for (struct slice rest = slice_of_buffer(&text), line, word; scan_until(&rest, '\n', &line);) {
        for (bool counts = starts_with_disk(&line); counts && scan_until(&line, ' ', &word);) {
            for (size_t i = 0; i < COUNT_OF(keys); i++) {
                if (slice_drop_prefix(&word, keys[i].prefix))
                    figures[keys[i].figure] += slice_number(word);
            }
        }
    }
    return 0;
}

static int read_v1(const struct cgroup *cgroup, const char *file, double *reads, double *writes)
{
    CLEANUP(buffer_free) struct buffer text = {0};
    int result = cgroup_read_buffer(cgroup, cgroup->hierarchies->io, file, &text);
    if (result < 0)
        return result;

    *reads = *writes = 0;
    for (struct slice rest = slice_of_buffer(&text), line; scan_until(&rest, '\n', &line);) {
        struct slice tail = line;
        scan_skip_words(&tail, 1);
        struct slice operation = scan_word(&tail);
        double amount = scan_number(&tail);
        bool reading = slice_is(operation, "Read");
        if ((reading || slice_is(operation, "Write")) && amount > 0 && starts_with_disk(&line))
            *(reading ? reads : writes) += amount;
    }
    return 0;
}

static bool lists_device(struct slice text, const char *device)
{
    for (struct slice line; scan_until(&text, '\n', &line);) {
        if (slice_is(scan_word(&line), device))
            return true;
    }
    return false;
}

bool blkio_counts_every_disk(const struct hierarchies *hierarchies)
{
    CLEANUP(buffer_free) struct buffer counted = {0};
    struct cgroup root = {hierarchies, 1U << hierarchies->io, "/"};
    cgroup_read_buffer(&root, hierarchies->io, "blkio.throttle.io_serviced", &counted);

    CLEANUP(buffer_free) struct buffer disks = {0};
    sysroot_read(&disks, "/proc/diskstats");
    struct disk disk;
    for (struct slice rest = slice_of_buffer(&disks); scan_used_disk(&rest, &disk);) {
        char device[24];
        snprintf(device, sizeof(device), "%u:%u", disk.major, disk.minor);
        if (lists_device(slice_of_buffer(&counted), device))
            continue;
        status_set("cgroup_io",
                   "limited: cgroup v1 does not count disk %s until '%s 0' is written to any "
                   "blkio.throttle.read_bps_device",
                   device, device);
        return false;
    }
    status_set("cgroup_io", "on");
    return true;
}

void blkio_drop_uncounted(struct blkio_coverage *coverage, const struct hierarchies *hierarchies,
                          struct figures *figures)
{
    double *of = figures->of;
    if (hierarchies->io == hierarchies->unified ||
        of[FIGURE_IO_READ_BYTES] + of[FIGURE_IO_WRITE_BYTES] != 0)
        return;

    uint64_t now = boot_ns();
    LOCKED(&coverage->lock);
    if (now >= coverage->checked_ns + COVERAGE_FRESH_NS) {
        coverage->complete = blkio_counts_every_disk(hierarchies);
        coverage->checked_ns = now;
    }
    if (!coverage->complete) {
        of[FIGURE_IO_READ_BYTES] = of[FIGURE_IO_WRITE_BYTES] = UNMEASURED;
        of[FIGURE_IO_READ_OPS] = of[FIGURE_IO_WRITE_OPS] = UNMEASURED;
    }
}

int cgroup_read_io(const struct cgroup *cgroup, struct figures *figures)
{
    double *of = figures->of;
    if (cgroup_is_unified(cgroup, cgroup->hierarchies->io))
        return read_unified(cgroup, of);

    int result = read_v1(cgroup, "blkio.throttle.io_service_bytes_recursive",
                         &of[FIGURE_IO_READ_BYTES], &of[FIGURE_IO_WRITE_BYTES]);
    if (result < 0)
        return result;
    if (of[FIGURE_IO_READ_BYTES] + of[FIGURE_IO_WRITE_BYTES] > 0)
        return read_v1(cgroup, "blkio.throttle.io_serviced_recursive", &of[FIGURE_IO_READ_OPS],
                       &of[FIGURE_IO_WRITE_OPS]);
    of[FIGURE_IO_READ_OPS] = of[FIGURE_IO_WRITE_OPS] = 0;
    return 0;
}
