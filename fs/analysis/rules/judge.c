/* Applies rules to a profile. */
#include <string.h>

#include "fs/analysis/rules/compiled.h"

/* Anything less would be shown as 0.00. */
#define LEAST_SEVERITY 0.005

/* Lost time is never as bad as an outage. */
#define ALL_LOST_SEVERITY 0.9
#define LOST_EXPONENT 2

struct verdict {
    double severity, value, lost;
    const struct recurrence_row *earlier; /* if it holds only because it recurs */
};

struct trial {
    struct evaluation evaluation; /* first, so that `severity_of` finds the rest */
    const struct rules *rules;
    bool only_present;
    bool judged[RULES_MAX];
    struct verdict verdicts[RULES_MAX];
    struct value definitions[DEFINITIONS_MAX];
};

static double clamp(double severity)
{
    return severity > 0 ? fmin(severity, 1) : 0;
}

double severity_of_excess(double value, double threshold, double exponent)
{
    bool applies = value > threshold && threshold > 0 && exponent > 0;
    return applies ? clamp(pow(value / threshold - 1, exponent)) : 0;
}

double severity_of_shortfall(double value, double threshold, double exponent)
{
    bool applies = value < threshold && threshold > 0 && exponent > 0;
    return applies ? clamp(1 - pow(fmax(value, 0) / threshold, exponent)) : 0;
}

static double number_of(struct trial *trial, const struct rule *rule, enum rule_key key,
                        double otherwise)
{
    return rule->nodes[key] ? evaluate(rule->nodes[key], &trial->evaluation).number : otherwise;
}

static bool is_old_enough(struct trial *trial, const struct rule *rule)
{
    const struct evidence *evidence = trial->evaluation.evidence;
    double least_ms = number_of(trial, rule, KEY_MIN_AGE, 0);
    if (least_ms <= 0)
        return true;
    if (evidence->require)
        evidence->require(SOURCES(SOURCE_UPTIME), evidence->context);
    return evidence->profile->figures.of[FIGURE_UPTIME] >= least_ms;
}

static double severity_of(struct evaluation *evaluation, size_t index);

static double number_given_value(struct trial *trial, const struct rule *rule, enum rule_key key,
                                 double value)
{
    double outer = trial->evaluation.value;
    trial->evaluation.value = value;
    double number = number_of(trial, rule, key, UNMEASURED);
    trial->evaluation.value = outer;
    return number;
}

/* With `lost`, the threshold says only whether a rule holds, so that all such share one scale. */
static double rate(struct trial *trial, const struct rule *rule, struct verdict *verdict)
{
    const struct node *const *nodes = rule->nodes;
    double exponent = number_of(trial, rule, KEY_EXPONENT, nodes[KEY_LOST] ? LOST_EXPONENT : 1);
    double threshold = number_of(trial, rule, nodes[KEY_ABOVE] ? KEY_ABOVE : KEY_BELOW, 0);
    double severity = nodes[KEY_ABOVE] ? severity_of_excess(verdict->value, threshold, exponent)
                                       : severity_of_shortfall(verdict->value, threshold, exponent);
    if (severity > 0 && is_true(number_of(trial, rule, KEY_OUTAGE, 0))) {
        severity = verdict->lost = 1;
    } else if (severity > 0 && nodes[KEY_LOST]) {
        if (!verdict->earlier)
            verdict->lost = clamp(number_given_value(trial, rule, KEY_LOST, verdict->value));
        severity = ALL_LOST_SEVERITY * severity_of_shortfall(1 - verdict->lost, 1, exponent);
    }
    /* A weight may go by evidence that a quiet window lacks. */
    double weight = number_of(trial, rule, KEY_WEIGHT, 1);
    severity *= verdict->earlier && isnan(weight) ? 1 : clamp(weight);
    return severity >= LEAST_SEVERITY ? severity : 0;
}

static struct verdict judge_present(struct trial *trial, const struct rule *rule)
{
    struct verdict verdict = {.lost = UNMEASURED};
    if (is_true(number_of(trial, rule, KEY_WHEN, 1))) {
        verdict.value = number_of(trial, rule, KEY_VALUE, UNMEASURED);
        verdict.severity = rate(trial, rule, &verdict);
    }
    return verdict;
}

static double active_threads(const struct blocked_times *blocked)
{
    static const enum thread_state states[] = {STATE_RUNNING,   STATE_QUEUE_SELF, STATE_QUEUE_OTHER,
                                               STATE_THROTTLED, STATE_DISK,       STATE_MEMORY,
                                               STATE_LOCK};
    double active_ms = 0;
    for (size_t i = 0; i < COUNT_OF(states); i++)
        active_ms += fmax(blocked->recent_ms[states[i]], 0);
    return active_ms / blocked->window_ms;
}

/* A job has a row for each member with the fault. Other work, or a new fault, thins it out. */
static struct verdict judge_earlier(struct trial *trial, const struct rule *rule)
{
    const struct evidence *evidence = trial->evaluation.evidence;
    const struct profile *profile = evidence->profile;
    if (evidence->require)
        evidence->require(SOURCES(SOURCE_RECURRENCES), evidence->context);

    struct verdict verdict = {0};
    double threads = 0, share = 0, lost = 0;
    LIST_EACH(row, &profile->recurrences) {
        if (strcmp(row->rule, rule->name) != 0 || !(row->threads > 0))
            continue;
        threads += row->threads;
        share += row->share * row->threads;
        lost += row->lost * row->threads;
        if (!verdict.earlier || row->lost > verdict.earlier->lost)
            verdict.earlier = row;
    }
    if (!verdict.earlier || is_finished(profile) || profile_in_state(profile, "frozen"))
        return (struct verdict){0};
    threads = fmax(threads, active_threads(&profile->blocked));
    verdict.value = 1 - share / threads;
    verdict.lost = clamp(lost / threads);
    verdict.severity = rate(trial, rule, &verdict);
    return verdict;
}

static struct verdict weigh(struct trial *trial, const struct rule *rule)
{
    if (!(rule->kinds & 1U << trial->evaluation.evidence->profile->kind) ||
        (rule->parent &&
         severity_of(&trial->evaluation, (size_t)(rule->parent - trial->rules->items)) == 0) ||
        !is_old_enough(trial, rule))
        return (struct verdict){0};
    struct verdict verdict = judge_present(trial, rule);
    bool recalls = verdict.severity == 0 && rule_may_recur(rule) && !trial->only_present;
    return recalls ? judge_earlier(trial, rule) : verdict;
}

static double severity_of(struct evaluation *evaluation, size_t index)
{
    struct trial *trial = (struct trial *)evaluation;
    if (!trial->judged[index])
        trial->verdicts[index] = weigh(trial, &trial->rules->items[index]);
    trial->judged[index] = true;
    return trial->verdicts[index].severity;
}

/* The large arrays are left as they are, since `top` does this twice for each container. */
static void begin_trial(struct trial *trial, const struct rules *rules,
                        const struct evidence *evidence)
{
    trial->evaluation =
        (struct evaluation){evidence, severity_of, .definitions = trial->definitions};
    trial->rules = rules;
    trial->only_present = false;
    memset(trial->judged, 0, sizeof(trial->judged));
}

/* Between equals the more specific rule comes first, and then the one that was given first. */
static bool outranks(const struct trial *trial, size_t a, size_t b)
{
    if (trial->verdicts[a].severity != trial->verdicts[b].severity)
        return trial->verdicts[a].severity > trial->verdicts[b].severity;
    return trial->rules->items[a].generation > trial->rules->items[b].generation;
}

/* The present window is no evidence of what happened in an earlier one. */
static void render_without_recent(struct trial *trial, size_t index, struct buffer *out)
{
    struct evaluation *evaluation = &trial->evaluation;
    evaluation->unknown = sources_without(
        sources_all(), SOURCES(SOURCE_INFO, SOURCE_UPTIME, SOURCE_PROCESSOR, SOURCE_MEMORY));
    memset(evaluation->cached, 0, sizeof(evaluation->cached));
    if (!render_message(trial->rules->items[index].nodes[KEY_MESSAGE], evaluation, out)) {
        buffer_free(out);
        buffer_printf(out, "loses %.0f%% of its working time to this",
                      100 * (1 - trial->verdicts[index].value));
    }
    evaluation->unknown = NO_SOURCES;
    memset(evaluation->cached, 0, sizeof(evaluation->cached));
}

static int describe(struct trial *trial, size_t index, char *text, size_t size)
{
    const struct recurrence_row *earlier = trial->verdicts[index].earlier;
    CLEANUP(buffer_free) struct buffer message = {0};
    trial->evaluation.value = trial->verdicts[index].value;
    if (!earlier)
        render_message(trial->rules->items[index].nodes[KEY_MESSAGE], &trial->evaluation, &message);
    else if (*earlier->message)
        buffer_puts(&message, earlier->message);
    else
        render_without_recent(trial, index, &message);
    if (earlier)
        buffer_printf(&message, " (recurs, up to %.0f s apart; last seen %.0f s ago)",
                      earlier->interval_ms / 1e3, earlier->age_ms / 1e3);
    if (message.failed)
        return -ENOMEM;

    size_t length = message.length;
    while (length >= size || (length && (message.data[length] & 0xc0) == 0x80))
        length--;
    if (length > 0)
        memcpy(text, message.data, length);
    return 0;
}

int rules_judge(const struct rules *rules, const struct evidence *evidence, finding_rows *findings)
{
    size_t ranking[RULES_MAX], count = 0;
    struct trial trial;
    begin_trial(&trial, rules, evidence);
    for (size_t index = 0; index < rules->count; index++) {
        if (severity_of(&trial.evaluation, index) == 0)
            continue;
        size_t place = count++;
        for (; place > 0 && outranks(&trial, index, ranking[place - 1]); place--)
            ranking[place] = ranking[place - 1];
        ranking[place] = index;
    }

    for (size_t i = 0; i < count; i++) {
        struct finding_row finding = {.severity = trial.verdicts[ranking[i]].severity,
                                      .lost = trial.verdicts[ranking[i]].lost};
        TEXT_COPY(finding.rule, rules->items[ranking[i]].name);
        if (describe(&trial, ranking[i], finding.message, sizeof(finding.message)) < 0 ||
            LIST_APPEND(findings, finding) < 0)
            return -ENOMEM;
    }
    return 0;
}

struct worst_finding rules_find_worst(const struct rules *rules, const struct evidence *evidence)
{
    struct trial trial;
    size_t worst = rules->count;
    begin_trial(&trial, rules, evidence);
    for (size_t index = 0; index < rules->count; index++) {
        if (severity_of(&trial.evaluation, index) > 0 &&
            (worst == rules->count || outranks(&trial, index, worst)))
            worst = index;
    }
    if (worst == rules->count)
        return (struct worst_finding){"ok", 0};
    return (struct worst_finding){rules->items[worst].name, trial.verdicts[worst].severity};
}

int rules_find_losses(const struct rules *rules, const struct evidence *evidence,
                      recurrence_rows *losses)
{
    struct trial trial;
    begin_trial(&trial, rules, evidence);
    trial.only_present = true;
    for (size_t index = 0; index < rules->count; index++) {
        if (!rule_may_recur(&rules->items[index]) || severity_of(&trial.evaluation, index) == 0)
            continue;
        const struct verdict *verdict = &trial.verdicts[index];
        struct recurrence_row loss = {.share = clamp(1 - verdict->value), .lost = verdict->lost};
        TEXT_COPY(loss.rule, rules->items[index].name);
        if (describe(&trial, index, loss.message, sizeof(loss.message)) < 0 ||
            LIST_APPEND(losses, loss) < 0)
            return -ENOMEM;
    }
    return 0;
}

size_t rules_count(const struct rules *rules)
{
    size_t enabled = 0;
    for (size_t i = 0; i < rules->count; i++)
        enabled += rules->items[i].kinds != 0;
    return enabled;
}

source_set rules_sources(const struct rules *rules, enum subject_kind kind)
{
    source_set sources = {0};
    for (size_t i = 0; i < rules->count; i++) {
        if (rules->items[i].kinds & 1U << kind)
            sources = sources_union(sources, rules->items[i].sources);
    }
    return sources;
}
