#include "fs/jobs/share_account.h"

#include "fs/jobs/latest_run.h"
#include "profilefs/analysis/ending.h"
#include "profilefs/model/measure.h"
#include "profilefs/sources/allocation.h"
#include "profilefs/sources/diagnosis.h"

source_set account_sources(void)
{
    return SOURCES(SOURCE_INFO, SOURCE_UPTIME, SOURCE_CPU, SOURCE_BLOCKED, SOURCE_EFFICIENCY,
                   SOURCE_OOM_KILLS);
}

static void take_claim(const struct slurm_claim *claim, struct account *account)
{
    account->claimed_nodes = claim->nodes;
    account->claimed_cpus = claim->cpus;
    account->claimed_memory_bytes = claim->memory_bytes;
    account->array_job = claim->array_job;
    account->array_task = claim->array_task;
}

/* What is running at one time may all be at its peak. */
static void raise_memory(struct share *share, const struct share_member *renewed)
{
    double given = 0, peak = UNMEASURED;
    LIST_EACH(member, &share->members) {
        double own_peak = member->digest.figures.of[FIGURE_WORKING_SET_PEAK];
        if ((!member->running && member != renewed) || !member->counted)
            continue;
        given += member->memory_bytes;
        peak = isnan(own_peak) ? peak : fmax(peak, 0) + own_peak;
    }
    struct account *account = &share->account;
    account->peak_bytes = fmax(account->peak_bytes, peak);
    /* A Slurm job has one member, whose limit is known the better the later it is read. */
    bool replaces = account->flags & ACCOUNT_SLURM && !isnan(given);
    account->memory_bytes = replaces ? given : fmax(account->memory_bytes, given);
    if (isnan(given) && !(account->flags & ACCOUNT_SLURM))
        share->memory_unlimited = true;
}

static enum outcome outcome_of(const struct profile *digest)
{
    static const enum outcome of_manner[] = {
        [MANNER_CLEAN] = OUTCOME_COMPLETED,       [MANNER_INTERRUPTED] = OUTCOME_INTERRUPTED,
        [MANNER_TERMINATED] = OUTCOME_TERMINATED, [MANNER_FAILED] = OUTCOME_FAILED,
        [MANNER_KILLED] = OUTCOME_KILLED,         [MANNER_OOM] = OUTCOME_OOM};
    int manner = manner_of_reason(digest->texts[TEXT_EXIT_REASON]);
    return manner < 0 ? OUTCOME_EXITED : of_manner[manner];
}

void share_account_member(struct model *model, struct share *share, struct share_member *member,
                          const struct container *container)
{
    struct allocation own = allocation_of(model, container);
    struct account *account = &share->account;
    account->uid = isnan(own.uid) ? account->uid : own.uid;
    if (!isnan(own.claim.nodes))
        take_claim(&own.claim, account);
    account->flags &= ~(unsigned)ACCOUNT_STAYS_HERE;
    account->flags |= (container->batch ? ACCOUNT_BATCH : 0U) |
                      (container->runtime == RUNTIME_SLURM ? ACCOUNT_SLURM : 0U) |
                      (own.has_script ? ACCOUNT_HAS_SCRIPT : 0U) |
                      (own.stays_here ? ACCOUNT_STAYS_HERE : 0U);

    if (account->flags & ACCOUNT_SLURM) {
        account->cpus = isnan(own.cpus) ? account->cpus : own.cpus;
    } else {
        double from_ms = fmax(member->counted_ms, age_ms(share->began_ns, container->started_ns));
        share->held_cpu_ms += own.cpus * fmax(share->age_ms - from_ms, 0);
        member->counted_ms = share->age_ms;
    }
    member->memory_bytes = own.memory_bytes;
    member->counted = true;
    raise_memory(share, member);
    if (!member->running && outcome_of(&member->digest) > share->worst_end)
        share->worst_end = outcome_of(&member->digest);
}

static void add_totals(const struct profile *digest, struct account *account, double *last_kill)
{
    const double *ms = digest->blocked.total_ms;
    account->cpu_used_ms += digest->figures.of[FIGURE_CPU_USAGE_US] / 1e3;
    account->cpu_wait_ms +=
        fmax(ms[STATE_QUEUE_SELF], 0) + ms[STATE_QUEUE_OTHER] + fmax(ms[STATE_THROTTLED], 0);
    *last_kill = fmax(*last_kill, digest->figures.of[FIGURE_MEMORY_LAST_OOM_KILL]);
}

void share_account_update(struct share *share)
{
    struct account *account = &share->account;
    double last_kill = 0;
    bool all_frozen = true, any_sampled = share->earlier;
    account->cpu_used_ms = account->cpu_wait_ms = 0;
    LIST_EACH(member, &share->members) {
        if (member->sampled)
            add_totals(&member->digest, account, &last_kill);
        any_sampled |= member->sampled;
        all_frozen &= !member->running || profile_in_state(&member->digest, "frozen");
    }
    if (share->earlier)
        add_totals(share->earlier, account, &last_kill);

    /* As they will be read back, so that every reader gets the same figures. */
    account->cpu_used_ms = any_sampled ? round(account->cpu_used_ms) : UNMEASURED;
    account->cpu_wait_ms = any_sampled ? round(account->cpu_wait_ms) : UNMEASURED;
    account->began_ms = round(share->began * 1e3);
    if (share->running && all_frozen)
        account->frozen_ms = fmax(account->frozen_ms, 0) + share->age_ms - account->elapsed_ms;
    account->elapsed_ms = share->age_ms;
    if (!(account->flags & ACCOUNT_SLURM))
        account->cpus = share->held_cpu_ms > 0 ? share->held_cpu_ms / share->age_ms : UNMEASURED;
    if (share->memory_unlimited)
        account->memory_bytes = UNMEASURED;
    if (last_kill >= share->began)
        share->worst_end = OUTCOME_OOM;
    account->outcome = !share->running ? share->worst_end
                       : all_frozen    ? OUTCOME_FROZEN
                                       : OUTCOME_RUNNING;
}

int share_write_line(struct model *model, const struct share *share, struct buffer *out)
{
    source_set sources = measure_needs(model, SUBJECT_JOB, SOURCES(SOURCE_DIAGNOSIS));
    heard_shares run = {&(struct heard_share){.share = share, .local = true}, 1, 1};
    CLEANUP(profile_free) struct profile profile;
    profile_init(&profile, SUBJECT_JOB);
    int result = run_merge(&run, sources, &profile);
    if (result < 0)
        return result;
    struct worst_finding own = diagnosis_worst(model, &profile);
    result = run_show_efficiency(&run, &profile);
    struct account_line line = {.job = slice_of(share->job),
                                .run = (uint32_t)share->run,
                                .rule = slice_of(diagnosis_worst(model, &profile).rule),
                                .own_rule = slice_of(own.rule),
                                .own_severity = own.severity,
                                .account = share->account};
    if (result == 0)
        account_line_write(&line, out);
    return out->failed ? -ENOMEM : result;
}
