#include "fs/record/past/scene.h"

#include <string.h>

static void scene_free(struct scene *scene)
{
    for (size_t i = 0; scene->frames && i < 2 * scene->minute.payers.count; i++)
        frame_free(&scene->frames[i]);
    free(scene->frames);
    free(scene->items.items);
    minute_free(&scene->minute);
    free(scene);
}

void scene_close(struct scene **scene)
{
    if (!*scene)
        return;
    LOCKED(&(*scene)->scenes->lock);
    if (--(*scene)->users == 0)
        scene_free(*scene);
    *scene = NULL;
}

/* A minute is stored before its windows are removed, so it is tried last, and first if likely. */
static int add_payer(struct store *store, struct scene *scene, size_t index, bool *merged)
{
    struct frame *base = &scene->frames[2 * index], *frame = base + 1;
    uid_t payer = scene->minute.payers.items[index];
    const struct store_key keys[] = {minute_merged_key(&scene->minute, payer),
                                     minute_window_key(&scene->minute, payer, scene->window),
                                     minute_merged_key(&scene->minute, payer)};
    int result = -ENOENT;
    for (size_t i = !*merged; result == -ENOENT && i < COUNT_OF(keys); i++) {
        frame_free(base);
        result = frame_load(store, &keys[i], base, frame);
        *merged = keys[i].collection == COLLECTION_MINUTES;
    }
    LIST_EACH(entry, &frame->entries) {
        if ((entry->windows | entry->rested) >> scene->window & 1)
            result = result ?: LIST_APPEND(&scene->items, (struct scene_item){frame, entry});
    }
    return result == -ENOENT || result == -ENODATA ? 0 : result;
}

static int compare_items(const void *left, const void *right)
{
    const struct scene_item *a = left, *b = right;
    return compare_names(a->entry->name, b->entry->name)
               ?: COMPARE(a->entry->apart, b->entry->apart);
}

/* Where a name changed hands in the window, it stands for the container that had it at the end. */
static void sort_items(struct scene *scene)
{
    size_t kept = 0;
    LIST_SORT(&scene->items, compare_items);
    LIST_EACH(item, &scene->items) {
        if (!kept || compare_names(item->entry->name, scene->items.items[kept - 1].entry->name))
            scene->items.items[kept++] = *item;
    }
    scene->items.count = kept;
}

static int load(struct scenes *scenes, const struct subject *subject, struct scene *scene)
{
    CLEANUP(minutes_free) minute_list found = {0};
    int64_t ms =
        subject->boot_second ? subject->boot_second * INT64_C(1000) : (int64_t)subject->at_ms;
    int result =
        minutes_find(scenes->store, subject->boot_second ? scenes->boot : NULL, ms, &found);
    if (result < 0 || found.count != 1)
        return result ?: -ENOENT;
    struct minute_index *minute = &scene->minute;
    *minute = found.items[--found.count];
    scene->window =
        (size_t)minute_window_at(minute, ms - (subject->boot_second ? 0 : minute->wall_offset_ms));
    if (!(scene->frames = calloc(2 * minute->payers.count + 1, sizeof(*scene->frames))))
        return -ENOMEM;
    bool merged = false;
    for (size_t i = 0; result == 0 && i < minute->payers.count; i++)
        result = add_payer(scenes->store, scene, i, &merged);
    sort_items(scene);
    return result ?: scene->items.count ? 0 : -ENOENT;
}

static struct scene *find_kept(struct scenes *scenes, const struct subject *subject)
{
    LOCKED(&scenes->lock);
    for (struct kept_scene *kept = scenes->kept; kept < scenes->kept + SCENES_KEPT; kept++) {
        if (kept->scene && kept->boot_second == subject->boot_second &&
            (kept->boot_second || kept->at_ms == subject->at_ms)) {
            kept->scene->users++;
            return kept->scene;
        }
    }
    return NULL;
}

static void drop(struct kept_scene *kept)
{
    if (kept->scene && --kept->scene->users == 0)
        scene_free(kept->scene);
    *kept = (struct kept_scene){0};
}

int scene_open(struct scenes *scenes, const struct subject *subject, struct scene **scene)
{
    if ((*scene = find_kept(scenes, subject)))
        return 0;
    if (!(*scene = calloc(1, sizeof(**scene))))
        return -ENOMEM;
    (*scene)->scenes = scenes;
    (*scene)->users = 1;
    int result = load(scenes, subject, *scene);
    if (result < 0) {
        scene_close(scene);
        return result == -ETIMEDOUT ? -EIO : result;
    }
    LOCKED(&scenes->lock);
    struct kept_scene *oldest = scenes->kept;
    for (struct kept_scene *kept = scenes->kept; kept < scenes->kept + SCENES_KEPT; kept++)
        oldest = kept->loaded_ns < oldest->loaded_ns ? kept : oldest;
    drop(oldest);
    *oldest = (struct kept_scene){*scene, subject->at_ms, boot_ns(), subject->boot_second};
    (*scene)->users++;
    return 0;
}

void scenes_drop(struct scenes *scenes, uint64_t before_ns)
{
    LOCKED(&scenes->lock);
    for (struct kept_scene *kept = scenes->kept; kept < scenes->kept + SCENES_KEPT; kept++) {
        if (kept->loaded_ns < before_ns)
            drop(kept);
    }
}

static int compare_to_name(const void *name, const void *item)
{
    return compare_names(*(const struct byte_reader *)name,
                         ((const struct scene_item *)item)->entry->name);
}

int scene_profile(const struct scene *scene, const char *name, struct profile *profile)
{
    struct byte_reader wanted = byte_reader_of(name, strlen(name));
    const struct scene_item *item =
        bsearch(&wanted, scene->items.items, scene->items.count, sizeof(*item), compare_to_name);
    if (!item) {
        profile_init(profile, SUBJECT_CONTAINER);
        return -ENOENT;
    }
    int result = frame_unpack(item->frame, item->entry, profile);
    double *figures = profile->figures.of;
    figures[FIGURE_WINDOW_MS] = 0;
    for (size_t i = 0; i < scene->minute.count; i++) {
        const struct window_span *span = &scene->minute.windows[i];
        if (item->entry->windows >> i & 1) {
            figures[FIGURE_TIME] = (double)(span->to + scene->minute.wall_offset_ms) / 1e3;
            figures[FIGURE_WINDOW_MS] += (double)(span->to - span->from);
        }
    }
    return result == -EBADMSG ? -EIO : result;
}
