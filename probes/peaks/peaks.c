/* Starts the programs of peaks.bpf.c, and turns their marks into working sets. */
#include "profilefs/probes/peaks.h"

#include <bpf/bpf.h>
#include <fcntl.h>
#include <peaks.skel.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "probes/bpf/maps.h"
#include "probes/cgroup/files.h"
#include "probes/peaks/layout.h"
#include "profilefs/probes/proc.h"

#define OBJECT_NAME "peaks"
#define RENEWAL_AGES 3

struct peaks {
    struct loaded_object object;
    int marks, usage, read_available;
    _Atomic uint64_t renewal_ns; /* the age up to which an untouched blank is left as it is */
};

int peaks_open(struct peaks **peaks, struct error *error)
{
    struct object_spec spec = {.name = OBJECT_NAME,
                               .needs = "Linux 5.14 with memory cgroups",
                               .events = "the memory tracepoints"};
    spec.bytes = peaks_bpf__elf_bytes(&spec.size);
    struct peaks *opened = object_new(sizeof(*opened), &spec, error);
    if (!opened)
        return -ENOTSUP;
    opened->marks = loader_fd(&opened->object, "marks");
    opened->usage = loader_fd(&opened->object, "usage");
    opened->read_available = loader_fd(&opened->object, "read_available");
    *peaks = opened;
    return 0;
}

void peaks_close(struct peaks *peaks)
{
    object_free(peaks);
}

void peaks_discard(void)
{
    loader_discard(OBJECT_NAME);
}

uint64_t peaks_key(const struct cgroup *cgroup)
{
    CLEANUP(close_fd) int directory = cgroup_open(cgroup, cgroup->hierarchies->memory, O_PATH);
    struct stat status;
    return directory >= 0 && fstat(directory, &status) == 0 ? status.st_ino : 0;
}

static double bytes_of(int64_t pages)
{
    return (double)pages * getpagesize();
}

static uint64_t get_usage(const struct peaks *peaks, enum mark_usage which)
{
    uint64_t value = 0;
    bpf_map_lookup_elem(peaks->usage, &(__u32){which}, &value);
    return value;
}

static void set_usage(const struct peaks *peaks, enum mark_usage which, uint64_t value)
{
    bpf_map_update_elem(peaks->usage, &(__u32){which}, &value, BPF_ANY);
}

/*
 * The blank that it leaves keeps the place, however many cgroups others make. With no mark it gives
 * that blank too. False if something may have been missed.
 */
static bool take(struct peaks *peaks, uint64_t key, struct mark *mark)
{
    struct mark blank = {.top = key == NODE_MARK ? INT64_MIN / 2 : 0};
    *mark = blank;
    bpf_map_lookup_elem(peaks->marks, &key, mark);
    blank.made_ns = mark->made_ns;
    blank.asked = true;
    uint64_t now_ns = boot_ns();
    if (memcmp(mark, &blank, sizeof(blank)) == 0 && now_ns < blank.made_ns + peaks->renewal_ns)
        return true;
    blank.made_ns = now_ns & INT64_MAX;
    if (bpf_map_update_elem(peaks->marks, &key, &blank, BPF_ANY) < 0)
        bpf_map_delete_elem(peaks->marks, &key); /* or its peak would count twice */
    return mark->asked || !get_usage(peaks, MARK_REFUSED_NS);
}

static double highest_working_set(const struct mark *mark, struct memory_level then,
                                  struct memory_level now)
{
    double ends = fmax(then.working_set, now.working_set);
    if (!mark->most)
        return ends;

    /* Nothing tells when cache became active or inactive, so the lesser working set counts. */
    double inactive =
        fmax(then.inactive_file, now.inactive_file - bytes_of(mark->added - mark->dropped));
    return isnan(inactive) ? UNMEASURED
                           : fmax(ends, fmin(bytes_of(mark->top) - inactive, bytes_of(mark->most)));
}

double peaks_take(struct peaks *peaks, uint64_t key, struct memory_level then,
                  struct memory_level now)
{
    struct mark mark;
    return key && take(peaks, key, &mark) ? highest_working_set(&mark, then, now) : UNMEASURED;
}

struct memory_peak peaks_look(const struct peaks *peaks, uint64_t key, struct memory_level then,
                              struct memory_level now)
{
    struct mark mark = {0};
    if (key)
        bpf_map_lookup_elem(peaks->marks, &key, &mark);
    if (!key || (!mark.asked && get_usage(peaks, MARK_REFUSED_NS)))
        return (struct memory_peak){UNMEASURED, UNMEASURED};
    return (struct memory_peak){highest_working_set(&mark, then, now), bytes_of(mark.most)};
}

double peaks_take_node(struct peaks *peaks, struct memory_level then, struct memory_level now)
{
    /* Read anew, since the two must be from one moment. */
    struct figures figures;
    figures_clear(&figures);
    node_read_memory(&figures);
    int64_t available = 0;
    LIBBPF_OPTS(bpf_test_run_opts, run, .ctx_in = &available, .ctx_size_in = sizeof(available));
    if (bpf_prog_test_run_opts(peaks->read_available, &run) < 0 || available <= 0)
        return UNMEASURED;

    struct mark mark;
    double ends = fmax(then.working_set, now.working_set);
    if (!take(peaks, NODE_MARK, &mark))
        return UNMEASURED;
    return fmax(ends, figures.of[FIGURE_MEMORY_WORKING_SET_BYTES] + bytes_of(mark.top + available));
}

struct expiry {
    const struct peaks *peaks;
    uint64_t now_ns, age_ns, held;
};

static int expire_mark(const void *key, const void *value, void *context)
{
    struct expiry *expiry = context;
    const struct mark *mark = value;
    uint64_t age_ns = expiry->age_ns + (mark->asked ? expiry->peaks->renewal_ns : 0);
    if (mark->made_ns + age_ns < expiry->now_ns)
        bpf_map_delete_elem(expiry->peaks->marks, key);
    else
        expiry->held++;
    return 0;
}

void peaks_expire(struct peaks *peaks, uint64_t age_ns)
{
    struct expiry expiry = {peaks, boot_ns(), age_ns, 0};
    peaks->renewal_ns = RENEWAL_AGES * age_ns;
    if (map_each(peaks->marks, sizeof(uint64_t), sizeof(struct mark), expire_mark, &expiry) == 0)
        set_usage(peaks, MARKS_HELD, expiry.held);
    if (get_usage(peaks, MARK_REFUSED_NS) + age_ns < expiry.now_ns)
        set_usage(peaks, MARK_REFUSED_NS, 0);
}
