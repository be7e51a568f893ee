/* Rows of history, as a damaged store may hold them. */
#include "fs/record/history/samples.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    CLEANUP(buffer_free) struct buffer again = {0};
    struct sample_cursor writing = {0};
    struct sample_cursor rereading = {0};
    struct minute minute = {0};
    struct byte_reader reader = byte_reader_of(data, size);
    for (struct sample_cursor cursor = {0}; samples_next(&reader, &cursor);) {
        REQUIRE(cursor.last.time >= writing.last.time);
        again.length = 0;
        samples_append(&again, &writing, &cursor.last);
        struct byte_reader rereader = byte_reader_of(again.data, again.length);
        REQUIRE(samples_next(&rereader, &rereading) && rereader.next == rereader.end);
        REQUIRE(memcmp(&rereading.last, &cursor.last, sizeof(cursor.last)) == 0);

        struct sample finished;
        if (minute_add(&minute, &cursor.last, &finished))
            REQUIRE(finished.time < cursor.last.time && finished.time % 60 == 0);
    }
    return 0;
}
