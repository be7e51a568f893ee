#include "fs/stacks/parser/perf_map.h"

#include <search.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fs/stacks/parser/job.h"

#define PIECE_BYTES 65536 /* and so the longest line */
#define CLOCK_SLACK_SECONDS 0.05

struct range {
    uint64_t start, end;
    char name[];
};

/* Those that overlap are equal. */
static int compare_ranges(const void *left, const void *right)
{
    const struct range *a = left, *b = right;
    return a->end <= b->start ? -1 : a->start >= b->end;
}

/* "START SIZE NAME". Code that newer code overlaps is gone, all of it. */
static int add_line(struct perf_map *map, const char *line)
{
    char *size, *name;
    uint64_t start = strtoull(line, &size, 16), end = start + strtoull(size, &name, 16);
    if (*size != ' ' || *name++ != ' ' || end <= start)
        return 0;
    map->is_dump |= strncmp(line, "0x", 2) == 0;
    size_t name_size = strnlen(name, FRAME_TEXT_SIZE - 1) + 1;
    struct range *range = malloc(sizeof(*range) + name_size);
    if (!range)
        return -ENOMEM;
    *range = (struct range){start, end};
    text_copy(range->name, name_size, name);
    for (struct range **found; (found = tsearch(range, &map->ranges, compare_ranges));) {
        struct range *older = *found;
        if (older == range)
            return 0;
        tdelete(older, &map->ranges, compare_ranges);
        free(older);
    }
    free(range);
    return -ENOMEM;
}

static bool read_tail(const struct perf_map *map, char tail[static sizeof(map->tail)])
{
    off_t size = MIN(map->used, (off_t)sizeof(map->tail));
    memset(tail, 0, sizeof(map->tail));
    return pread(map->file, tail, (size_t)size, map->used - size) == size;
}

static int read_lines(struct perf_map *map)
{
    char piece[PIECE_BYTES];
    while (map->used < map->size) {
        ssize_t length = pread(map->file, piece, sizeof(piece), map->used);
        char *line = piece;
        for (char *end; length > 0 && (end = memchr(line, '\n', (size_t)(piece + length - line)));
             line = end + 1) {
            *end = '\0';
            if (add_line(map, line) < 0)
                return -ENOMEM;
        }
        if (line == piece)
            return length < 0 || length == PIECE_BYTES ? -EINVAL : 0;
        map->used += line - piece;
    }
    return 0;
}

void perf_map_forget(struct perf_map *map)
{
    tdestroy(map->ranges, free);
    map->ranges = NULL;
    map->used = 0;
    map->is_dump = false;
}

/* A part of a map would name code that has been replaced since, so it is all or nothing. */
static void catch_up(struct perf_map *map)
{
    struct stat status = {0};
    fstat(map->file, &status);
    double modified = seconds_of(status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
    if (status.st_size == map->size && modified == map->modified)
        return;
    char tail[sizeof(map->tail)];
    bool has_grown = status.st_size > map->size && read_tail(map, tail) &&
                     memcmp(tail, map->tail, sizeof(tail)) == 0;
    if (!has_grown)
        perf_map_forget(map);
    map->size = status.st_size;
    map->modified = modified;
    if (map->size > PERF_MAP_BYTES_MAX || read_lines(map) < 0 || !read_tail(map, map->tail))
        perf_map_forget(map);
}

void perf_map_look_up(struct perf_map *map, uint64_t address, struct code_answer *answer)
{
    catch_up(map);
    if (map->modified < map->born - CLOCK_SLACK_SECONDS ||
        (map->is_dump && map->modified < map->sampled - DUMP_AGE_MAX_SECONDS) ||
        address == UINT64_MAX)
        return;
    struct range **found =
        tfind(&(struct range){address, address + 1}, &map->ranges, compare_ranges);
    if (!found)
        return;
    TEXT_COPY(answer->name, (*found)->name);
    answer->before = address - (*found)->start;
    answer->after = (*found)->end - 1 - address;
#ifdef __x86_64__
    /* Python's code for a function only calls the interpreter, and keeps no frame pointer. */
    if (strncmp(answer->name, "py::", strlen("py::")) == 0)
        answer->rule = rule_for_frame_of(sizeof(uint64_t));
#endif
}
