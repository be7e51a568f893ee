/* The module that records the OOM killer's victims: `oom_history` and `total_oom_kills`. */
#include "profilefs/record/lasting.h"

#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>

#include "fs/record/oom/victims.h"
#include "fs/record/store/clock.h"
#include "profilefs/base/status.h"
#include "profilefs/model/module.h"

#define POLL_MS 1000
#define LOGGED_POLL_MS 10000
#define ROUND_PAUSE_MS 10 /* bounds the cost of a log that never stops */

struct oom {
    pthread_mutex_t lock;
    struct victims victims;
    uint64_t updated_ns; /* 0 until all containers are known */

    pthread_t thread;
    int stop_fd;
    bool following;
};
extern const struct module oom_module;

static struct oom *oom_of(struct model *model)
{
    return model_state(model, &oom_module);
}

static void update(struct oom *oom)
{
    oom->updated_ns = boot_ns();
    if (oom->victims.ledgers.loaded)
        victims_update(&oom->victims);
}

/* Gives whether they are loaded. The store may keep it waiting, so it reads without the lock. */
static bool load(struct oom *oom, struct model *model)
{
    struct ledgers ledgers;
    ledgers_load(&ledgers, model);
    LOCKED(&oom->lock);
    oom->victims.ledgers = ledgers;
    oom->victims.last_watched = ledgers.node.changed;
    if (oom->updated_ns)
        update(oom);
    return ledgers.loaded;
}

/* Reads bring the ledgers up to date too. This is for cgroups that are gone by the next one. */
static void *follow_kills(void *context)
{
    struct oom *oom = context;
    pthread_setname_np(pthread_self(), "oom");
    struct pollfd events[] = {{oom->stop_fd, POLLIN, 0}, {oom->victims.log.fd, POLLIN, 0}};
    for (bool loaded = oom->victims.ledgers.loaded; !loaded;
         loaded = load(oom, oom->victims.ledgers.model)) {
        if (poll(events, 1, POLL_MS) > 0)
            return NULL;
    }
    for (int ms = POLL_MS;
         poll(events, 1, ROUND_PAUSE_MS) <= 0 && (poll(events, 2, ms) < 0 || !events[0].revents);) {
        LOCKED(&oom->lock);
        update(oom);
        /* The log tells of a new kill at once. */
        bool due = events[1].fd < 0 || events[1].revents || oom->victims.recent.count ||
                   oom->victims.save_due;
        ms = due ? POLL_MS : LOGGED_POLL_MS;
    }
    return NULL;
}

static int start(struct model *model, struct error *error)
{
    (void)error;
    struct victims *victims = &oom_of(model)->victims;
    struct error why = {"--no-bpf"};
    if (model_settings(model)->no_bpf)
        oom_trace_discard();
    else
        oom_trace_open(&victims->trace, model_hierarchies(model), &why);
    status_set("oom_trace", "%s%s",
               victims->trace ? "on" : "off: ", victims->trace ? "" : why.text);

    int result = oom_log_open(&victims->log);
    if (result == 0)
        status_set("oom_log", "on");
    else
        status_set("oom_log", "off: cannot read /dev/kmsg: %s", strerror(-result));

    load(oom_of(model), model);
    return 0;
}

static void ready(struct model *model)
{
    struct oom *oom = oom_of(model);
    LOCKED(&oom->lock);
    update(oom);
    oom->stop_fd = eventfd(0, EFD_CLOEXEC);
    oom->following =
        oom->stop_fd >= 0 && pthread_create(&oom->thread, NULL, follow_kills, oom) == 0;
    if (!oom->following)
        close_fd(&oom->stop_fd);
}

static void stop(struct model *model)
{
    struct oom *oom = oom_of(model);
    if (oom->following) {
        eventfd_write(oom->stop_fd, 1);
        pthread_join(oom->thread, NULL);
        close_fd(&oom->stop_fd);
    }
    if (oom->victims.save_due)
        victims_save(&oom->victims);
    oom_trace_close(oom->victims.trace);
    close_fd(&oom->victims.log.fd);
    LIST_FREE(&oom->victims.recent);
    ledgers_free(&oom->victims.ledgers);
}

/* Without the trace, a kill shows only in a cgroup that has the memory controller. */
static bool would_show_kills(const struct oom *oom, const struct container *container,
                             const struct profile *profile)
{
    return oom->victims.trace || !isnan(profile->figures.of[FIGURE_MEMORY_OOM_KILLS]) ||
           !isnan(cgroup_count_oom_kills(&container->cgroup));
}

static double last_kill_of(const struct ledger *ledger)
{
    return ledger->rows.count ? ledger->rows.items[ledger->rows.count - 1].time : UNMEASURED;
}

static void fill(const struct target *target, source_set sources, struct profile *profile)
{
    struct oom *oom = oom_of(target->model);
    if (target->kind == SUBJECT_TASK)
        return;
    LOCKED(&oom->lock);
    if (!oom->victims.ledgers.loaded)
        return;
    if (oom->updated_ns && oom->updated_ns < (target->batch_ns ?: target->now_ns))
        update(oom);
    else if (!oom->updated_ns && target->container)
        victims_update_ended(&oom->victims, target->container);

    struct ledgers *ledgers = &oom->victims.ledgers;
    const struct container *container = target->container;
    const struct ledger *ledger = container ? ledgers_find(ledgers, container) : &ledgers->node;
    if (!ledger && !would_show_kills(oom, container, profile))
        return;
    profile->figures.of[FIGURE_MEMORY_TOTAL_OOM_KILLS] =
        ledger ? ledger->total : ledgers->first_total;
    if (ledger)
        profile->figures.of[FIGURE_MEMORY_LAST_OOM_KILL] = last_kill_of(ledger);
    if (!WANTS(sources, SOURCE_OOM_HISTORY))
        return;
    bool complete = true;
    for (size_t i = 0; ledger && i < ledger->rows.count; i++)
        complete &= LIST_APPEND(&profile->oom_history, ledger->rows.items[i]) == 0;
    profile->measured[TABLE_VICTIMS] = complete;
}

static void on_renamed(struct model *model, const struct change *change)
{
    struct oom *oom = oom_of(model);
    LOCKED(&oom->lock);
    ledgers_rename(&oom->victims.ledgers, change->container, change->old_name);
    victims_save(&oom->victims);
}

/* Saves are paced, and the next worker could not place the kills of a cgroup that has gone. */
static void on_ended(struct model *model, const struct change *change)
{
    struct oom *oom = oom_of(model);
    LOCKED(&oom->lock);
    const struct ledger *ledger = ledgers_find(&oom->victims.ledgers, change->container);
    if (ledger && ledger->unsaved)
        victims_save(&oom->victims);
}

int oom_list_recent(struct model *model, lasting_list *list)
{
    struct oom *oom = oom_of(model);
    double since = unix_seconds_at(boot_ns()) - (double)HOUR;
    LOCKED(&oom->lock);
    for (const struct ledger *ledger = oom->victims.ledgers.named; ledger;
         ledger = ledger->hh.next) {
        if (ledger->changed < since)
            continue;
        /* Of two owners, the later to have used the name stands for it. */
        struct lasting_counts *counts = lasting_counts_of(list, ledger->key.name);
        if (!counts)
            return -ENOMEM;
        counts->kills = ledger->total;
        counts->last_kill = last_kill_of(ledger);
        counts->in_pod = ledger->in_pod;
    }
    return 0;
}

const struct module oom_module = {
    .state_size = sizeof(struct oom),
    .start = start,
    .ready = ready,
    .stop = stop,
    .sources = SOURCE_LIST(SOURCE_OOM_KILLS, SOURCE_OOM_HISTORY),
    .fill = fill,
    .on[CHANGE_RENAMED] = on_renamed,
    .on[CHANGE_ENDED] = on_ended,
};
