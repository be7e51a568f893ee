#include "fs/files/inventory.h"

#include <string.h>

#define INVENTORY_SOURCES                                                                          \
    SOURCES(SOURCE_INFO, SOURCE_STATE, SOURCE_CPU, SOURCE_MEMORY_MB, SOURCE_RESPONSES,             \
            SOURCE_PEERS, SOURCE_DIAGNOSIS)

/* Another node is asked for one container at a time. */
#define REMOTE_NS NS_PER_SECOND
#define REMOTE_MAX 300

static int add_call(struct inventory *inventory, const char *name, const struct peer_row *peer)
{
    bool served = strcmp(peer->direction, "in") == 0;
    struct call *call = LIST_ADD(&inventory->calls);
    if (!call)
        return -ENOMEM;
    *call = (struct call){.caller = strdup(served ? peer->name : name),
                          .callee = strdup(served ? name : peer->name),
                          .count = peer->count,
                          .mean_ms = peer->mean_ms,
                          .waiting_ms = fmax(peer->waiting_ms, 0),
                          .oldest_open_ms = peer->open > 0 ? peer->oldest_open_ms : UNMEASURED,
                          .seen_by_callee = served};
    return call->caller && call->callee ? 0 : -ENOMEM;
}

int inventory_add(struct inventory *inventory, const char *name, const struct profile *profile)
{
    const struct finding_row *first = profile->findings.count ? profile->findings.items : NULL;
    if (!first && profile_in_state(profile, "empty"))
        return 0;
    const double *figures = profile->figures.of;
    const char *parent = profile->texts[TEXT_PARENT];
    const char *root =
        first && strcmp(first->rule, PEER_RULE) == 0 ? profile->texts[TEXT_ROOT] : NULL;
    struct inventory_item *container = LIST_ADD(&inventory->containers);
    if (!container)
        return -ENOMEM;
    *container = (struct inventory_item){
        .name = strdup(name),
        .parent = parent ? strdup(parent) : NULL,
        .root = root ? strdup(root) : NULL,
        .rule = first ? strdup(first->rule) : NULL,
        .message = first ? strdup(first->message) : NULL,
        .severity = first                               ? first->severity
                    : profile->measured[TABLE_FINDINGS] ? 0
                                                        : UNMEASURED,
        .response_ms = figures[FIGURE_RESPONSE_TIME],
        .requests_per_s =
            isnan(figures[FIGURE_RESPONSE_TIME]) ? UNMEASURED : figures[FIGURE_RESPONSE_PER_S],
        .cpu_percent = figures[FIGURE_CPU_PERCENT],
        .memory_mb = figures[FIGURE_MEMORY_MB],
    };
    inventory->troubled += first != NULL;
    int result =
        container->name && (!first || (container->rule && container->message)) ? 0 : -ENOMEM;
    LIST_EACH(peer, &profile->peers) {
        if (result == 0 && strcmp(peer->name, REST_NAME) != 0 && strcmp(peer->name, name) != 0)
            result = add_call(inventory, name, peer);
    }
    return result;
}

static int worst_first(const void *left, const void *right)
{
    const struct inventory_item *a = left, *b = right;
    return COMPARE(!a->rule, !b->rule)
               ?: COMPARE(fmax(b->severity, -1), fmax(a->severity, -1))
               ?: COMPARE(fmax(b->cpu_percent, 0), fmax(a->cpu_percent, 0))
               ?: strcmp(a->name, b->name);
}

void inventory_finish(struct inventory *inventory)
{
    LIST_SORT(&inventory->containers, worst_first);
    inventory->made = true;
}

static int add_local(const struct subject *subject, const struct profile *profile, void *inventory)
{
    return inventory_add(inventory, subject->name, profile);
}

static int add_remote(const struct file_request *request, struct inventory *inventory)
{
    uint64_t deadline_ns = boot_ns() + REMOTE_NS;
    CLEANUP(list_free) listing entries = {0};
    int result =
        subject_is_past(request->subject)
            ? model_list_past(request->model, request->subject, &entries)
            : model_list(request->model, SUBJECT_CONTAINER, request->subject->node, &entries);
    for (size_t i = 0; result == 0 && i < entries.count; i++) {
        struct subject subject = container_beside(request->subject, entries.items[i].name);
        if (request->view && !request->view->shows(request->view, &subject))
            continue;
        if (i >= REMOTE_MAX || boot_ns() > deadline_ns) {
            inventory->unasked++;
            continue;
        }
        CLEANUP(profile_free) struct profile profile;
        int asked =
            model_profile(request->model, &subject, INVENTORY_SOURCES, request->view, &profile);
        if (asked == 0 && !profile_in_state(&profile, "unreachable"))
            result = inventory_add(inventory, subject.name, &profile);
        else
            inventory->unasked += asked != -ENOENT;
    }
    return result;
}

int inventory_take(const struct file_request *request, struct inventory *inventory)
{
    int result = *request->subject->node
                     ? add_remote(request, inventory)
                     : model_each_container_of(request->model, request->subject, INVENTORY_SOURCES,
                                               request->view, add_local, inventory);
    if (result == 0)
        inventory_finish(inventory);
    return result == -ENOMEM ? result : 0;
}

void inventory_free(struct inventory *inventory)
{
    LIST_EACH(container, &inventory->containers) {
        free(container->name);
        free(container->parent);
        free(container->root);
        free(container->rule);
        free(container->message);
    }
    LIST_EACH(call, &inventory->calls) {
        free(call->caller);
        free(call->callee);
    }
    LIST_FREE(&inventory->containers);
    LIST_FREE(&inventory->calls);
    *inventory = (struct inventory){0};
}
