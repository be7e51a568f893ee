/* The past, as a damaged store may hold it: a minute's index, a layout, and a frame. */
#include "fs/record/past/frame.h"
#include "fs/record/past/minute.h"
#include "profilefs/analysis/blend.h"
#include "tests/fuzz/fuzz.h"

static void check_index(const uint8_t *data, size_t size)
{
    CLEANUP(minute_free) struct minute_index minute = {0}, same = {0};
    CLEANUP(buffer_free) struct buffer again = {0};
    if (minute_decode(data, size, &minute) < 0 || strlen(minute.boot) < sizeof(minute.boot) - 1)
        return;
    minute_encode(&minute, true, &again);
    REQUIRE(minute_decode(again.data, again.length, &same) == 0);
    REQUIRE(memcmp(same.windows, minute.windows, sizeof(same.windows)) == 0);
}

/* The bytes serve as their own base too. */
static void check_frame(const struct layout *layout, const uint8_t *data, size_t size)
{
    CLEANUP(frame_free) struct frame base = {.layout = layout}, frame = {.layout = layout};
    CLEANUP(blend_free) struct blend blend;
    blend_init(&blend, SUBJECT_CONTAINER);
    for (int round = 0; round < 2; round++) {
        CLEANUP(buffer_free) struct buffer bytes = {0};
        buffer_append(&bytes, data, size);
        int result =
            round ? frame_parse(&bytes, &base, &frame) : frame_parse(&bytes, &frame, &base);
        if (result < 0 && round)
            return;
        base.entries.count -= result < 0;
    }
    LIST_EACH(entry, &frame.entries) {
        CLEANUP(profile_free) struct profile profile;
        if (frame_unpack(&frame, entry, &profile) == 0)
            blend_add(&blend, &profile, 1000);
    }
    blend_finish(&blend);
    CLEANUP(buffer_free) struct buffer packed = {0};
    profile_pack(&blend.profile, NULL, &packed);
    blend_free(&blend);
    REQUIRE(profile_unpack(layout_of_this_release(), byte_reader_of(packed.data, packed.length),
                           NULL, &blend.profile) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    check_index(data, size);
    const uint8_t *end = memchr(data, '\0', size);
    CLEANUP(free_pointer)
    struct layout *layout = end ? layout_parse((const char *)data, (size_t)(end - data)) : NULL;
    if (layout)
        check_frame(layout, end + 1, size - (size_t)(end + 1 - data));
    return 0;
}
