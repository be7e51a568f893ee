#include "fs/review/ended_runs.h"

#include <string.h>

#include "profilefs/base/status.h"
#include "profilefs/model/run_totals.h"
#include "profilefs/record/runs.h"

#define ENDED_OF_PAYER_MAX (ENDED_MAX / 4)

static void free_last(struct profile **last)
{
    if (*last)
        profile_free(*last);
    free_pointer(last);
}

static int rank_of(const char *reason)
{
    if (strcmp(reason, "oom") == 0)
        return 2;
    return strcmp(reason, "exit:0") != 0 && strcmp(reason, "unknown") != 0;
}

/* As exited/ has it. NULL without memory. */
static struct profile *describe_run(struct model *model, const struct change *change)
{
    const struct container *container = change->container;
    struct profile *last = malloc(sizeof(*last));
    if (!last || profile_copy(change->profile, last) < 0) {
        free_last(&last);
        return NULL;
    }
    last->kind = SUBJECT_EXITED;
    profile_set_text(last, TEXT_STATE, "exited");
    runs_set_reason(model, container, last);
    profile_narrow_to_run(model, container, last);
    double *figures = last->figures.of;
    figures[FIGURE_UPTIME] = container_uptime_ms(container, container->ended_ns);
    figures[FIGURE_ENDED] = unix_seconds_at(container->ended_ns);
    figures[FIGURE_STARTED] = figures[FIGURE_ENDED] - figures[FIGURE_UPTIME] / 1e3;
    return last;
}

/* Its name's place, or the next free one, or ENDED_MAX. Root has room whatever others have taken.
 */
static size_t place_of(const struct kept_runs *kept, const struct container *container)
{
    uid_t payer = container_payer(container);
    size_t of_payer = 0;
    for (size_t i = 0; i < kept->count; i++) {
        const struct container *other = &kept->items[i];
        if (other->owner == container->owner && strcmp(other->name, container->name) == 0)
            return i;
        of_payer += container_payer(other) == payer;
    }
    size_t most = payer ? ENDED_MAX - ENDED_OF_PAYER_MAX : ENDED_MAX;
    return kept->count < most && (!payer || of_payer < ENDED_OF_PAYER_MAX) ? kept->count
                                                                           : ENDED_MAX;
}

void ended_runs_add(struct ended_runs *runs, struct model *model, const struct change *change)
{
    CLEANUP(profile_free) struct profile end;
    profile_init(&end, SUBJECT_EXITED);
    runs_set_reason(model, change->container, &end);
    int rank = rank_of(end.texts[TEXT_EXIT_REASON] ?: "unknown");
    struct profile *last = rank ? describe_run(model, change) : NULL;

    LOCKED(&runs->lock);
    size_t place = place_of(runs->kept, change->container);
    if (place == ENDED_MAX) {
        status_count("past_dropped_runs", 1);
        free_last(&last);
        return;
    }
    struct ending *ending = &runs->endings[place];
    if (ending->last && ending->rank > rank) {
        ending->followed = true;
        free_last(&last);
        return;
    }
    free_last(&ending->last);
    *ending = (struct ending){rank, false, last};
    runs->kept->items[place] = *change->container;
    runs->kept->count += place == runs->kept->count;
}

ended_run_list ended_runs_take(struct ended_runs *runs, struct model *model)
{
    ended_run_list list = {0};
    LOCKED(&runs->lock);
    for (size_t i = 0; i < runs->kept->count; i++) {
        struct ending *ending = &runs->endings[i];
        struct ended_run *run = LIST_ADD(&list);
        if (run) {
            *run = (struct ended_run){runs->kept->items[i], ending->followed ? ending->last : NULL};
            run->container.cgroup.hierarchies = model_hierarchies(model); /* this worker's */
        }
        if (!run || !run->last)
            free_last(&ending->last);
        *ending = (struct ending){0};
    }
    runs->kept->count = 0;
    return list;
}

void ended_run_list_free(ended_run_list *list)
{
    LIST_EACH(run, list)
        free_last(&run->last);
    LIST_FREE(list);
}

void ended_runs_free(struct ended_runs *runs)
{
    for (size_t i = 0; i < ENDED_MAX; i++)
        free_last(&runs->endings[i].last);
}
