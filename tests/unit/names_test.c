#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>

#include "profilefs/base/names.h"

static const char *named(const char *text, const char *suffix)
{
    static char name[NAME_SIZE];
    name_from_text(text, suffix, name);
    return name;
}

static void what_would_mislead_is_escaped(void **state)
{
    (void)state;
    assert_string_equal(named("web", "@1000"), "web@1000");
    assert_string_equal(named("a b/c\\\n", ""), "a\\x20b\\x2fc\\x5c\\x0a");
    assert_string_equal(named("caf\xc3\xa9\xff", ""), "caf\xc3\xa9\\xff");
    assert_string_equal(named("\xe2\x80\xa8", ""), "\\xe2\\x80\\xa8");
    assert_string_equal(named("..", ""), "\\x2e\\x2e");
    assert_string_equal(named("...", ""), "...");
}

static void long_names_fit_differ_and_stay_whole(void **state)
{
    (void)state;
    const char *const pieces[] = {"a", "\n", "\xe2\x82\xac"};
    for (size_t i = 0; i < COUNT_OF(pieces); i++) {
        struct buffer text = {0};
        char previous[NAME_SIZE] = "";
        for (int count = 0; count < 300; count++) {
            buffer_puts(&text, pieces[i]);
            const char *name = named(text.data, "@7");
            assert_string_not_equal(name, previous);
            assert_string_equal(name + strlen(name) - 2, "@7");
            uint32_t code;
            for (const char *at = name; *at; at += utf8_decode(at, &code)) {
                assert_true(utf8_decode(at, &code) > 0);
                assert_true(*at != '\\' || strncmp(at, "\\x0a", 4) == 0);
            }
            TEXT_COPY(previous, name);
        }
        buffer_free(&text);
    }
}

/* Scripts and stores hold these names. FNV-1a of "foobar" is 85944171f73967e8. */
static void a_clash_gives_the_same_name_in_every_release(void **state)
{
    (void)state;
    char name[NAME_SIZE], longest[NAME_SIZE] = "";
    name_after_clash("web", "foobar", 0, name);
    assert_string_equal(name, "web@d73967e8");

    memset(longest, 'x', NAME_SIZE - 1);
    name_after_clash(longest, "foobar", 1, name);
    assert_int_equal(strlen(name), NAME_SIZE - 1);
    assert_string_equal(strchr(name, '@'), "@d73967e9");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_would_mislead_is_escaped),
        cmocka_unit_test(long_names_fit_differ_and_stay_whole),
        cmocka_unit_test(a_clash_gives_the_same_name_in_every_release),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
