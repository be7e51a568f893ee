/*
 * Work that may sleep for ever, on a lock that a tenant holds or a disk that has hung. A thread of
 * its own does it, and is left behind if it is late. What a tenant's own filesystem could hold up
 * needs a subprocess instead.
 */
#pragma once

#include "profilefs/base/tenant.h"

struct errand {
    /* These get a copy of the data. `discard`, if given, follows work that was late. */
    void (*work)(void *data);
    void (*discard)(void *data);

    bool tidy; /* it leaves its thread as it found it, to serve for the next such errand */

    uint64_t patience_ns; /* time spent working, or waiting for a CPU, is free */
    const char *timeouts; /* optional: the key in `status` that counts being late */

    /* Among errands with the same `work`: none begins while one for its resource is late. */
    uint64_t resource;
    tenant_id tenant;
    unsigned late_max; /* for the tenant */

    uint64_t asleep_ns; /* set to about how much patience it took */
};

/*
 * With 0, `data` is as the work left it. With -ETIMEDOUT, whatever `data` owned is the errand's.
 * With any other result the work has not begun.
 */
int errand_run(struct errand *errand, void *data, size_t size);

bool errand_is_late(void (*work)(void *data), uint64_t resource);

/* How many threads or processes of one kind all tenants together may leave stuck. Root's are apart.
 */
#define STUCK_OF_TENANTS_MAX 256
