/* The tables of a profile that are lists of rows, to and from the members of a JSON object. */
#pragma once

#include "profilefs/schema/codec.h"

/* A cell of that type, or a figure or a text. */
double number_from_json(const json_t *json, enum value_type type, int decimals);
void string_from_json(const json_t *json, enum value_type type, char *text, size_t size);

int tables_to_json(const struct profile *profile, json_t *object);
int tables_from_json(const json_t *object, struct profile *profile);
