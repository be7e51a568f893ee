#include "profilefs/schema/figures.h"

#include <string.h>

enum {
#define KEYED_FILE(name, number, ...) FILE_##name = (number),
#define VALUE_FILE KEYED_FILE
#include "profilefs/schema/all.def"
};

const struct field figure_fields[FIGURE_COUNT] = {
#define FIGURE(id, file, key, ...) {#file "." key, key, FILE_##file, .source = __VA_ARGS__},
#define VALUE(id, file, ...) {#file, "", FILE_##file, .source = __VA_ARGS__},
#include "profilefs/schema/all.def"
};

const struct field text_fields[TEXT_COUNT] = {
#define TEXT(id, file, key, source, kind) {#file "." key, key, FILE_##file, source, .type = (kind)},
#include "profilefs/schema/all.def"
};

void figures_clear(struct figures *figures)
{
    for (size_t i = 0; i < FIGURE_COUNT; i++)
        figures->of[i] = UNMEASURED;
}

static int find_field(const struct field *fields, int count, const char *name)
{
    for (int i = 0; i < count; i++) {
        if (strcmp(fields[i].name, name) == 0)
            return i;
    }
    return -ENOENT;
}

int figure_find(const char *name)
{
    return find_field(figure_fields, FIGURE_COUNT, name);
}

int text_find(const char *name)
{
    return find_field(text_fields, TEXT_COUNT, name);
}
