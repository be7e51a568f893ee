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
#include "profilefs/base/index.h"
#include "profilefs/probes/proc.h"

#define OBJECT_NAME "peaks"

/* In windows. An untouched blank is renewed now and then, to show that it is wanted. */
#define UNASKED_LIFE 2.5
#define RENEWAL 4.5

struct peaks {
    struct loaded_object object;
    int marks, usage, read_available;
    _Atomic uint64_t renewal_ns; /* the age up to which an untouched blank is left as it is */

    /* What the last peaks_survey found. */
    struct index touched; /* the keys of the marks that are more than such blanks */
    bool surveyed;        /* no other can have missed anything */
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
    if (peaks)
        index_free(&peaks->touched);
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

static bool is_fresh_blank(const struct peaks *peaks, const struct mark *mark, uint64_t now_ns)
{
    struct mark blank = {.made_ns = mark->made_ns, .asked = true};
    return memcmp(mark, &blank, sizeof(blank)) == 0 && now_ns < mark->made_ns + peaks->renewal_ns;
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
    uint64_t now_ns = boot_ns();
    if (is_fresh_blank(peaks, mark, now_ns))
        return true;
    blank.made_ns = now_ns & INT64_MAX;
    blank.asked = true;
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

struct survey {
    struct peaks *peaks;
    uint64_t now_ns, life_ns, held;
};

static int survey_mark(const void *key, const void *value, void *context)
{
    struct survey *survey = context;
    struct peaks *peaks = survey->peaks;
    const struct mark *mark = value;
    uint64_t life_ns = survey->life_ns + (mark->asked ? peaks->renewal_ns : 0);
    if (mark->made_ns + life_ns < survey->now_ns)
        bpf_map_delete_elem(peaks->marks, key);
    else
        survey->held++;
    if (!is_fresh_blank(peaks, mark, survey->now_ns))
        peaks->surveyed &= index_set(&peaks->touched, *(const uint64_t *)key, 1) == 0;
    return 0;
}

void peaks_survey(struct peaks *peaks, uint64_t window_ns)
{
    struct survey survey = {peaks, boot_ns(), (uint64_t)(UNASKED_LIFE * (double)window_ns), 0};
    peaks->renewal_ns = (uint64_t)(RENEWAL * (double)window_ns);
    index_free(&peaks->touched);
    uint64_t refused_ns = get_usage(peaks, MARK_REFUSED_NS);
    peaks->surveyed = !refused_ns;
    if (map_each(peaks->marks, sizeof(uint64_t), sizeof(struct mark), survey_mark, &survey) == 0)
        set_usage(peaks, MARKS_HELD, survey.held);
    else
        peaks->surveyed = false;
    if (refused_ns && get_usage(peaks, MARK_REFUSED_NS) + survey.life_ns < survey.now_ns)
        set_usage(peaks, MARK_REFUSED_NS, 0);
}

bool peaks_was_untouched(const struct peaks *peaks, uint64_t key)
{
    return key && peaks->surveyed && !index_get(&peaks->touched, key);
}
