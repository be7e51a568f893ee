#include "fs/record/events/episodes.h"

#include <string.h>
#include <sys/param.h>

#define OUTAGE 0.9

_Static_assert(AUDIENCE_EVERYONE == (1 << AUDIENCE_COUNT) - 1, "each has a bit");

/* By the figure that is shown, which is what a script compares. */
static enum level level_of(double severity)
{
    return round(100 * severity) >= 100 * SEVERE ? LEVEL_SEVERE : LEVEL_MILD;
}

struct rule_episodes *episodes_of_rule(episode_list *all, const char *rule)
{
    LIST_EACH(episodes, all) {
        if (strcmp(episodes->rule, rule) == 0)
            return episodes;
    }
    struct rule_episodes *added = LIST_ADD(all);
    if (added)
        TEXT_COPY(added->rule, rule);
    return added;
}

/*
 * A mild one waits for a second sighting, since a fault's first window is only partly spoilt. So
 * does a rise, but to an outage, since a mild one may hover just below SEVERE.
 */
static bool is_news(struct episode *episode, double severity)
{
    enum level level = level_of(severity);
    if (level <= episode->told)
        return false;
    bool news = episode->pending || severity > OUTAGE || (level == LEVEL_SEVERE && !episode->told);
    episode->pending = (uint8_t)level;
    return news;
}

unsigned episodes_see(struct rule_episodes *episodes, const struct finding_row *finding)
{
    unsigned audiences = 0;
    for (unsigned i = 0; i < AUDIENCE_COUNT; i++) {
        struct episode *episode = &episodes->of[i];
        if (!is_for_audience(finding->audiences, 1U << i))
            continue;
        /* One that has come back after a gap is expected to do so again. */
        unsigned hold = MIN(MAX(2U * episode->absent, SHORTEST_HOLD), LONGEST_HOLD);
        episode->hold = (uint8_t)MAX(episode->hold, hold);
        episode->absent = 0;
        episode->seen = true;
        audiences |= (unsigned)is_news(episode, finding->severity) << i;
    }
    return audiences;
}

void episodes_note_told(struct rule_episodes *episodes, unsigned audiences, double severity)
{
    for (unsigned i = 0; i < AUDIENCE_COUNT; i++) {
        struct episode *episode = &episodes->of[i];
        if (!(audiences & 1U << i))
            continue;
        episode->told = (uint8_t)level_of(severity);
        episode->pending = LEVEL_NONE;
        episode->hold = MAX(episode->hold, SHORTEST_HOLD);
    }
}

unsigned episodes_end_review(struct rule_episodes *episodes, bool gone)
{
    unsigned cleared = 0;
    for (unsigned i = 0; i < AUDIENCE_COUNT; i++) {
        struct episode *episode = &episodes->of[i];
        if (episode->hold && !episode->seen)
            episode->absent++;
        episode->seen = false;
        if (episode->absent < (gone ? HOLD_WHEN_GONE : episode->hold))
            continue;
        cleared |= (unsigned)(episode->told != LEVEL_NONE) << i;
        episode->told = episode->pending = LEVEL_NONE;
        if (gone || episode->absent >= LONGEST_HOLD)
            *episode = (struct episode){0};
    }
    return cleared;
}

void episodes_tidy(episode_list *all)
{
    size_t kept = 0;
    LIST_EACH(episodes, all) {
        bool remembered = false;
        for (unsigned i = 0; i < AUDIENCE_COUNT; i++)
            remembered |= episodes->of[i].hold > 0;
        if (remembered)
            all->items[kept++] = *episodes;
    }
    all->count = kept;
    if (!kept)
        LIST_FREE(all);
}

unsigned episodes_told(const struct rule_episodes *episodes, enum level level)
{
    unsigned audiences = 0;
    for (unsigned i = 0; i < AUDIENCE_COUNT; i++)
        audiences |= (unsigned)(episodes->of[i].told >= level) << i;
    return audiences;
}
