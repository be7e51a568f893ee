/* The store's records of what containers have needed. */
#include "profilefs/analysis/sizing.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    CLEANUP(needs_free) struct needs needs = {0};
    if (needs_decode(byte_reader_of(data, size), &needs) < 0)
        return 0;
    struct figures advice;
    figures_clear(&advice);
    sizing_advise(&needs, size % 2, 8, &advice);
    double limit = advice.of[FIGURE_ADVISED_CPU_LIMIT];
    REQUIRE(isnan(limit) || (limit > 0 && limit <= 8));
    REQUIRE(!(advice.of[FIGURE_ADVISED_CPU_REQUEST] > limit));

    CLEANUP(buffer_free) struct buffer bytes = {0};
    CLEANUP(needs_free) struct needs again = {0};
    needs_encode(&needs, &bytes);
    REQUIRE(needs_decode(byte_reader_of(bytes.data, bytes.length), &again) == 0);
    return 0;
}
