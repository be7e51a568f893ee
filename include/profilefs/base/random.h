#pragma once

#include <sys/random.h>

#include "profilefs/base/support.h"

/* Never 0. It does not wait for entropy at boot: IDs must differ, and nothing more. */
static inline uint64_t random_id(void)
{
    uint64_t id = 0;
    if (getrandom(&id, sizeof(id), GRND_INSECURE) != sizeof(id)) {
        uint64_t now = boot_ns();
        id = hash_bytes(&now, sizeof(now));
    }
    return id ? id : 1;
}
