/* OOM kills, for what must outlast the container. */
#pragma once

#include "profilefs/model/model.h"

struct oom_total {
    char name[NAME_SIZE];
    double kills;
    bool in_pod;
};
typedef LIST_OF(struct oom_total) oom_totals;

/* Each container name with a kill in the last hour, once, whether or not it is still listed. */
int oom_list_recent(struct model *model, oom_totals *totals);
