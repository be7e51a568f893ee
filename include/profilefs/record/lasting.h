/* The counts that outlast a container, as its end may come before anyone has scraped them. */
#pragma once

#include "profilefs/model/model.h"

struct lasting_counts {
    char name[NAME_SIZE];
    bool in_pod;
    double kills, last_kill, restarts; /* each may be UNMEASURED */
};
typedef LIST_OF(struct lasting_counts) lasting_list;

/* The entry with that name, which is added if there is none. NULL without memory. */
struct lasting_counts *lasting_counts_of(lasting_list *list, const char *name);

/* Enters each name with a kill in the last hour, whether or not it is still listed. */
int oom_list_recent(struct model *model, lasting_list *list);

/* Enters each that had restarted, and was removed in the last ten minutes. */
int runs_list_restarted(struct model *model, lasting_list *list);
