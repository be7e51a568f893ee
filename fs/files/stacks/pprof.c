/* pprof's format: a protocol buffer, compressed. It holds no address, as every frame has its name.
 */
#include <inttypes.h>
#include <string.h>
#define ZLIB_CONST
#include <zlib.h>

#include "fs/files/stacks/shown.h"
#include "profilefs/base/bytes.h"

#define GZIP_WINDOW (15 + 16)
#define GZIP_MEMORY_LEVEL 8

/* The numbers of the fields in profile.proto. */
enum {
    PROFILE_SAMPLE_TYPE = 1,
    PROFILE_SAMPLE = 2,
    PROFILE_MAPPING = 3,
    PROFILE_LOCATION = 4,
    PROFILE_FUNCTION = 5,
    PROFILE_STRING = 6,
    PROFILE_TIME = 9,
    PROFILE_DURATION = 10,
    PROFILE_COMMENT = 13,
    PROFILE_DEFAULT_TYPE = 14,
    VALUE_TYPE = 1,
    VALUE_UNIT = 2,
    SAMPLE_LOCATION = 1,
    SAMPLE_VALUE = 2,
    ANY_ID = 1,
    MAPPING_HAS_FUNCTIONS = 7,
    LOCATION_MAPPING = 2,
    LOCATION_LINE = 4,
    LINE_FUNCTION = 1,
    FUNCTION_NAME = 2,
};

/* The table of strings has the frames' texts by their numbers, the first empty, and then these. */
enum {
    STRING_CPU = ROOT_CPU,
    STRING_BLOCKED = ROOT_BLOCKED,
    STRING_UNIT,
    STRING_COMMENT,
};

static void put_field(struct buffer *out, uint64_t field, uint64_t number)
{
    leb128_append(out, field << 3);
    leb128_append(out, number);
}

static void put_bytes(struct buffer *out, uint64_t field, const char *bytes, size_t length)
{
    leb128_append(out, field << 3 | 2);
    leb128_append(out, length);
    buffer_append(out, bytes, length);
}

/* Empties `message`. */
static void put_message(struct buffer *out, uint64_t field, struct buffer *message)
{
    put_bytes(out, field, message->data, message->length);
    out->failed |= message->failed;
    message->length = 0;
}

static void put_samples(const struct call_tree *tree, struct buffer *out)
{
    CLEANUP(buffer_free) struct buffer sample = {0};
    CLEANUP(buffer_free) struct buffer packed = {0};
    for (uint32_t leaf = CALL_ROOTS; leaf < tree->nodes.count; leaf++) {
        uint64_t ns = tree->nodes.items[leaf].ns;
        if (!ns)
            continue;
        uint32_t node = leaf;
        for (; node >= CALL_ROOTS; node = tree->nodes.items[node].parent)
            leb128_append(&packed, tree->nodes.items[node].frame);
        put_message(&sample, SAMPLE_LOCATION, &packed);
        for (uint32_t root = 0; root < CALL_ROOTS; root++)
            leb128_append(&packed, root == node ? ns : 0);
        put_message(&sample, SAMPLE_VALUE, &packed);
        put_message(out, PROFILE_SAMPLE, &sample);
    }
}

/* Each frame is a function and a location of the same number, in one mapping. */
static void put_frames(const struct call_tree *tree, struct buffer *out)
{
    CLEANUP(buffer_free) struct buffer message = {0};
    CLEANUP(buffer_free) struct buffer line = {0};
    put_field(&message, ANY_ID, 1);
    put_field(&message, MAPPING_HAS_FUNCTIONS, true);
    put_message(out, PROFILE_MAPPING, &message);
    for (size_t frame = 1; frame < tree->frames.count; frame++) {
        put_field(&message, ANY_ID, frame);
        put_field(&message, FUNCTION_NAME, frame);
        put_message(out, PROFILE_FUNCTION, &message);
        put_field(&message, ANY_ID, frame);
        put_field(&message, LOCATION_MAPPING, 1);
        put_field(&line, LINE_FUNCTION, frame);
        put_message(&message, LOCATION_LINE, &line);
        put_message(out, PROFILE_LOCATION, &message);
    }
    LIST_EACH(frame, &tree->frames)
        put_bytes(out, PROFILE_STRING, frame->text, strlen(frame->text));
}

static void put_profile(const struct call_tree *tree, struct buffer *out)
{
    CLEANUP(buffer_free) struct buffer type = {0};
    uint64_t first = tree->frames.count;
    for (uint32_t root = 0; root < CALL_ROOTS; root++) {
        put_field(&type, VALUE_TYPE, first + root);
        put_field(&type, VALUE_UNIT, first + STRING_UNIT);
        put_message(out, PROFILE_SAMPLE_TYPE, &type);
    }
    put_samples(tree, out);
    put_frames(tree, out);

    char comment[64];
    snprintf(comment, sizeof(comment), "%" PRIu64 " samples, %" PRIu64 " lost", tree->samples,
             tree->lost_samples);
    const char *strings[] = {[STRING_CPU] = "cpu",
                             [STRING_BLOCKED] = "blocked",
                             [STRING_UNIT] = "nanoseconds",
                             [STRING_COMMENT] = comment};
    for (size_t i = 0; i < COUNT_OF(strings); i++)
        put_bytes(out, PROFILE_STRING, strings[i], strlen(strings[i]));
    put_field(out, PROFILE_TIME, (uint64_t)(unix_seconds_at(tree->start_ns) * 1000) * NS_PER_MS);
    put_field(out, PROFILE_DURATION, tree->end_ns - tree->start_ns);
    put_field(out, PROFILE_COMMENT, first + STRING_COMMENT);
    put_field(out, PROFILE_DEFAULT_TYPE, first + STRING_CPU);
}

static int put_compressed(const struct buffer *plain, struct buffer *out)
{
    z_stream stream = {.next_in = (const Bytef *)plain->data, .avail_in = (uInt)plain->length};
    if (deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, GZIP_WINDOW, GZIP_MEMORY_LEVEL,
                     Z_DEFAULT_STRATEGY) != Z_OK)
        return -ENOMEM;
    int result = Z_OK;
    while (result == Z_OK) {
        Bytef piece[16384];
        stream.next_out = piece;
        stream.avail_out = sizeof(piece);
        result = deflate(&stream, Z_FINISH);
        buffer_append(out, piece, sizeof(piece) - stream.avail_out);
    }
    deflateEnd(&stream);
    return result == Z_STREAM_END ? 0 : -EIO;
}

int render_pprof(const struct file *file, const struct file_request *request, struct buffer *out)
{
    (void)file;
    CLEANUP(call_tree_free) struct call_tree tree;
    CLEANUP(buffer_free) struct buffer plain = {0};
    int result = stacks_shown(request, 0, &tree);
    if (result < 0)
        return result;
    put_profile(&tree, &plain);
    return plain.failed ? -ENOMEM : put_compressed(&plain, out);
}
