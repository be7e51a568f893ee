/* Numbers and untrusted text, as each format wants them. */
#pragma once

#include "profilefs/schema/figures.h"

#define NUMBER_SIZE 32

/* A finite number, or a POINT_IN_TIME. Gives its length. */
size_t format_number(char text[static NUMBER_SIZE], double value, int decimals);
void put_number(struct buffer *out, double value, int decimals);

void put_repeated(struct buffer *out, const char *piece, size_t times);

enum escape {
    ESCAPE_BACKSLASH = 1 << 0, /* for raw text; a file name's backslashes are escapes already */
    ESCAPE_SPACE = 1 << 1,     /* everywhere, not only at the ends */
};

/* All four give valid UTF-8: a byte that is not becomes the four characters \xHH. */
void put_plain(struct buffer *out, const char *text, unsigned escapes);
void put_html(struct buffer *out, const char *text, unsigned escapes); /* as put_plain shows it */

/*
 * With their quotes, for JSON and for Prometheus. ESCAPE_BACKSLASH spells \x as \x5cx, so that two
 * keys never come out the same.
 */
void put_json_string(struct buffer *out, const char *text, unsigned escapes);
void put_label_value(struct buffer *out, const char *text, unsigned escapes);
