/* Expert rules, kept as INI text (see profilefs-rules(5)), and their verdict on a profile. */
#pragma once

#include "profilefs/schema/profile.h"

#define RULES_FILE_LIMIT ((size_t)1 << 20)

struct rule_file {
    const char *name;
    const char *bytes;
    size_t length;
};

/* Never changes once made, so any thread may use it. */
struct rules;

/* Later files change what earlier ones say. An error reads "FILE:LINE: cause". */
int rules_compile(const struct rule_file *files, size_t count, struct rules **rules,
                  struct error *error);
void rules_free(struct rules *rules);

/* How many are enabled. */
size_t rules_count(const struct rules *rules);

/* Every source that judging a subject of this kind could look at. */
source_set rules_sources(const struct rules *rules, enum subject_kind kind);

struct evidence {
    const struct profile *profile;
    double window_ms;
    double now; /* seconds since 1970 */

    /* Optional. Called before a source is looked at, so that it need not be measured otherwise. */
    void (*require)(source_set sources, void *context);
    void *context;
};

/* Appends the findings, worst first. */
int rules_judge(const struct rules *rules, const struct evidence *evidence, finding_rows *findings);

/* The first of those, with no message, at less cost. The name is the rules' own, or "ok". */
struct worst_finding {
    const char *rule;
    double severity;
};
struct worst_finding rules_find_worst(const struct rules *rules, const struct evidence *evidence);

/* Appends the rule, share, lost and message of each cause of lost time that holds. */
int rules_find_losses(const struct rules *rules, const struct evidence *evidence,
                      recurrence_rows *losses);

/* 0 to 1, for a value that should stay at or below its threshold, or at or above it. */
double severity_of_excess(double value, double threshold, double exponent);
double severity_of_shortfall(double value, double threshold, double exponent);
