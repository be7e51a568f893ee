/* The figures that a process writes to self/run, and what is made of them. */
#include "profilefs/analysis/run_account.h"
#include "profilefs/files/cpu_choices.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct run_account account = run_account_empty(), again = account;
    for (struct slice rest = {(const char *)data, size}, line; scan_until(&rest, '\n', &line);)
        run_account_parse_line(line, &account);
    CLEANUP(buffer_free) struct buffer text = {0};
    run_account_format(&account, &text);
    for (struct slice rest = slice_of_buffer(&text), line; scan_until(&rest, '\n', &line);)
        REQUIRE(run_account_parse_line(line, &again) == 0);

    CLEANUP(profile_free) struct profile profile;
    profile_init(&profile, SUBJECT_EXITED);
    profile.figures.of[FIGURE_CPU_COUNT] = (double)(1 + size % 8);
    profile.figures.of[FIGURE_CPU_LIMIT] = size % 3 ? NO_LIMIT : 0.5;
    run_account_complete(&account, &profile);
    LIST_EACH(row, &profile.whatif_cpus)
        REQUIRE(isfinite(row->predicted_ms) && isfinite(row->speedup));
    draw_cpu_choices(&profile, &text);
    return 0;
}
