/* A job's `whatif_cpus` and `sizing`. A limit is one member's, so both are for each member. */
#include "profilefs/analysis/sizing.h"
#include "profilefs/analysis/whatif_cpus.h"

/* A member's row. It has none for CPUs that would change nothing. */
static const struct cpu_choice_row *row_at(const struct member *member, size_t index)
{
    const cpu_choice_rows *rows = &member->profile->whatif_cpus;
    return &rows->items[index < rows->count ? index : rows->count - 1];
}

static bool has_rows(const struct member *member)
{
    return member->state != MEMBER_DOWN && member->profile->whatif_cpus.count > 0;
}

static bool is_server(const struct member *member)
{
    return member->state == MEMBER_RUNNING && has_rows(member) &&
           !isnan(row_at(member, 0)->requests_per_s);
}

/* The mean of all their requests. */
static void add_responses(const member_list *members, size_t index, struct cpu_choice_row *row)
{
    double ms = 0, recorded_ms = 0;
    row->requests_per_s = 0;
    LIST_EACH(member, members) {
        if (!is_server(member))
            continue;
        const struct cpu_choice_row *own = row_at(member, index);
        row->requests_per_s += own->requests_per_s;
        ms += own->requests_per_s * own->predicted_ms;
        recorded_ms += own->requests_per_s * own->predicted_ms * own->speedup;
    }
    row->predicted_ms = ms / row->requests_per_s;
    row->speedup = recorded_ms / ms;
}

/* From the first start to the last end. Each keeps its start, which one that followed would not. */
static void add_runs(const member_list *members, size_t index, struct cpu_choice_row *row)
{
    double first_ms = INFINITY, end_ms = -INFINITY, recorded_end_ms = -INFINITY;
    LIST_EACH(member, members) {
        if (!has_rows(member))
            continue;
        const struct cpu_choice_row *own = row_at(member, index);
        if (member->superseded || !(own->predicted_ms * own->speedup > 0))
            return;
        double start_ms = -member->lag_ms - own->predicted_ms * own->speedup;
        first_ms = fmin(first_ms, start_ms);
        end_ms = fmax(end_ms, start_ms + own->predicted_ms);
        recorded_end_ms = fmax(recorded_end_ms, -member->lag_ms);
    }
    row->predicted_ms = end_ms - first_ms;
    row->speedup = (recorded_end_ms - first_ms) / row->predicted_ms;
}

int merge_whatif_cpus(const member_list *members, struct profile *merged)
{
    profile_clear_table(merged, &schema_tables[TABLE_WHATIF_CPUS]);
    size_t count = 0;
    bool serves = false;
    LIST_EACH(member, members) {
        if (member->state == MEMBER_DOWN || !member->profile->measured[TABLE_WHATIF_CPUS])
            return 0;
        size_t own = member->profile->whatif_cpus.count;
        count = own > count ? own : count;
        serves |= is_server(member);
    }
    for (size_t i = 0; i < count && i < CPU_LIMIT_COUNT; i++) {
        struct cpu_choice_row row = {cpu_limits[i], 0, UNMEASURED, UNMEASURED, 0, UNMEASURED};
        LIST_EACH(member, members) {
            if (serves ? !is_server(member) : !has_rows(member))
                continue;
            const struct cpu_choice_row *own = row_at(member, i);
            row.periods_per_s += own->periods_per_s;
            row.throttled_percent += own->periods_per_s * own->throttled_percent;
        }
        row.throttled_percent /= row.periods_per_s > 0 ? row.periods_per_s : 1;
        (serves ? add_responses : add_runs)(members, i, &row);
        if (LIST_APPEND(&merged->whatif_cpus, row) < 0)
            return -ENOMEM;
    }
    merged->measured[TABLE_WHATIF_CPUS] = count > 0;
    return 0;
}

#define FIRST_FIGURE FIGURE_SIZING_OBSERVED_MS
#define FIGURES (FIGURE_CURRENT_MEMORY_LIMIT + 1 - FIRST_FIGURE)

void sizing_withhold_memory(struct profile *profile)
{
    static const enum figure advice[] = {FIGURE_ADVISED_MEMORY_REQUEST,
                                         FIGURE_ADVISED_MEMORY_LIMIT};
    for (size_t i = 0; i < COUNT_OF(advice); i++) {
        size_t place = advice[i] - FIRST_FIGURE;
        profile->figures.of[advice[i]] = UNMEASURED;
        if (place < profile->sizes.count)
            profile->sizes.items[place].value = UNMEASURED;
    }
}

int sizing_share(struct profile *profile)
{
    for (size_t i = 0; i < FIGURES; i++) {
        if (LIST_APPEND(&profile->sizes, (struct size_row){profile->figures.of[FIRST_FIGURE + i]}))
            return -ENOMEM;
    }
    profile->measured[TABLE_SIZES] = true;
    return 0;
}

void merge_sizing(const member_list *members, struct profile *merged)
{
    profile_clear_table(merged, &schema_tables[TABLE_SIZES]);
    for (size_t i = 0; i < FIGURES; i++) {
        double *most = &merged->figures.of[FIRST_FIGURE + i];
        LIST_EACH(member, members) {
            const size_rows *own = &member->profile->sizes;
            if (i >= own->count || isnan(own->items[i].value)) {
                *most = UNMEASURED;
                break;
            }
            *most = fmax(*most, own->items[i].value);
        }
    }
}
