/*
 * A map from number to number, in the worker's own memory. A key that it lacks has the value 0, and
 * setting 0 removes one. All zeroes is empty. Not locked.
 */
#pragma once

#include "profilefs/base/support.h"

struct index {
    struct index_item *items;
    size_t count;
};

uint64_t index_get(const struct index *index, uint64_t key);
int index_set(struct index *index, uint64_t key, uint64_t value);
void index_free(struct index *index);
