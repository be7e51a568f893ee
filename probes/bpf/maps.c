#include "probes/bpf/maps.h"

#include <bpf/bpf.h>
#include <string.h>

#define BATCH 256

int map_each(int map, size_t key_size, size_t value_size, entry_visitor *visit, void *context)
{
    CLEANUP(free_pointer) char *keys = malloc(BATCH * (key_size + value_size));
    if (!keys)
        return -ENOMEM;
    char *values = keys + BATCH * key_size;
    uint64_t place = 0;
    for (void *from = NULL;; from = &place) {
        __u32 count = BATCH;
        int read = bpf_map_lookup_batch(map, from, &place, keys, values, &count, NULL), result = 0;
        if (read < 0 && read != -ENOENT)
            return read;
        for (size_t i = 0; result == 0 && i < count; i++)
            result = visit(keys + i * key_size, values + i * value_size, context);
        if (result != 0 || read == -ENOENT)
            return result;
    }
}

void *object_new(size_t size, const struct object_spec *spec, struct error *error)
{
    struct loaded_object *object = calloc(1, size);
    if (!object)
        error_set(error, -ENOMEM, "%s", strerror(ENOMEM));
    else if (loader_open(object, spec, error) == 0)
        return object;
    free(object);
    return NULL;
}

void object_free(void *object)
{
    if (object)
        loader_close(object);
    free(object);
}
