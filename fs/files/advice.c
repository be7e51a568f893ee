#include "fs/files/advice.h"

#include <string.h>

#include "profilefs/analysis/quota.h"
#include "profilefs/probes/runtimes.h"

/*
 * A line is made of pieces, each with at most one figure, and left out if that is. In a piece, the
 * figure takes the place of the @.
 */
enum amount {
    PLAIN,
    CPU_LIMIT,
    CPU_WHOLE,
    CPU_PERCENT,
    CPU_QUOTA_US,
    CPU_MILLI,
    REQUEST_MILLI,
    MEMORY_LIMIT,
    MEMORY_REQUEST,
    AMOUNT_COUNT
};

struct piece {
    enum amount amount;
    const char *text;
};
#define PIECES(...) ((const struct piece[]){__VA_ARGS__, {PLAIN, NULL}})

#define FLAGS                                                                                      \
    PIECES({CPU_LIMIT, "--cpus=@ "}, {MEMORY_LIMIT, "--memory=@m "},                               \
           {MEMORY_REQUEST, "--memory-reservation=@m"})
#define PROPERTIES                                                                                 \
    PIECES({CPU_PERCENT, "CPUQuota=@%\n"}, {MEMORY_LIMIT, "MemoryMax=@M\n"},                       \
           {MEMORY_REQUEST, "MemoryLow=@M"})

static const struct piece *const forms[] = {
    [RUNTIME_DOCKER] = FLAGS,
    [RUNTIME_PODMAN] = FLAGS,
    [RUNTIME_CONTAINERD] = FLAGS,
    [RUNTIME_KUBERNETES] =
        PIECES({PLAIN, "resources:\n  requests: {"}, {REQUEST_MILLI, "cpu: @m, "},
               {MEMORY_REQUEST, "memory: @Mi"}, {PLAIN, "}\n  limits: {"}, {CPU_MILLI, "cpu: @m, "},
               {MEMORY_LIMIT, "memory: @Mi"}, {PLAIN, "}"}),
    [RUNTIME_SYSTEMD] = PROPERTIES,
    [RUNTIME_NSPAWN] = PROPERTIES,
    [RUNTIME_NOMAD] = PIECES({PLAIN, "resources {"}, {CPU_WHOLE, "\n  cores = @"},
                             {MEMORY_LIMIT, "\n  memory = @"}, {PLAIN, "\n}"}),
    [RUNTIME_SLURM] =
        PIECES({CPU_WHOLE, "#SBATCH --cpus-per-task=@  # divided by its tasks on a node\n"},
               {MEMORY_LIMIT, "#SBATCH --mem=@M"}),
};

/* The others take the kernel's own settings, under one name or another. */
static const struct piece *const lxc_forms[] = {
    PIECES({CPU_QUOTA_US, "lxc.cgroup.cpu.cfs_quota_us = @\n"},
           {MEMORY_LIMIT, "lxc.cgroup.memory.limit_in_bytes = @M"}),
    PIECES({CPU_QUOTA_US, "lxc.cgroup2.cpu.max = @ 100000\n"},
           {MEMORY_LIMIT, "lxc.cgroup2.memory.max = @M"}),
};
static const struct piece *const cgroup_forms[] = {
    PIECES({CPU_QUOTA_US, "cpu.cfs_quota_us=@ "}, {MEMORY_LIMIT, "memory.limit_in_bytes=@M"}),
    PIECES({CPU_QUOTA_US, "cpu.max='@ 100000' "}, {MEMORY_LIMIT, "memory.max=@M"}),
};

static const struct piece *form_of(const struct profile *profile)
{
    const char *name = profile->texts[TEXT_RUNTIME] ?: "";
    bool on_v2 = profile->figures.of[FIGURE_CGROUP_VERSION] != 1;
    for (enum runtime runtime = 0; runtime < COUNT_OF(forms); runtime++) {
        if (forms[runtime] && strcmp(name, runtime_name(runtime)) == 0)
            return forms[runtime];
    }
    return (strcmp(name, runtime_name(RUNTIME_LXC)) == 0 ? lxc_forms : cgroup_forms)[on_v2];
}

/* What would have come between a piece and the next, which is missing. */
static void drop_separator(struct buffer *out, size_t start)
{
    while (out->length > start && strchr(", \n", out->data[out->length - 1]))
        out->length--;
}

void put_advice(const struct profile *profile, struct buffer *out)
{
    const double *figures = profile->figures.of;
    double cpus = figures[FIGURE_ADVISED_CPU_LIMIT];
    const double amounts[AMOUNT_COUNT] = {
        [CPU_LIMIT] = cpus,
        [CPU_WHOLE] = ceil(cpus),
        [CPU_PERCENT] = round(cpus * 100),
        [CPU_QUOTA_US] = round(cpus * PERIOD_MS * 1e3),
        [CPU_MILLI] = round(cpus * 1e3),
        [REQUEST_MILLI] = round(figures[FIGURE_ADVISED_CPU_REQUEST] * 1e3),
        [MEMORY_LIMIT] = ceil(figures[FIGURE_ADVISED_MEMORY_LIMIT] / BYTES_PER_MB),
        [MEMORY_REQUEST] = ceil(figures[FIGURE_ADVISED_MEMORY_REQUEST] / BYTES_PER_MB),
    };
    if (!isfinite(cpus) && !isfinite(amounts[MEMORY_LIMIT]))
        return;
    size_t start = out->length;
    for (const struct piece *piece = form_of(profile); piece->text; piece++) {
        int before = (int)strcspn(piece->text, "@");
        if (piece->amount == PLAIN) {
            drop_separator(out, start);
            buffer_puts(out, piece->text);
        } else if (isfinite(amounts[piece->amount])) {
            buffer_printf(out, "%.*s%.10g%s", before, piece->text, amounts[piece->amount],
                          piece->text + before + 1);
        }
    }
    drop_separator(out, start);
    buffer_puts(out, "\n");
}
