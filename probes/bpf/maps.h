/* What the readers of BPF objects share. */
#pragma once

#include "probes/bpf/loader.h"

/* Calls `visit` for each entry of a map. A result other than 0 ends it, and is returned. */
typedef int entry_visitor(const void *key, const void *value, void *context);
int map_each(int map, size_t key_size, size_t value_size, entry_visitor *visit, void *context);

/* Allocates `size` bytes that begin with a loaded_object, and opens that. NULL on failure. */
void *object_new(size_t size, const struct object_spec *spec, struct error *error);
void object_free(void *object);
