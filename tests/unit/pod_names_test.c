#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>

#include "profilefs/base/names.h"
#include "profilefs/probes/pod_names.h"

static void a_name_gives_only_the_parts_that_it_has_whole(void **state)
{
    (void)state;
    struct pod_name parts;
    pod_name_split("shop_web.1-x_app@a1234567", &parts);
    assert_string_equal(parts.namespace, "shop");
    assert_string_equal(parts.pod, "web.1-x");
    pod_name_split("0123456789ab", &parts);
    assert_string_equal(parts.namespace, "");
    assert_string_equal(parts.pod, "");

    char text[300], name[NAME_SIZE];
    snprintf(text, sizeof(text), "shop_%0253d_app", 0);
    name_from_text(text, "", name);
    pod_name_split(name, &parts);
    assert_string_equal(parts.namespace, "shop");
    assert_string_equal(parts.pod, "");
}

static void a_pattern_spells_out_its_namespace(void **state)
{
    (void)state;
    static const char *const bad[] = {"*",   "*_a_b", "n*_a_b", "n?_*_b",  "[n]_*_b", "_*_b",
                                      "n_*", "n_*_",  "n__*",   "n_*_b_c", "",        "n_\\*_b"};
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        assert_false(pod_pattern_is_valid(bad[i]));
        assert_false(pod_pattern_matches(bad[i], "n_a_b"));
    }
    assert_true(pod_pattern_matches("n_*_*", "n_a_b"));
    assert_true(pod_pattern_matches("n_agent-*_app", "n_agent-x7k2p_app"));
    assert_false(pod_pattern_matches("n_agent-*_app", "n_agent-x7k2p_sidecar"));
    assert_false(pod_pattern_matches("n_agent-*_app", "n_agent-x_y_app"));
    assert_false(pod_pattern_matches("n_*_*", "n-2_a_b"));
}

/* Writes `number` in as many digits of `alphabet` as it needs. Each text has its own number. */
static void spell(unsigned number, const char *alphabet, char *text)
{
    for (unsigned base = (unsigned)strlen(alphabet); number; number = (number - 1) / base)
        *text++ = alphabet[(number - 1) % base];
    *text = '\0';
}

/* Every pattern of up to 5 characters, against every name of up to 7. */
static void no_pattern_reaches_into_another_namespace(void **state)
{
    (void)state;
    unsigned matches = 0;
    char pattern[8], name[8];
    for (unsigned i = 0; i < 1365; i++) {
        spell(i, "a_*?", pattern);
        for (unsigned j = 0; j < 3280; j++) {
            spell(j, "ab_", name);
            if (!pod_pattern_matches(pattern, name))
                continue;
            assert_memory_equal(pattern, name, strcspn(name, "_") + 1);
            matches++;
        }
    }
    assert_true(matches > 100);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_name_gives_only_the_parts_that_it_has_whole),
        cmocka_unit_test(a_pattern_spells_out_its_namespace),
        cmocka_unit_test(no_pattern_reaches_into_another_namespace),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
