/* What the rule files say, merged but not yet understood. */
#pragma once

#include "profilefs/analysis/rules.h"

#define RULES_MAX 256
#define DEFINITIONS_MAX 1024

enum rule_key {
    KEY_ENABLED,
    KEY_SUBJECTS,
    KEY_PARENT,
    KEY_MIN_AGE,
    KEY_WHEN,
    KEY_VALUE,
    KEY_ABOVE,
    KEY_BELOW,
    KEY_LOST,
    KEY_OUTAGE,
    KEY_EXPONENT,
    KEY_WEIGHT,
    KEY_MESSAGE,
    KEY_COUNT,
};
extern const char *const rule_key_names[KEY_COUNT];

struct origin {
    const struct rule_file *file;
    int line;
};

struct statement {
    char *text; /* NULL if it is not given */
    struct origin origin;
};

struct draft_rule {
    char name[RULE_NAME_SIZE];
    struct origin origin;
    struct statement keys[KEY_COUNT];
};

struct draft_definition {
    char name[RULE_NAME_SIZE];
    struct statement statement;
};

/* All zeroes is empty. */
struct draft {
    LIST_OF(struct draft_rule) rules;
    LIST_OF(struct draft_definition) definitions;
};

/* The file must outlive the draft. */
int draft_add_file(struct draft *draft, const struct rule_file *file, struct error *error);
void draft_free(struct draft *draft);

/* Letter case does not matter. NULL if there is none. */
struct draft_rule *draft_find_rule(const struct draft *draft, const char *name);
struct draft_definition *draft_find_definition(const struct draft *draft, const char *name);
