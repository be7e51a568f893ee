#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>
#include <sys/stat.h>

#include "fs/record/salvage/row.h"
#include "fs/record/store/clock.h"
#include "fs/record/store/records.h"
#include "fs/record/store/writer.h"
#include "temporary_store.h"

#define SYNC_MS 60000
#define JOBS_KEPT 10000

static void put(enum collection collection, const char *name, int64_t part, const char *text)
{
    assert_int_equal(store_put(store_of(store_model),
                               &(struct store_key){collection, name, 0, part}, text, strlen(text)),
                     0);
}

static int describe(const struct store_record *record, void *text)
{
    buffer_printf(text, "%s%lld=%.*s ", record->key.name, (long long)record->key.part,
                  (int)record->length, record->length ? (const char *)record->value : "");
    return 0;
}

static void assert_views(const char *parts_of_a, const char *keys)
{
    CLEANUP(buffer_free) struct buffer text = {0};
    assert_int_equal(store_each_part(store_of(store_model),
                                     &(struct store_key){COLLECTION_JOBS, "a", 0, 2}, describe,
                                     &text),
                     0);
    assert_string_equal(text.data, parts_of_a);
    buffer_free(&text);
    assert_int_equal(store_each_key(store_of(store_model), COLLECTION_JOBS, describe, &text), 0);
    assert_string_equal(text.data, keys);
}

static void reads_are_the_same_before_and_after_a_commit(void **state)
{
    (void)state;
    put(COLLECTION_JOBS, "a", 1, "early");
    put(COLLECTION_JOBS, "a", 3, "old");
    put(COLLECTION_JOBS, "a", 4, "doomed");
    put(COLLECTION_JOBS, "a", 6, "");
    put(COLLECTION_OUTBOX, "a", 5, "elsewhere");
    assert_int_equal(store_sync(store_of(store_model), COLLECTION_JOBS, SYNC_MS), 0);

    store_begin(store_of(store_model));
    put(COLLECTION_JOBS, "a", 7, "last");
    put(COLLECTION_JOBS, "a", 3, "new");
    put(COLLECTION_JOBS, "a", 2, "first");
    store_put(store_of(store_model), &(struct store_key){COLLECTION_JOBS, "a", 1000, 5}, "theirs",
              6);
    const struct store_key doomed = {COLLECTION_JOBS, "a", 0, 4};
    store_remove(store_of(store_model), &doomed);
    assert_int_equal(store_sync(store_of(store_model), COLLECTION_JOBS, 20), -ETIMEDOUT);

    for (int round = 0; round < 2; round++) {
        CLEANUP(buffer_free) struct buffer value = {0};
        assert_views("a2=first a3=new a6= a7=last ", "a1= a6= a7= a3= a2= a5= ");
        assert_int_equal(store_get(store_of(store_model), &doomed, &value), -ENOENT);
        assert_int_equal(store_get(store_of(store_model),
                                   &(struct store_key){COLLECTION_JOBS, "a", 1000, 5}, &value),
                         0);
        assert_string_equal(value.data, "theirs");
        if (round == 0)
            store_end(store_of(store_model));
        assert_int_equal(restart_store(), 0);
    }
}

static int count_in_order(const struct store_record *record, void *count)
{
    assert_int_equal(record->key.part, (*(int64_t *)count)++);
    return 0;
}

static void the_files_stay_within_the_limit_and_history_goes_first(void **state)
{
    (void)state;
    store_settings.store_limit_bytes = 1 << 20;
    assert_int_equal(restart_store(), 0);
    put(COLLECTION_EXITED, "run", 0, "kept");
    const struct store_key pinned = {COLLECTION_HISTORY, "pinned", 0, 0};
    store_put_pinned(store_of(store_model), &pinned, "kept", 4);

    static const char value[900];
    const int64_t parts = 4000;
    for (int64_t part = 0; part < parts; part++) {
        store_put(store_of(store_model), &(struct store_key){COLLECTION_HISTORY, "a", 0, part},
                  value, sizeof(value));
        if (part % 20 != 19)
            continue;
        assert_int_equal(store_sync(store_of(store_model), COLLECTION_HISTORY, SYNC_MS), 0);
        off_t bytes = 0;
        for (const char *const *end = (const char *[]){"", "-wal", "-shm", NULL}; *end; end++) {
            char path[128];
            struct stat status;
            snprintf(path, sizeof(path), "%s/store.db%s", store_folder, *end);
            bytes += stat(path, &status) == 0 ? status.st_size : 0;
        }
        assert_in_range(bytes, 1, 1 << 20);
    }

    int64_t next = (int64_t)store_losses(store_of(store_model), COLLECTION_HISTORY);
    assert_in_range(parts - next, 500, 1165);
    store_each_part(store_of(store_model), &(struct store_key){COLLECTION_HISTORY, "a", 0, 0},
                    count_in_order, &next);
    assert_int_equal(next, parts);
    CLEANUP(buffer_free) struct buffer kept = {0};
    assert_int_equal(store_get(store_of(store_model), &pinned, &kept), 0);
    assert_int_equal(store_get(store_of(store_model),
                               &(struct store_key){COLLECTION_EXITED, "run", 0, 0}, &kept),
                     0);
}

static sqlite3 *new_database(void)
{
    sqlite3 *database = NULL;
    assert_int_equal(sqlite3_open(":memory:", &database), SQLITE_OK);
    assert_int_equal(schema_migrate(database, &store_schema), SQLITE_OK);
    return database;
}

static void write_at(sqlite3 *database, int64_t now, const struct store_key *key,
                     enum entry_action action)
{
    CLEANUP(entry_release)
    struct entry *entry = entry_new(&(struct store_record){.key = *key}, action);
    assert_int_equal(records_write(database, &(entries){&entry, 1, 1}, now), SQLITE_OK);
}

static int64_t number_from(sqlite3 *database, const char *sql)
{
    int64_t number = 0;
    assert_int_equal(query_number(database, sql, &number), SQLITE_OK);
    return number;
}

static void records_expire_by_age_and_by_count_unless_pinned(void **state)
{
    (void)state;
    sqlite3 *database = new_database();
    write_at(database, 0, &(struct store_key){COLLECTION_HISTORY, "old", 0, 0}, ENTRY_PUT);
    write_at(database, 2 * DAY, &(struct store_key){COLLECTION_HISTORY, "new", 0, 0}, ENTRY_PUT);
    write_at(database, 0, &(struct store_key){COLLECTION_JOBS, "pinned", 0, 0}, ENTRY_PIN);
    for (int64_t i = 1; i < JOBS_KEPT + 3; i++)
        write_at(database, i, &(struct store_key){COLLECTION_JOBS, "job", 0, i}, ENTRY_PUT);

    uint64_t lost[COLLECTION_COUNT] = {0};
    assert_int_equal(records_expire(database, 8 * DAY, lost), SQLITE_OK);
    assert_int_equal(lost[COLLECTION_HISTORY], 1);
    assert_int_equal(lost[COLLECTION_JOBS], 3);
    assert_int_equal(number_from(database, "SELECT min(part) FROM records WHERE name = 'job'"), 4);
    assert_int_equal(
        number_from(database, "SELECT count(*) FROM records WHERE name IN ('new', 'pinned')"), 2);
    sqlite3_close(database);
}

static void a_tenant_who_fills_the_store_loses_only_their_own_large_records(void **state)
{
    (void)state;
    static const char large[1 << 20];
    store_settings.store_limit_bytes = 16 << 20;
    assert_int_equal(restart_store(), 0);
    struct store *store = store_of(store_model);
    const struct store_key *const small[] = {
        &(struct store_key){COLLECTION_HISTORY, "web", 0, 0},
        &(struct store_key){COLLECTION_EXITED, "web", 0, 0},
        &(struct store_key){COLLECTION_EXITED, "small", 1000, 0},
        &(struct store_key){COLLECTION_JOBS, "web", 0, 0}};
    const struct store_key modest = {COLLECTION_EXITED, "modest", 1001, 0};

    /* First on the disk, and then among the writes that wait for it. */
    for (int waiting = 0; waiting < 2; waiting++) {
        if (waiting)
            store_begin(store);
        else
            store_put(store, &modest, large, sizeof(large));
        for (size_t i = 0; i < COUNT_OF(small); i++)
            store_put(store, small[i], waiting ? "new" : "old", 3);
        for (int64_t part = 0; part < 20; part++) {
            store_put(store, &(struct store_key){COLLECTION_EXITED, "large", 1000, part}, large,
                      sizeof(large));
            store_put(store, &(struct store_key){COLLECTION_JOBS, "large", 0, part}, large,
                      sizeof(large));
            if (!waiting)
                assert_int_equal(store_sync(store, COLLECTION_JOBS, SYNC_MS), 0);
        }
        if (waiting)
            store_end(store);
        assert_int_equal(store_sync(store, COLLECTION_JOBS, SYNC_MS), 0);
        CLEANUP(buffer_free) struct buffer kept = {0};
        for (size_t i = 0; i < COUNT_OF(small); i++)
            assert_int_equal(store_get(store, small[i], &kept), 0);
        assert_string_equal(kept.data, waiting ? "newnewnewnew" : "oldoldoldold");
        assert_int_equal(store_get(store, &modest, &kept), 0);
    }
}

static void a_migration_keeps_the_records_and_is_all_or_nothing(void **state)
{
    (void)state;
    sqlite3 *database = new_database();
    write_at(database, 0, &(struct store_key){COLLECTION_RUNS, "web", 0, 0}, ENTRY_PUT);
    const char *steps[16] = {0};
    const int current = store_schema.version;
    steps[current] = "ALTER TABLE records ADD COLUMN extra DEFAULT 7";
    steps[current + 1] = "UPDATE missing SET nothing = 1";

    int version = 0;
    assert_int_not_equal(schema_migrate(database, &(struct schema){steps, current + 2}), SQLITE_OK);
    assert_int_equal(schema_read_version(database, &version), SQLITE_OK);
    assert_int_equal(version, current);

    assert_int_equal(schema_migrate(database, &(struct schema){steps, current + 1}), SQLITE_OK);
    assert_int_equal(schema_read_version(database, &version), SQLITE_OK);
    assert_int_equal(version, current + 1);
    assert_int_equal(number_from(database, "SELECT extra FROM records WHERE name = 'web'"), 7);
    sqlite3_close(database);
}

static void the_spool_does_not_stand_in_for_counts_with_unknown_losses(void **state)
{
    (void)state;
    struct store *store = store_of(store_model);
    put(COLLECTION_MARKS, UNKNOWN_LOSS_MARK, COLLECTION_OOM, "");
    assert_int_equal(store_sync(store, COLLECTION_MARKS, SYNC_MS), 0);
    assert_int_equal(store_each_key(store, COLLECTION_OOM, describe, NULL), 0);
    assert_int_equal(store_each_key(store, COLLECTION_RUNS, describe, NULL), 0);
    LOCKED(&store->mutex);
    assert_false(spool_is_complete(&store->spool, COLLECTION_OOM));
    assert_true(spool_is_complete(&store->spool, COLLECTION_RUNS));
}

static void every_version_has_a_sample_with_its_schema(void **state)
{
    (void)state;
    for (int version = 1; version <= store_schema.version; version++) {
        char path[PATH_MAX];
        snprintf(path, sizeof(path), "file:" FIXTURES "/store/version-%d.db?immutable=1", version);
        CLEANUP(close_database) sqlite3 *sample = NULL;
        assert_int_equal(
            sqlite3_open_v2(path, &sample, SQLITE_OPEN_READONLY | SQLITE_OPEN_URI, NULL),
            SQLITE_OK);
        assert_int_equal(schema_check(sample, version), SQLITE_OK);
    }
}

static int64_t advance_after(const char *boot_id, double wall_gap)
{
    const double last_time = 1e9;
    CLEANUP(buffer_free) struct buffer mark = {0};
    buffer_printf(
        &mark, "{\"boot\":\"%s\",\"boot_ns\":%llu,\"time\":%f,\"unix\":%f,\"stopped\":true}",
        boot_id, (unsigned long long)boot_ns(), last_time, unix_seconds_at(boot_ns()) - wall_gap);
    struct store_clock clock;
    store_clock_start(&clock, &mark);
    double label = (double)(store_clock_now(&clock) + store_clock_skew(&clock));
    assert_true(fabs(label - unix_seconds_at(boot_ns())) < 30);
    return store_clock_now(&clock) - (int64_t)last_time + 1;
}

static void only_the_gap_between_boots_comes_from_the_wall_clock(void **state)
{
    (void)state;
    char boot_id[BOOT_ID_SIZE];
    assert_int_equal(node_read_boot_id(boot_id), 0);
    assert_in_range(advance_after(boot_id, 1e8), 0, 30);
    assert_in_range(advance_after(boot_id, -1e8), 0, 30);
    assert_in_range(advance_after("another", 5000), 5000, 5030);
    assert_in_range(advance_after("another", -5000), 0, 30);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        STORE_TEST(reads_are_the_same_before_and_after_a_commit),
        STORE_TEST(the_files_stay_within_the_limit_and_history_goes_first),
        STORE_TEST(a_tenant_who_fills_the_store_loses_only_their_own_large_records),
        STORE_TEST(the_spool_does_not_stand_in_for_counts_with_unknown_losses),
        cmocka_unit_test(records_expire_by_age_and_by_count_unless_pinned),
        cmocka_unit_test(a_migration_keeps_the_records_and_is_all_or_nothing),
        cmocka_unit_test(every_version_has_a_sample_with_its_schema),
        cmocka_unit_test(only_the_gap_between_boots_comes_from_the_wall_clock),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
