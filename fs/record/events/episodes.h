/*
 * Turns the findings of one subject's reviews into few events. An episode begins when a rule is
 * found, and ends when it has stayed away for long enough. Each audience has its own, as a rule may
 * hold in one view and not in another. No I/O.
 */
#pragma once

#include "profilefs/model/audience.h"

#define AUDIENCE_COUNT 5
#define SEVERE 0.5

/* In reviews. */
#define SHORTEST_HOLD 6
#define LONGEST_HOLD 60
#define HOLD_WHEN_GONE 2

enum level {
    LEVEL_NONE,
    LEVEL_MILD,
    LEVEL_SEVERE,
};

struct rule_episodes {
    char rule[sizeof((struct finding_row){0}.rule)];
    struct episode {
        uint8_t told;    /* enum level */
        uint8_t pending; /* a higher level, which has been seen once */
        uint8_t absent;  /* reviews since it was last seen */
        uint8_t hold;    /* how many end it; 0 if it is not remembered */
        bool seen;       /* in this review */
    } of[AUDIENCE_COUNT];
};
typedef LIST_OF(struct rule_episodes) episode_list;

/* NULL without memory. */
struct rule_episodes *episodes_of_rule(episode_list *all, const char *rule);

/* Notes a reviewed finding. Gives the audiences that are to be told of it. */
unsigned episodes_see(struct rule_episodes *episodes, const struct finding_row *finding);
void episodes_note_told(struct rule_episodes *episodes, unsigned audiences, double severity);

/* After each review that has judged the subject. Gives the audiences for which it has cleared. */
unsigned episodes_end_review(struct rule_episodes *episodes, bool gone);

/* Removes the rules of which nothing need be remembered. */
void episodes_tidy(episode_list *all);

/* The audiences that have been told of this level or a higher one. */
unsigned episodes_told(const struct rule_episodes *episodes, enum level level);
