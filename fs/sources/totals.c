#include "fs/sources/totals.h"

#include <string.h>

#include "profilefs/base/keep.h"

#define REFRESHED_AT_ONCE 32
#define RESTARTED_BELOW                                                                            \
    0.9 /* some drivers' counters step back a little, and have not restarted                       \
         */

struct known_part {
    uint64_t key;
    double counts[PART_COUNTS];
    int8_t weight;
    bool present; /* one that has gone is remembered while there is room, as it may come back */
};
typedef LIST_OF(struct known_part) known_parts;

struct sums {
    uint64_t serial;
    uint32_t parts;
    bool crowded; /* a part was left out, so one that is not known may not be new */
    double sum[PART_COUNTS], shown[PART_COUNTS];
};

/* All is there twice. A reading writes the spare side, and takes effect as `side` changes. */
struct kept_totals {
    struct account {
        uint32_t side;
        struct sums sides[2];
    } accounts[NODE_SLOT + 1];
    struct known_part of_node[NODE_PARTS][2];
    /* By part and then by slot, so that containers with few parts share their pages. */
    struct known_part of_containers[][CONTAINER_SLOTS][2];
};

int totals_open(struct totals *totals, const struct totals_kind *kind, struct error *error)
{
    size_t size =
        sizeof(*totals->kept) + kind->container_parts * sizeof(*totals->kept->of_containers);
    totals->kind = kind;
    totals->kept = keep_region(kind->region_name, size);
    if (!totals->kept)
        return error_set(error, -errno, "cannot map %s: %s", kind->region_name, strerror(errno));
    return 0;
}

static struct known_part *kept_part(struct kept_totals *kept, uint32_t slot, size_t index)
{
    return slot == NODE_SLOT ? kept->of_node[index] : kept->of_containers[index][slot];
}

/* Where a reading has got to. */
struct progress {
    uint32_t *places; /* a hash table, at most half full, of indexes of known parts plus one */
    size_t place_count;
    bool fell; /* the last part did */
};

/* It holds 0 if the key is not known. */
static uint32_t *place_of(const struct progress *progress, const known_parts *known, uint64_t key)
{
    for (uint64_t at = hash_bytes(&key, sizeof(key));; at++) {
        uint32_t *place = &progress->places[at % progress->place_count];
        if (!*place || known->items[*place - 1].key == key)
            return place;
    }
}

static void add_gains(struct sums *sums, struct known_part *known, const struct part *part,
                      struct progress *progress)
{
    bool may_fall = part->event == PART_READ && (part->weight >= 0 || progress->fell);
    progress->fell = false;
    if (part->event == PART_CAME && !known->present)
        memcpy(known->counts, part->counts, sizeof(known->counts));
    int weight = part->event == PART_WENT || part->weight == known->weight ? known->weight : 0;
    for (size_t i = 0; i < PART_COUNTS; i++) {
        double now = part->counts[i], before = known->counts[i];
        if (now >= before)
            sums->sum[i] += weight * (now - before);
        else if (!may_fall)
            continue;
        else if (part->restarts && now < before * RESTARTED_BELOW)
            sums->sum[i] += weight * now;
        progress->fell |= now < before;
        known->counts[i] = now;
    }
    known->present = part->event != PART_WENT;
    if (known->present)
        known->weight = (int8_t)part->weight;
}

static int add_part(struct sums *sums, known_parts *known, const struct part *part,
                    struct progress *progress)
{
    uint32_t *place = place_of(progress, known, part->key);
    struct known_part *found = *place ? &known->items[*place - 1] : NULL;
    if (!found) {
        if (!(found = LIST_ADD(known)))
            return -ENOMEM;
        *place = (uint32_t)known->count;
        *found = (struct known_part){.key = part->key, .weight = (int8_t)part->weight};
        if (sums->crowded || part->event == PART_WENT)
            memcpy(found->counts, part->counts, sizeof(found->counts));
    }
    add_gains(sums, found, part, progress);
    return 0;
}

static int add_reading(struct sums *sums, known_parts *known, const part_list *parts)
{
    size_t place_count = 2 * (known->count + parts->count) + 1;
    CLEANUP(free_pointer) uint32_t *places = calloc(place_count, sizeof(*places));
    if (!places)
        return -ENOMEM;
    struct progress progress = {places, place_count, false};
    for (uint32_t i = 0; i < known->count; i++)
        *place_of(&progress, known, known->items[i].key) = i + 1;

    size_t done = 0;
    int result = 0;
    while (result == 0 && done < parts->count && parts->items[done].event != PART_READ)
        result = add_part(sums, known, &parts->items[done++], &progress);
    LIST_EACH(part, known)
        part->present = false;
    while (result == 0 && done < parts->count)
        result = add_part(sums, known, &parts->items[done++], &progress);
    for (size_t i = 0; i < PART_COUNTS; i++)
        sums->shown[i] = fmax(sums->shown[i], sums->sum[i]);
    return result;
}

enum need {
    COUNTED,
    FOLLOWED,
    REMEMBERED,
    FORGOTTEN
};

static enum need need_of(const struct known_part *part)
{
    if (part->present)
        return part->weight ? COUNTED : FOLLOWED;
    return part->weight ? REMEMBERED : FORGOTTEN;
}

/* Of the parts that have gone, those that went last were nearest the front, and so stay. */
static int keep_parts(struct totals *totals, uint32_t slot, uint32_t side, const known_parts *known,
                      struct sums *sums)
{
    size_t room = slot == NODE_SLOT ? NODE_PARTS : totals->kind->container_parts;
    sums->parts = 0;
    sums->crowded = false;
    for (enum need need = COUNTED; need < FORGOTTEN; need++) {
        LIST_EACH(part, known) {
            if (need_of(part) != need)
                continue;
            if (sums->parts < room)
                kept_part(totals->kept, slot, sums->parts++)[side] = *part;
            else if (need == COUNTED)
                return -E2BIG;
            else
                sums->crowded |= need == FOLLOWED;
        }
    }
    return 0;
}

int totals_read(struct totals *totals, const struct target *target, part_reader *reader,
                void *context, struct figures *figures)
{
    bool node = target->kind == SUBJECT_NODE;
    uint32_t slot = node ? NODE_SLOT : target->container->slot;
    uint64_t serial = node ? NODE_SERIAL : target->container->serial;

    /* Held while the kernel is read, so that an older reading is never taken for a fall. */
    LOCKED(&totals->locks[slot]);
    struct account *account = &totals->kept->accounts[slot];
    uint32_t side = account->side;
    struct sums sums = account->sides[side];
    if (sums.serial > serial)
        return -ENOENT;
    if (sums.serial < serial)
        sums = (struct sums){.serial = serial};

    CLEANUP(list_free) part_list parts = {0};
    CLEANUP(list_free) known_parts known = {0};
    int result = reader(target, context, &parts);
    for (size_t i = 0; result == 0 && i < sums.parts; i++)
        result = LIST_APPEND(&known, kept_part(totals->kept, slot, i)[side]);
    if (result < 0 || (result = add_reading(&sums, &known, &parts)) < 0 ||
        (result = keep_parts(totals, slot, !side, &known, &sums)) < 0)
        return result;
    account->sides[!side] = sums;
    __atomic_store_n(&account->side, !side, __ATOMIC_RELEASE);

    for (size_t i = 0; i < totals->kind->count; i++)
        figures->of[totals->kind->figures[i]] = sums.shown[i];
    return 0;
}

static void refresh(totals_reader *read, const struct target *target)
{
    CLEANUP(profile_free) struct profile profile;
    profile_init(&profile, target->kind);
    read(target, &profile);
}

void totals_refresh(struct model *model, totals_reader *read, uint32_t *cursor)
{
    uint64_t now = boot_ns();
    refresh(read,
            &(struct target){model, SUBJECT_NODE, NULL, NULL, now, now, .reader = TENANT_ROOT});

    struct container container;
    uint32_t slot = *cursor;
    for (unsigned done = 0; container_next(model, slot, &container) == 0;
         slot = container.slot + 1) {
        if (!container.running)
            continue;
        if (done++ == REFRESHED_AT_ONCE) {
            *cursor = slot;
            return;
        }
        refresh(read, &(struct target){model, SUBJECT_CONTAINER, &container, NULL, now, now,
                                       .reader = TENANT_ROOT});
    }
    *cursor = 0;
}
