/* The counters of every container and of the node, and who pays for them. */
#include "profilefs/sources/counters.h"

#include "fs/sources/counters/set_file.h"
#include "profilefs/base/pace.h"
#include "profilefs/base/status.h"
#include "profilefs/model/module.h"

_Static_assert(CONTAINER_SLOTS < SET_PLACES, "each container and the node need a place");

/* The counters of a run that ends are encoded on the thread that discovers containers. */
static const struct pace_rule ending_rule = {
    .factor = 20, .burst_ns = 6 * NS_PER_SECOND, .longest_wait_ns = 6 * NS_PER_SECOND};

struct counter_sets {
    pthread_mutex_t lock;
    struct set_file file;
    struct budget budget;
    struct holder {
        struct payer payer;
        bool charged; /* this worker has put the set in the budget */
    } holders[SET_PLACES];
    struct index endings; /* by tenant: the `paid_ns` of a pace */
    pthread_t ending;     /* the thread that is measuring a last profile, or 0 */
};
extern const struct module counters_module;

static struct counter_sets *sets_of(struct model *model)
{
    return model_state(model, &counters_module);
}

/* Here and below, a container that is NULL is the node. */
static struct set_key key_of(const struct container *container)
{
    return container ? (struct set_key){container->instance, hash_text(container->cgroup.path) | 1}
                     : (struct set_key){UINT64_MAX, 2};
}

static bool is_own_tenant(const struct container *container)
{
    return container->tenant == tenant_of(0, container->serial);
}

static struct payer payer_of(const struct container *container, uid_t user)
{
    if (!container)
        return (struct payer){tenant_of(user, 0), user ? POOL_USERS_ON_NODE : POOL_ROOT_ON_NODE};
    return (struct payer){container->tenant,
                          is_own_tenant(container) ? POOL_ROOTS_CONTAINERS : POOL_OTHER_CONTAINERS};
}

static struct room room_of(const struct counter_set *set)
{
    struct room room = {0};
    for (uint32_t i = 0; i < set->count; i++)
        counter_set_weigh(set, i, &room);
    return room;
}

/* Puts what an earlier worker has left in the budget, whether or not it fits. */
static void charge(struct counter_sets *sets, const struct container *container,
                   const struct counter_set *set)
{
    for (uint32_t i = 0; i < set->count; i++) {
        struct room room = {0};
        counter_set_weigh(set, i, &room);
        budget_take(&sets->budget, payer_of(container, set->counters[i].user), &room);
    }
}

/* With the lock held. `*set` is NULL, and `*place` NO_PLACE, if it has reported nothing. */
static int find_set(struct counter_sets *sets, const struct container *container, uint32_t *place,
                    struct stretch **set)
{
    *place = set_file_find(&sets->file, key_of(container));
    *set = set_file_map(&sets->file, *place);
    if (!*set)
        return *place == NO_PLACE && sets->file.directory ? 0 : -ENOMEM;
    if (!sets->holders[*place].charged) {
        sets->holders[*place] = (struct holder){payer_of(container, 0), true};
        charge(sets, container, &(*set)->now);
    }
    return 0;
}

static struct stretch *set_of(struct counter_sets *sets, const struct container *container)
{
    uint32_t place;
    struct stretch *set;
    find_set(sets, container, &place, &set);
    return set;
}

/* Every line of metrics.prom repeats its container's name, so a longer one needs more room. */
static bool pay_for_name(struct counter_sets *sets, const struct container *container,
                         uint32_t place, struct counter_set *set)
{
    uint32_t bytes = label_bytes(container->name);
    if (bytes <= set->container_bytes)
        return true;
    struct payer payer = sets->holders[place].payer;
    uint64_t series = set->count + (TIMER_SERIES - 1) * set->timers;
    struct room more = {.of[ROOM_TEXT] = series * (bytes - set->container_bytes)};
    struct room left = budget_left(&sets->budget, payer);
    if (!room_holds(&left, &more))
        return false;
    set->container_bytes = bytes;
    budget_take(&sets->budget, payer, &more);
    return true;
}

static int count_write(struct counter_sets *sets, const struct container *container,
                       struct counter_write *write)
{
    uint32_t place;
    struct stretch *set;
    int result = find_set(sets, container, &place, &set);
    if (result < 0 || (set && counter_set_has_write(&set->now, write->id)))
        return result;

    struct payer payer =
        set && container ? sets->holders[place].payer : payer_of(container, write->user);
    write->allowed = budget_left(&sets->budget, payer);
    struct counter_journal *journal = &sets->file.directory->journal;
    result = counter_set_stage(set ? &set->now : NULL, write, journal);
    /* A container gets no memory until it has a name. */
    if (result < 0 || journal->staged.count == 0)
        return result;

    if (!set) {
        place = set_file_add(&sets->file, key_of(container));
        if (place == NO_PLACE)
            return -ENOMEM;
        sets->holders[place] = (struct holder){payer, true};
    } else if (set->run_ended_ns) {
        counter_set_mark(&set->now, &set->earlier);
        __atomic_store_n(&set->run_ended_ns, 0, __ATOMIC_RELEASE);
    }
    set_file_commit(&sets->file, place);
    if (write->added.of[ROOM_NAMES])
        budget_take(&sets->budget, payer, &write->added);
    return 0;
}

int counters_report(struct model *model, const struct subject *subject, uid_t user,
                    const char *lines, size_t length, uint64_t write_id)
{
    struct counter_sets *sets = sets_of(model);
    struct counter_write write = {lines, length, .id = write_id};
    struct container container;
    bool on_node = subject->kind == SUBJECT_NODE;
    LOCKED(&sets->lock);
    /* Looked up under the lock, so that it cannot be removed between this and the write. */
    int result = on_node ? 0 : container_by_name(model, subject->name, &container);
    if (result < 0)
        return result;
    if (on_node)
        write.user = user;
    else
        write.container_bytes = label_bytes(container.name);
    result = count_write(sets, on_node ? NULL : &container, &write);
    if (result < 0)
        status_count("statsd_refused", 1);
    return result;
}

static int start(struct model *model, struct error *error)
{
    (void)error;
    struct counter_sets *sets = sets_of(model);
    status_set("statsd", set_file_open(&sets->file) == 0 ? "on" : "off: no shared memory");
    status_count("statsd_refused", 0);
    status_count("statsd_left_out", 0);
    set_of(sets, NULL);
    return 0;
}

static void on_added(struct model *model, const struct change *change)
{
    struct counter_sets *sets = sets_of(model);
    LOCKED(&sets->lock);
    set_of(sets, change->container);
}

/* Frees the sets of cgroups that went while no worker knew them. */
static void ready(struct model *model)
{
    struct counter_sets *sets = sets_of(model);
    LOCKED(&sets->lock);
    for (uint32_t place = 0; sets->file.places.count && place < SET_PLACES; place++) {
        if (!sets->holders[place].charged)
            set_file_remove(&sets->file, place);
    }
}

static void stop(struct model *model)
{
    struct counter_sets *sets = sets_of(model);
    LOCKED(&sets->lock);
    set_file_close(&sets->file);
    budget_free(&sets->budget);
    index_free(&sets->endings);
}

static bool pay_for_ending(struct counter_sets *sets, tenant_id tenant,
                           const struct counter_set *set)
{
    struct pace pace = {index_get(&sets->endings, tenant)};
    uint64_t now_ns = boot_ns();
    if (pace_wait_ns(&pace, &ending_rule, now_ns) > 0)
        return false;
    pace_charge(&pace, &ending_rule, now_ns, counter_set_encoding_ns(set));
    (void)index_set(&sets->endings, tenant, pace.paid_ns);
    return true;
}

static bool is_paid_for(struct counter_sets *sets, const struct target *target, uint32_t place,
                        struct counter_set *set)
{
    const struct container *container = target->container;
    if (container && pthread_equal(sets->ending, pthread_self()))
        return pay_for_ending(sets, container->tenant, set);
    return !container || !target->batch_ns || pay_for_name(sets, container, place, set);
}

static void fill(const struct target *target, source_set sources, struct profile *profile)
{
    (void)sources;
    if (target->kind == SUBJECT_TASK)
        return;
    profile_clear_table(profile, &schema_tables[TABLE_COUNTERS]);
    struct counter_sets *sets = sets_of(target->model);
    LOCKED(&sets->lock);
    uint32_t place;
    struct stretch *set;
    int result = find_set(sets, target->container, &place, &set);
    if (set && !is_paid_for(sets, target, place, &set->now)) {
        status_count("statsd_left_out", 1);
        result = -ENOSPC;
    } else if (set) {
        result = counter_set_list(&set->now, &profile->counters);
    }
    if (result < 0)
        profile_clear_table(profile, &schema_tables[TABLE_COUNTERS]);
    profile->measured[TABLE_COUNTERS] = result == 0;
    profile->counters_cut = result < 0;
}

static void on_ending(struct model *model, const struct change *change)
{
    (void)change;
    struct counter_sets *sets = sets_of(model);
    LOCKED(&sets->lock);
    sets->ending = pthread_self();
}

static void on_ended(struct model *model, const struct change *change)
{
    struct counter_sets *sets = sets_of(model);
    LOCKED(&sets->lock);
    sets->ending = 0;
    struct stretch *set = set_of(sets, change->container);
    if (set && !set->run_ended_ns)
        set->run_ended_ns = change->container->ended_ns;
}

static void narrow_to_run(struct model *model, const struct container *container,
                          struct profile *profile)
{
    struct counter_sets *sets = sets_of(model);
    if (!profile->counters.count)
        return;
    LOCKED(&sets->lock);
    const struct stretch *set = set_of(sets, container);
    if (!set)
        return;
    bool wrote_nothing = set->run_ended_ns && set->run_ended_ns <= container->started_ns;
    counter_set_subtract(&set->now, wrote_nothing ? NULL : &set->earlier, &profile->counters);
}

static void on_removed(struct model *model, const struct change *change)
{
    struct counter_sets *sets = sets_of(model);
    const struct container *container = change->container;
    LOCKED(&sets->lock);
    if (is_own_tenant(container))
        index_set(&sets->endings, container->tenant, 0);
    uint32_t place;
    struct stretch *set;
    if (find_set(sets, container, &place, &set) < 0 || !set)
        return;
    struct room room = room_of(&set->now);
    budget_give_back(&sets->budget, sets->holders[place].payer, &room);
    sets->holders[place].charged = false;
    set_file_remove(&sets->file, place);
}

const struct module counters_module = {
    .state_size = sizeof(struct counter_sets),
    .start = start,
    .ready = ready,
    .stop = stop,
    .sources = SOURCE_LIST(SOURCE_COUNTERS),
    .fill = fill,
    .narrow_to_run = narrow_to_run,
    .on[CHANGE_ADDED] = on_added,
    .on[CHANGE_ENDING] = on_ending,
    .on[CHANGE_ENDED] = on_ended,
    .on[CHANGE_REMOVED] = on_removed,
};
