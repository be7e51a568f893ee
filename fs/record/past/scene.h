/* All the subjects of one recorded window. The latest few are kept, as a read looks several times.
 */
#pragma once

#include "fs/record/past/frame.h"
#include "fs/record/past/minute.h"

struct scene_item {
    const struct frame *frame;
    const struct frame_entry *entry;
};

/* It does not change. */
struct scene {
    struct minute_index minute;
    size_t window;
    struct frame *frames;             /* for each payer a base, then a frame */
    LIST_OF(struct scene_item) items; /* by name, one for each */
    unsigned users;                   /* under the lock of `scenes` */
    struct scenes *scenes;
};

#define SCENES_KEPT 4

/* All zeroes, but for the store and the boot, is ready. Any thread that may wait may call. */
struct scenes {
    struct store *store;
    char boot[17];
    pthread_mutex_t lock;
    struct kept_scene {
        struct scene *scene;
        uint64_t at_ms, loaded_ns;
        uint32_t boot_second;
    } kept[SCENES_KEPT];
};

/* For a subject with a time. -ENOENT if that was not recorded, or if the clock showed it twice. */
int scene_open(struct scenes *scenes, const struct subject *subject, struct scene **scene);
void scene_close(struct scene **scene);

/* Drops those that were loaded before then. */
void scenes_drop(struct scenes *scenes, uint64_t before_ns);

/* `profile` needs no setting up, and is to be freed whatever the result. */
int scene_profile(const struct scene *scene, const char *name, struct profile *profile);
