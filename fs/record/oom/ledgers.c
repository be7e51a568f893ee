#include "fs/record/oom/ledgers.h"

#include <string.h>

#include "fs/record/store/clock.h"
#include "profilefs/record/store.h"
#include "profilefs/schema/codec.h"

#define ROWS_MAX 256
#define NAMES_MAX 2048
#define NAMES_FOR_A_TENANT 256
#define NODE_LEDGER "/" /* no container can have this name */

static struct store_key stored_key(const struct ledger *ledger)
{
    return (struct store_key){COLLECTION_OOM, ledger->key.name, ledger->key.owner, 0};
}

/* It fits in a JSON integer. */
static uint64_t instance_of(const struct ledgers *ledgers, uint64_t cgroup_instance)
{
    return (hash_text(store_clock(store_of(ledgers->model))->boot_id) + cgroup_instance) &
           INT64_MAX;
}

static struct ledger_key key_of(const char *name, uid_t owner)
{
    struct ledger_key key = {.owner = owner};
    TEXT_COPY(key.name, name);
    return key;
}

static struct ledger *find(struct ledgers *ledgers, const char *name, uid_t owner)
{
    if (!ledgers->named)
        return NULL;
    struct ledger *found = NULL;
    struct ledger_key key = key_of(name, owner);
    HASH_FIND(hh, ledgers->named, &key, sizeof(key), found);
    return found;
}

static void ledger_free(struct ledger *ledger)
{
    free(ledger->rows.items);
    free(ledger);
}

/* Takes over the ledger, and gives it back unless it has had to be freed. */
static struct ledger *append(struct ledgers *ledgers, struct ledger *ledger)
{
    HASH_ADD(hh, ledgers->named, key, sizeof(ledger->key), ledger);
    if (HASH_WAS_ADDED(ledger))
        return ledger;
    ledger_free(ledger);
    return NULL;
}

static struct ledger *create(struct ledgers *ledgers, const char *name, uid_t owner)
{
    struct ledger *ledger = calloc(1, sizeof(*ledger));
    if (!ledger)
        return NULL;
    ledger->key = key_of(name, owner);
    ledger->tenant = owner;
    ledger->total = ledgers->first_total;
    return append(ledgers, ledger);
}

static void discard(struct ledgers *ledgers, struct ledger *ledger)
{
    struct store_key key = stored_key(ledger);
    store_remove(store_of(ledgers->model), &key);
    HASH_DEL(ledgers->named, ledger);
    ledger_free(ledger);
}

/* A tenant who has many names loses one of them, so that none can push out all the others'. */
static void make_room(struct ledgers *ledgers, tenant_id tenant)
{
    unsigned owned = 0;
    for (struct ledger *ledger = ledgers->named; tenant && ledger; ledger = ledger->hh.next)
        owned += ledger->tenant == tenant;
    bool own_only = owned >= NAMES_FOR_A_TENANT;
    if (!own_only && HASH_COUNT(ledgers->named) < NAMES_MAX)
        return;
    for (struct ledger *ledger = ledgers->named; ledger; ledger = ledger->hh.next) {
        struct container listed;
        if ((!own_only || ledger->tenant == tenant) &&
            container_by_name(ledgers->model, ledger->key.name, &listed) < 0) {
            discard(ledgers, ledger);
            return;
        }
    }
}

static void enter_instance(struct ledger *ledger, uint64_t instance)
{
    if (ledger->instance != instance)
        ledger->own = ledger->counted = 0;
    ledger->instance = instance;
}

const struct ledger *ledgers_find(struct ledgers *ledgers, const struct container *container)
{
    return find(ledgers, container->name, container->owner);
}

double ledgers_counted(struct ledgers *ledgers, const struct container *container)
{
    const struct ledger *ledger = ledgers_find(ledgers, container);
    return ledger && ledger->instance == instance_of(ledgers, container->instance) ? ledger->counted
                                                                                   : 0;
}

struct ledger *ledgers_open(struct ledgers *ledgers, const struct container *container)
{
    struct ledger *ledger = find(ledgers, container->name, container->owner);
    if (ledger) {
        HASH_DEL(ledgers->named, ledger);
        ledger = append(ledgers, ledger);
    } else {
        make_room(ledgers, container->tenant);
        ledger = create(ledgers, container->name, container->owner);
    }
    if (!ledger)
        return NULL;
    enter_instance(ledger, instance_of(ledgers, container->instance));
    ledger->tenant = container->tenant;
    ledger->in_pod = container_is_in_pod(container);
    ledger->unsaved = true;
    return ledger;
}

static void insert(victim_rows *rows, const struct victim_row *row, double time)
{
    if (!LIST_ADD(rows))
        return;
    size_t place = rows->count - 1;
    for (; place > 0 && rows->items[place - 1].time > time; place--)
        rows->items[place] = rows->items[place - 1];
    rows->items[place] = *row;
    if (rows->count > ROWS_MAX)
        memmove(rows->items, rows->items + 1, --rows->count * sizeof(*row));
}

void ledger_add(struct ledger *ledger, const struct victim_row *row, double count, double since)
{
    if (row->time <= ledger->entered_until && ledger->entered_until > 0)
        return;
    for (unsigned i = 0; i < ROWS_MAX && i < count; i++)
        insert(&ledger->rows, row, isnan(row->time) ? since : row->time);
    ledger->total += count;
    ledger->own += count;
    ledger->changed = unix_seconds_at(boot_ns());
    ledger->unsaved = true;
}

void ledgers_rename(struct ledgers *ledgers, const struct container *container,
                    const char *old_name)
{
    struct ledger *old = find(ledgers, old_name, container->owner);
    if (!old || old->instance != instance_of(ledgers, container->instance) ||
        strcmp(old_name, container->name) == 0)
        return;

    /* Out of the table meanwhile, or it might be what makes room for the new one. */
    HASH_DEL(ledgers->named, old);
    struct ledger *next = ledgers_open(ledgers, container);
    if (!append(ledgers, old) || !next)
        return;
    size_t moved = (size_t)fmin(old->own, (double)old->rows.count);
    old->rows.count -= moved;
    for (size_t i = 0; i < moved; i++)
        ledger_add(next, &old->rows.items[old->rows.count + i], 1, INFINITY);
    next->total += old->own - (double)moved;
    next->own += old->own - (double)moved;
    next->counted += old->counted;

    /* A name that had kills of its own keeps its total, which must not fall. */
    old->unsaved = true;
    if (old->total == old->own)
        discard(ledgers, old);
    else
        enter_instance(old, 0);
}

static double count_of(const json_t *json, const char *key)
{
    return fmax(codec_to_number(json_object_get(json, key)), 0);
}

static uint64_t integer_of(const json_t *json, const char *key)
{
    return (uint64_t)json_integer_value(json_object_get(json, key));
}

static bool was_lost(const struct ledgers *ledgers, int result)
{
    return result == -ENODATA && store_is_readable(store_of(ledgers->model));
}

static int load_one(const struct store_record *record, void *context)
{
    struct ledgers *ledgers = context;
    CLEANUP(buffer_free) struct buffer value = {0};
    json_auto_t *json = NULL;
    int result = store_get(store_of(ledgers->model), &record->key, &value);
    if (result < 0 && !was_lost(ledgers, result))
        return result == -ENOENT ? 0 : result;
    if (result == 0 && codec_parse(value.data, value.length, &json) < 0)
        return 0;
    bool is_node = strcmp(record->key.name, NODE_LEDGER) == 0;
    struct ledger *ledger =
        is_node ? &ledgers->node : create(ledgers, record->key.name, record->key.owner);
    if (!ledger)
        return -ENOMEM;
    ledger->total = codec_to_number(json_object_get(json, "total"));
    ledger->changed = count_of(json, "changed");
    ledger->instance = integer_of(json, "instance");
    ledger->own = count_of(json, "own");
    ledger->counted = count_of(json, "counted");
    ledger->in_pod = json_is_true(json_object_get(json, "in_pod"));
    if (is_node && ledger->instance == instance_of(ledgers, 0))
        ledgers->cursor = (struct oom_cursor){
            integer_of(json, "trace_id"), integer_of(json, "traced"), integer_of(json, "logged")};

    CLEANUP(profile_free) struct profile holder;
    profile_init(&holder, SUBJECT_NONE);
    profile_from_json(json_object_get(json, "profile"), &holder);
    LIST_EACH(row, &holder.oom_history)
        insert(&ledger->rows, row, INFINITY);
    return 0;
}

void ledgers_load(struct ledgers *ledgers, struct model *model)
{
    *ledgers = (struct ledgers){.model = model, .node.key.name = NODE_LEDGER};
    CLEANUP(buffer_free) struct buffer none = {0};
    int unused_name =
        store_get(store_of(model), &(struct store_key){COLLECTION_OOM, "", 0, 0}, &none);
    ledgers->node.total = ledgers->first_total = was_lost(ledgers, unused_name) ? UNMEASURED : 0;
    ledgers->loaded = store_knows(store_of(model), COLLECTION_OOM) &&
                      store_each_key(store_of(model), COLLECTION_OOM, load_one, ledgers) == 0;
    /* Without the node's cursor, the kernel's trace and log are read again from their start. */
    bool rereads = isnan(ledgers->node.total) && !ledgers->node.instance;
    for (struct ledger *ledger = ledgers->named; rereads && ledger; ledger = ledger->hh.next)
        ledger->entered_until = ledger->changed;
    if (ledgers->loaded)
        enter_instance(&ledgers->node, instance_of(ledgers, 0));
    else
        ledgers_free(ledgers);
}

static void save_one(struct ledgers *ledgers, struct ledger *ledger)
{
    if (!ledger->unsaved)
        return;
    struct profile holder;
    profile_init(&holder, SUBJECT_NONE);
    holder.oom_history = ledger->rows;
    holder.measured[TABLE_VICTIMS] = true;
    json_auto_t *json =
        json_pack("{sosfsIsfsfso}", "total", codec_from_number(ledger->total), "changed",
                  ledger->changed, "instance", (json_int_t)ledger->instance, "own", ledger->own,
                  "counted", ledger->counted, "profile", profile_to_json(&holder));
    if (ledger->in_pod)
        json_object_set_new(json, "in_pod", json_true());
    const struct oom_cursor *cursor = &ledgers->cursor;
    bool is_node = ledger == &ledgers->node;
    if (is_node)
        json_object_update_new(json, json_pack("{sIsIsI}", "trace_id", (json_int_t)cursor->trace_id,
                                               "traced", (json_int_t)cursor->traced, "logged",
                                               (json_int_t)cursor->logged));

    CLEANUP(buffer_free) struct buffer value = {0};
    struct store_key key = stored_key(ledger);
    store_charge(store_of(ledgers->model), ledger->tenant);
    ledger->unsaved = !json || codec_dump(json, &value) < 0 ||
                      (is_node ? store_put_pinned : store_put)(store_of(ledgers->model), &key,
                                                               value.data, value.length) < 0;
}

void ledgers_save(struct ledgers *ledgers)
{
    if (!ledgers->loaded)
        return;
    store_begin(store_of(ledgers->model));
    for (struct ledger *ledger = ledgers->named; ledger; ledger = ledger->hh.next)
        save_one(ledgers, ledger);
    save_one(ledgers, &ledgers->node);
    store_end(store_of(ledgers->model));
}

void ledgers_free(struct ledgers *ledgers)
{
    struct ledger *ledger = ledgers->named;
    HASH_CLEAR(hh, ledgers->named);
    for (struct ledger *next; ledger; ledger = next) {
        next = ledger->hh.next;
        ledger_free(ledger);
    }
    LIST_FREE(&ledgers->node.rows);
}
