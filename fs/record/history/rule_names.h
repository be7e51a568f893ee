/* A row has a rule's name as a number. The store has the names, which sites choose. */
#pragma once

#include "profilefs/record/store.h"

/* All zeroes, but for the store, is ready. Any thread that may wait may call. */
struct rule_names {
    struct store *store;
    pthread_mutex_t mutex;
    LIST_OF(struct rule_name {
        int64_t number;
        char text[RULE_NAME_SIZE];
    }) known;
};

/* It is never 0, and never waits. */
int64_t rule_names_number(struct rule_names *names, const char *rule);

/* "" if that is not known. */
void rule_names_text(struct rule_names *names, int64_t number, char text[static RULE_NAME_SIZE]);
