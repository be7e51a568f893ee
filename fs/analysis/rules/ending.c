/* How a run ended: a finished one, an empty container's latest, or the worst among a job's. */
#include "profilefs/analysis/ending.h"

#include <signal.h>
#include <string.h>

#include "fs/analysis/rules/variables.h"
#include "profilefs/base/scan.h"

/* Shells and inits pass on a child's death as this status plus the signal. */
#define SIGNAL_STATUS 128
#define LAST_STANDARD_SIGNAL 31

static const char *const manner_words[] = {"clean",  "interrupted", "terminated",
                                           "failed", "killed",      "oom"};

struct ending {
    const char *manner, *signal, *member, *node;
    double status;
    enum manner rank;
};

static enum manner manner_of_signal(int number)
{
    if (number == SIGINT || number == SIGHUP || number == SIGPIPE)
        return MANNER_INTERRUPTED;
    return number == SIGTERM ? MANNER_TERMINATED : MANNER_KILLED;
}

static struct ending parse_reason(const char *reason)
{
    struct ending ending = {.status = UNMEASURED};
    struct slice rest = slice_of(reason ?: "");
    double number = UNMEASURED;
    if (slice_drop_prefix(&rest, "exit:")) {
        ending.status = scan_number(&rest);
        ending.rank = ending.status > 0 ? MANNER_FAILED : MANNER_CLEAN;
        if (ending.status - SIGNAL_STATUS <= LAST_STANDARD_SIGNAL)
            number = ending.status - SIGNAL_STATUS;
    } else if (slice_drop_prefix(&rest, "signal:")) {
        number = scan_number(&rest);
    } else if (slice_is(rest, "oom")) {
        ending.rank = MANNER_OOM;
    } else {
        return ending;
    }
    if (number >= 1 && number < NSIG) {
        ending.rank = manner_of_signal((int)number);
        ending.signal = sigabbrev_np((int)number);
    }
    ending.manner = manner_words[ending.rank];
    return ending;
}

int manner_of_reason(const char *reason)
{
    struct ending ending = parse_reason(reason);
    return ending.manner ? (int)ending.rank : -ENODATA;
}

static struct ending worst_of_members(const member_rows *members)
{
    struct ending worst = parse_reason(NULL);
    LIST_EACH(member, members) {
        struct ending own = parse_reason(member->reason);
        if (!own.manner || (worst.manner && own.rank <= worst.rank))
            continue;
        worst = own;
        worst.member = member->container;
        worst.node = member->node;
    }
    return worst;
}

static struct ending ending_of(const struct evidence *evidence)
{
    const struct profile *profile = evidence->profile;
    if (profile->kind == SUBJECT_JOB)
        return worst_of_members(&profile->members);
    if (!profile_in_state(profile, "empty"))
        return parse_reason(profile->texts[TEXT_EXIT_REASON]);
    const struct run_row *latest = NULL;
    LIST_EACH(run, &profile->runs) {
        if (!latest || run->started > latest->started)
            latest = run;
    }
    return parse_reason(latest ? latest->reason : NULL);
}

static struct value read_ending(const struct variable *variable, const struct evidence *evidence)
{
    struct ending ending = ending_of(evidence);
    return variable->is_text ? text_value(*(const char **)((char *)&ending + variable->index))
                             : number_value(ending.status);
}

int variable_find_in_ending(const char *name, struct variable *variable)
{
    static const struct {
        const char *name;
        size_t offset;
    } texts[] = {{"manner", offsetof(struct ending, manner)},
                 {"signal", offsetof(struct ending, signal)},
                 {"member", offsetof(struct ending, member)},
                 {"node", offsetof(struct ending, node)}};

    *variable = (struct variable){
        read_ending, .sources = SOURCES(SOURCE_INFO, SOURCE_RESTART_HISTORY, SOURCE_MEMBERS)};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        if (strcmp(name, texts[i].name) == 0) {
            variable->is_text = true;
            variable->index = texts[i].offset;
        }
    }
    return variable->is_text || strcmp(name, "status") == 0 ? 0 : -ENOENT;
}
