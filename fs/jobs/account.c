#include "fs/jobs/account.h"

#include "profilefs/schema/tables.h"

#define AMOUNT_MAX 0x1p53
#define TIME_MAX_MS 1e14

const char *const outcome_names[OUTCOME_COUNT] = {
    "exited", "completed", "interrupted", "terminated", "failed",
    "killed", "oom",       "down",        "frozen",     "running"};

/* Each is written as a whole number of its unit, or as a dash. New ones go last. */
static const struct {
    size_t offset;
    double unit, most;
} numbers[] = {
    {offsetof(struct account, began_ms), 1, TIME_MAX_MS},
    {offsetof(struct account, elapsed_ms), 1, TIME_MAX_MS},
    {offsetof(struct account, uid), 1, UINT32_MAX},
    {offsetof(struct account, cpus), 1e-3, AMOUNT_MAX},
    {offsetof(struct account, cpu_used_ms), 1, AMOUNT_MAX},
    {offsetof(struct account, cpu_wait_ms), 1, AMOUNT_MAX},
    {offsetof(struct account, memory_bytes), 1024, AMOUNT_MAX},
    {offsetof(struct account, peak_bytes), 1024, AMOUNT_MAX},
    {offsetof(struct account, claimed_nodes), 1, UINT32_MAX},
    {offsetof(struct account, claimed_cpus), 1, UINT32_MAX},
    {offsetof(struct account, claimed_memory_bytes), BYTES_PER_MB, AMOUNT_MAX},
    {offsetof(struct account, array_job), 1, UINT32_MAX},
    {offsetof(struct account, array_task), 1, UINT32_MAX},
    {offsetof(struct account, frozen_ms), 1, TIME_MAX_MS},
};

static double *number_in(const struct account *account, size_t index)
{
    return (double *)((char *)account + numbers[index].offset);
}

struct account account_new(void)
{
    struct account account = {.outcome = OUTCOME_EXITED};
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        *number_in(&account, i) = UNMEASURED;
    account.began_ms = account.elapsed_ms = 0;
    return account;
}

void account_write(const struct account *account, struct buffer *out)
{
    buffer_printf(out, "%u %u", (unsigned)account->outcome, account->flags);
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        double units = round(*number_in(account, i) / numbers[i].unit);
        if (units >= 0 && units <= numbers[i].most)
            buffer_printf(out, " %.0f", fabs(units));
        else
            buffer_puts(out, " -");
    }
}

static bool scan_at_most(struct slice *rest, double most, uint64_t *value)
{
    return scan_integer(rest, value) && (double)*value <= most;
}

bool account_parse(struct slice text, struct account *account)
{
    uint64_t outcome, flags, units;
    if (!scan_integer(&text, &outcome) || !scan_at_most(&text, UINT32_MAX, &flags))
        return false;
    account->outcome = outcome < OUTCOME_COUNT ? (enum outcome)outcome : OUTCOME_EXITED;
    account->flags = (unsigned)flags;
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        *number_in(account, i) = scan_at_most(&text, numbers[i].most, &units)
                                     ? (double)units * numbers[i].unit
                                     : UNMEASURED;
    return !isnan(account_until_ms(account));
}

void account_line_write(const struct account_line *entry, struct buffer *out)
{
    buffer_printf(out, "%.*s %u %.*s %.*s %.0f ", (int)entry->job.length, entry->job.bytes,
                  entry->run, (int)entry->rule.length, entry->rule.bytes,
                  (int)entry->own_rule.length, entry->own_rule.bytes, entry->own_severity * 1000);
    account_write(&entry->account, out);
    buffer_puts(out, "\n");
}

/* The writers escape what else could mislead. */
static bool scan_name(struct slice *rest, size_t size, struct slice *name)
{
    *name = scan_word(rest);
    for (size_t i = 0; i < name->length; i++) {
        if ((unsigned char)name->bytes[i] <= ' ' || name->bytes[i] == '/')
            return false;
    }
    return name->length > 0 && name->length < size;
}

bool account_line_parse(struct slice line, struct account_line *entry)
{
    uint64_t run, thousandths;
    if (!scan_name(&line, NAME_SIZE, &entry->job) || !scan_at_most(&line, UINT32_MAX, &run) ||
        !scan_name(&line, RULE_NAME_SIZE, &entry->rule) ||
        !scan_name(&line, RULE_NAME_SIZE, &entry->own_rule) ||
        !scan_at_most(&line, 1000, &thousandths))
        return false;
    entry->run = (uint32_t)run;
    entry->own_severity = (double)thousandths / 1000;
    return account_parse(line, &entry->account);
}
