/* The thread that reads ordinary users' runtime files. */
#include "fs/model/discovery/describer.h"

#include <sys/eventfd.h>
#include <utlist.h>

/* Users take turns, so that one with slow files does not keep the others waiting for long. */
static struct description *next_request(struct describer *describer, uid_t last_owner)
{
    LOCKED(&describer->lock);
    while (!describer->waiting && !describer->stopping)
        pthread_cond_wait(&describer->asked, &describer->lock);
    if (describer->stopping)
        return NULL;
    struct description *request = describer->waiting;
    while (request->next && request->owner == last_owner)
        request = request->next;
    LL_DELETE(describer->waiting, request);
    return request;
}

static void *serve(void *context)
{
    pthread_setname_np(pthread_self(), "describer");
    struct describer *describer = context;
    uid_t owner = 0;
    for (struct description *request; (request = next_request(describer, owner));) {
        owner = request->owner;
        request->result = runtime_describe(describer->settings, &describer->cache, owner,
                                           request->member, &request->identity);
        LOCKED(&describer->lock);
        LL_APPEND(describer->finished, request);
        eventfd_write(describer->wake_fd, 1);
    }
    return NULL;
}

int describer_ask(struct describer *describer, const struct description *request)
{
    LOCKED(&describer->lock);
    if (!describer->running && pthread_create(&describer->thread, NULL, serve, describer) != 0)
        return -EAGAIN;
    describer->running = true;
    struct description *copy = malloc(sizeof(*copy));
    if (!copy)
        return -ENOMEM;
    *copy = *request;
    LL_APPEND(describer->waiting, copy);
    describer->unfinished++;
    pthread_cond_signal(&describer->asked);
    return 0;
}

struct description *describer_take(struct describer *describer)
{
    LOCKED(&describer->lock);
    struct description *description = describer->finished;
    if (description) {
        describer->finished = description->next;
        describer->unfinished--;
    }
    return description;
}

void describer_stop(struct describer *describer)
{
    {
        LOCKED(&describer->lock);
        describer->stopping = true;
        pthread_cond_signal(&describer->asked);
    }
    if (describer->running)
        pthread_join(describer->thread, NULL);
    LL_CONCAT(describer->finished, describer->waiting);
    while (describer->finished)
        free(describer_take(describer));
    podman_cache_free(&describer->cache);
}
