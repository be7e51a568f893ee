/* uthash, set so that running out of memory fails the addition and not the process. */
#pragma once

#define HASH_NONFATAL_OOM 1
#include <uthash.h>

/* Tables are gone through once a window, when each item of a chain is a cache miss. */
#undef HASH_BKT_CAPACITY_THRESH
#define HASH_BKT_CAPACITY_THRESH 5U

/* To be checked after every HASH_ADD: an item that could not be added is still the caller's. */
#define HASH_WAS_ADDED(item) ((item)->hh.tbl != NULL)
