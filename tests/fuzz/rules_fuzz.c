/* A site's rules: they are compiled, and then judge a profile. */
#include "profilefs/analysis/rules.h"
#include "tests/fuzz/fuzz.h"

static void judge(const struct rules *rules, bool measured)
{
    CLEANUP(profile_free) struct profile profile;
    profile_init(&profile, SUBJECT_CONTAINER);
    for (size_t i = 0; measured && i < FIGURE_COUNT; i++)
        profile.figures.of[i] = (double)(i % 4) * 1e6;
    profile.figures.of[FIGURE_UPTIME] = 1e9;
    profile.figures.of[FIGURE_MEMORY_LIMIT_BYTES] = NO_LIMIT;
    memset(profile.measured, measured, sizeof(profile.measured));
    profile_set_text(&profile, TEXT_NAME, "web");

    struct evidence evidence = {.profile = &profile, .window_ms = 1000, .now = 1.7e9};
    REQUIRE(rules_judge(rules, &evidence, &profile.findings) == 0);
    double worst = 1;
    LIST_EACH(finding, &profile.findings) {
        REQUIRE(finding->severity >= 0 && finding->severity <= worst);
        REQUIRE_TERMINATED(finding->rule);
        REQUIRE_TERMINATED(finding->message);
        worst = finding->severity;
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct rules *rules;
    struct error error = {""};
    if (rules_compile(&(struct rule_file){"site.ini", (const char *)data, size}, 1, &rules,
                      &error) < 0) {
        REQUIRE(strstr(error.text, "site.ini:") && !strchr(error.text, '\n'));
        return 0;
    }
    judge(rules, false);
    judge(rules, true);
    rules_free(rules);
    return 0;
}
