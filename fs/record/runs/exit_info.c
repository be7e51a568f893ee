#include "fs/record/runs/exit_info.h"

#include <signal.h>
#include <string.h>
#include <sys/wait.h>

/* Processes that end within this time of each other count as one exit: the oldest's. */
#define TOGETHER_NS NS_PER_SECOND

/* An exit so long before the end did not cause it: the last process was moved out. */
#define UNRELATED_NS (5 * NS_PER_SECOND)

void exit_info_reset(struct exit_info *info, uint64_t serial, bool new_cgroup)
{
    double so_far = new_cgroup ? 0 : UNMEASURED;
    *info = (struct exit_info){.serial = serial, .oom_kills = so_far, .untraced_cpu_us = so_far};
}

static bool outranks_main(const struct exit_info *info, const struct process_record *process,
                          bool is_init)
{
    if (is_init != info->main_is_init)
        return is_init;
    if (!info->main_end_ns || process->end_ns > info->main_end_ns + TOGETHER_NS)
        return true;
    return process->start_ns < info->main_start_ns &&
           process->end_ns + TOGETHER_NS >= info->main_end_ns;
}

void exit_info_note_process(struct exit_info *info, const struct process_record *process,
                            enum runtime runtime)
{
    if (process->oom_killed && process->end_ns > info->oom_kill_ns)
        info->oom_kill_ns = process->end_ns;

    bool confined = runtime_confines(runtime);
    bool is_init = confined && process->namespace_init;
    bool runtime_stage = confined && !is_init && strncmp(process->command, "runc:[", 6) == 0;
    /* It holds a Slurm job's extern step open, and is killed however well the job went. */
    bool stopped =
        process->wait_status == SIGKILL || (process->wait_status == SIGTERM && !process->uid);
    bool placeholder =
        runtime == RUNTIME_SLURM && stopped && strcmp(process->command, "sleep") == 0;
    if (runtime_stage || placeholder || !outranks_main(info, process, is_init))
        return;
    info->main_start_ns = process->start_ns;
    info->main_status = process->wait_status;
    info->main_is_init = is_init;
    info->main_end_ns = process->end_ns;
}

static double traced_cpu_us(const struct profile *profile)
{
    return profile->measured[TABLE_BLOCKED] ? profile->blocked.total_ms[STATE_RUNNING] * 1e3
                                            : UNMEASURED;
}

void exit_info_note_sample(struct exit_info *info, const struct profile *sample, uint64_t now_ns)
{
    double oom_kills = sample->figures.of[FIGURE_MEMORY_OOM_KILLS];
    double untraced = sample->figures.of[FIGURE_CPU_USAGE_US] - traced_cpu_us(sample);
    if (oom_kills > info->oom_kills)
        info->counted_kill_ns = now_ns;
    if (!isnan(oom_kills))
        info->oom_kills = oom_kills;
    /* Far less than was traced is the count of a new cgroup at its path, not yet discovered. */
    if (untraced >= -traced_cpu_us(sample) / 2)
        info->untraced_cpu_us = untraced;
}

static void find_reason(const struct exit_info *info, uint64_t ended_ns, const struct profile *last,
                        struct run_row *run)
{
    int status = info->main_status;
    bool known = info->main_end_ns && info->main_end_ns + UNRELATED_NS > ended_ns;
    /* Its own kill, or that of a child, whose failure a shell or an init passes on. */
    bool traced_oom = info->oom_kill_ns && info->oom_kill_ns + TOGETHER_NS > info->main_end_ns;
    /* A window may end between the kill and the end of the run. */
    bool counted_oom = last->figures.of[FIGURE_MEMORY_OOM_KILLS] > info->oom_kills ||
                       (info->counted_kill_ns && info->counted_kill_ns + TOGETHER_NS > ended_ns);

    if (known ? traced_oom && status != 0 : counted_oom)
        TEXT_COPY(run->reason, "oom");
    else if (!known)
        TEXT_COPY(run->reason, "unknown");
    else if (WIFSIGNALED(status))
        (void)snprintf(run->reason, sizeof(run->reason), "signal:%d", WTERMSIG(status));
    else
        (void)snprintf(run->reason, sizeof(run->reason), "exit:%d", WEXITSTATUS(status));
}

void exit_info_conclude(struct exit_info *info, uint64_t ended_ns, struct profile *last,
                        struct run_row *run)
{
    find_reason(info, ended_ns, last, run);
    TEXT_COPY(info->last_reason, run->reason);
    /* Without the split by mode it is the tracer's, which need fill in only the last window. */
    double *usage = &last->figures.of[FIGURE_CPU_USAGE_US];
    double made_up = round(traced_cpu_us(last) + info->untraced_cpu_us);
    if (isnan(*usage) || (isnan(last->figures.of[FIGURE_CPU_USER_US]) && made_up >= 0))
        *usage = made_up;
    info->last_cpu_us = *usage;

    exit_info_note_sample(info, last, ended_ns);
    info->main_end_ns = info->oom_kill_ns = info->counted_kill_ns = 0;
    info->main_is_init = false;
}
