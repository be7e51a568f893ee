#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <math.h>

#include "profilefs/schema/histogram.h"
#include "tests/unit/histograms.h"

static void every_bucket_ends_where_it_says(void **state)
{
    (void)state;
    for (unsigned bucket = 0; bucket + 1 < HISTOGRAM_BUCKETS; bucket++) {
        uint64_t last = (uint64_t)exp2l(7 + bucket / 8.0L);
        assert_int_equal(histogram_bucket(last), bucket);
        assert_int_equal(histogram_bucket(last + 1), bucket + 1);
    }
    assert_int_equal(histogram_bucket(0), 0);
    assert_int_equal(histogram_bucket(UINT64_MAX), HISTOGRAM_BUCKETS - 1);
}

static void a_quantile_is_within_the_stated_error(void **state)
{
    (void)state;
    for (uint64_t ns = 200; ns < 400 * NS_PER_SECOND; ns += ns / 97) {
        struct histogram fine = {0}, coarse = {.coarse = true};
        add_wait(&fine, ns, 1);
        add_wait(&coarse, ns, 1);
        assert_true(fabs(histogram_quantile_ns(&fine, 0.99) / ns - 1) <= 0.044);
        assert_true(fabs(histogram_quantile_ns(&coarse, 0.99) / ns - 1) <= 0.087);
    }
}

static void merging_is_the_same_as_pooling(void **state)
{
    (void)state;
    unsigned seed = 1;
    for (int round = 0; round < 200; round++) {
        struct histogram parts[3] = {0}, pooled = {0}, merged = {0};
        for (int wait = rand_r(&seed) % 2000; wait > 0; wait--) {
            uint64_t ns = (uint64_t)rand_r(&seed) << 10 >> rand_r(&seed) % 40;
            add_wait(&parts[rand_r(&seed) % 3], ns, 1);
            add_wait(&pooled, ns, 1);
        }
        for (int i = 0; i < 3; i++)
            histogram_add(&merged, &parts[(round + i) % 3]);
        assert_memory_equal(merged.counts, pooled.counts, sizeof(pooled.counts));
        assert_int_equal(merged.sum_ns, pooled.sum_ns);
    }
}

static void an_empty_histogram_has_no_quantile(void **state)
{
    (void)state;
    assert_true(isnan(histogram_quantile_ns(&(struct histogram){0}, 0.5)));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_bucket_ends_where_it_says),
        cmocka_unit_test(a_quantile_is_within_the_stated_error),
        cmocka_unit_test(merging_is_the_same_as_pooling),
        cmocka_unit_test(an_empty_histogram_has_no_quantile),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
