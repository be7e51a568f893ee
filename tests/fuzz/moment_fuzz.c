/* The names of times, which any reader chooses. */
#include "profilefs/base/moment.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const int64_t now_ms = INT64_C(1792890000000);
    CLEANUP(free_pointer) char *text = strndup((const char *)data, size);
    struct moment moment;
    if (text && moment_parse(text, now_ms, &moment) == 0)
        REQUIRE(moment.ms >= 0 && moment.ms <= now_ms);
    return 0;
}
