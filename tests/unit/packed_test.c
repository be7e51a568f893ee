/* Packed profiles. */
#include "fs/files/formats.h"
#include "profilefs/schema/packed.h"
#include "tests/unit/checks.h"
#include "tests/unit/sample_profile.h"

static double any_number(void)
{
    static const double odd[] = {UNMEASURED, 0, -3, 0.0004, 1e15};
    long dice = lrand48() % 20;
    return dice < (long)COUNT_OF(odd) ? odd[dice] : drand48() * pow(10, (double)(lrand48() % 11));
}

static void any_profile(struct profile *profile)
{
    sample_profile(profile, SUBJECT_CONTAINER, lrand48() % 2 ? "a" : "<b>\xff", any_number());
    for (size_t i = 0; i < FIGURE_COUNT; i++) {
        bool limit = figure_fields[i].type == TYPE_LIMIT && lrand48() % 2;
        profile->figures.of[i] = figure_fields[i].over_time == AS_NOTHING ? UNMEASURED
                                 : limit                                  ? NO_LIMIT
                                                                          : any_number();
    }
    profile->blocked.total_ms[STATE_RUNNING] = 1;
    profile_set_text(profile, TEXT_JOB, lrand48() % 2 ? NULL : "job");
    profile_set_text(profile, TEXT_COMMAND, NULL);
    for (long rows = lrand48() % 8; rows > 0; rows--) {
        struct neighbor_row row = {any_number(), any_number(), {(char)('a' + lrand48() % 4)}};
        LIST_APPEND(&profile->neighbors, row);
    }
    profile->measured[TABLE_DISKS] = lrand48() % 2;
}

static void repack(const struct profile *profile, const struct profile *base, struct profile *copy)
{
    CLEANUP(buffer_free) struct buffer bytes = {0};
    profile_pack(profile, base, &bytes);
    profile_init(copy, profile->kind);
    assert_int_equal(profile_unpack(layout_of_this_release(),
                                    byte_reader_of(bytes.data, bytes.length), base, copy),
                     0);
}

TEST(each_recorded_file_reads_as_it_did)
{
    static const char *const names[] = {"latency",
                                        "queue_size",
                                        "memory_mb",
                                        "cpu_percent",
                                        "uptime",
                                        "avg_task_time",
                                        "restarts",
                                        "expected_begin_time",
                                        "response_time",
                                        "info",
                                        "cpu_stat",
                                        "memory_stat",
                                        "io_stat",
                                        "net_stat",
                                        "latency_stat",
                                        "response_stat",
                                        "perf_stat",
                                        "disk_stat",
                                        "peer_stat",
                                        "pressure",
                                        "processor_info",
                                        "slow_peer",
                                        "blocked",
                                        "neighbors",
                                        "disk_neighbors",
                                        "peers",
                                        "disks",
                                        "diagnosis",
                                        "top",
                                        "whatif",
                                        "oom_history"};
    srand48(15);
    for (int round = 0; round < 200; round++) {
        CLEANUP(profile_free) struct profile earlier, base, profile, copy;
        any_profile(&earlier);
        any_profile(&profile);
        repack(&earlier, NULL, &base);
        repack(&profile, round % 4 ? &base : NULL, &copy);
        for (size_t i = 0; i < COUNT_OF(names); i++) {
            const struct file *file = files_find(IN_CONTAINER, names[i]);
            CLEANUP(buffer_free) struct buffer was = {0}, is = {0};
            file_emit(file, &profile, SYNTAX_JSON, &was);
            file_emit(file, &copy, SYNTAX_JSON, &is);
            assert_string_equal(is.data, was.data);
        }
    }
}

/* Written by hand from profilefs-store(5), so what is stored today stays readable. */
TEST(another_release_has_other_figures_in_another_order)
{
    static const char text[] = "n future.figure 0\nn latency 1\ns info.name\nn uptime 0\n"
                               "t future_table\nn cell 0\n"
                               "t neighbors\ns name\ns future_column\nn delay_ms 0\n";
    static const char bytes[] = "\x07\x54\x22\x06web"
                                "\x04\x00\x01\x10"
                                "\x04\x00\x07\x04"
                                "db\x02x\x12";
    CLEANUP(free_pointer) struct layout *layout = layout_parse(text, strlen(text));
    CLEANUP(profile_free) struct profile profile;
    profile_init(&profile, SUBJECT_CONTAINER);
    assert_int_equal(
        profile_unpack(layout, byte_reader_of(bytes, sizeof(bytes) - 1), NULL, &profile), 0);
    assert_true(profile.figures.of[FIGURE_LATENCY] == 1.5 &&
                isnan(profile.figures.of[FIGURE_UPTIME]));
    assert_string_equal(profile.texts[TEXT_NAME], "web");
    assert_int_equal(profile.neighbors.count, 1);
    assert_string_equal(profile.neighbors.items->name, "db");
    assert_true(profile.neighbors.items->delay_ms == 7 && isnan(profile.neighbors.items->percent));
    assert_false(profile.measured[TABLE_FINDINGS] || profile.measured[TABLE_BLOCKED]);

    for (size_t length = 0; length < sizeof(bytes) - 1; length++) {
        profile_free(&profile);
        assert_int_equal(profile_unpack(layout, byte_reader_of(bytes, length), NULL, &profile),
                         -EBADMSG);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_recorded_file_reads_as_it_did),
        cmocka_unit_test(another_release_has_other_figures_in_another_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
