#include "profilefs/files/cpu_choices.h"

#include <string.h>

#include "profilefs/base/human.h"

#define SHOWN_MAX 6
#define NOTABLE_GAIN 0.03
#define LEAST_MS 100

static bool is_power_of_two(double cpus)
{
    return frexp(cpus, &(int){0}) == 0.5;
}

/* One and two, and then powers of two up to the count beyond which there is nothing to gain. */
void draw_cpu_choices(const struct profile *profile, struct buffer *out)
{
    double best_ms = UNMEASURED;
    LIST_EACH(row, &profile->whatif_cpus)
        best_ms = fmin(best_ms, row->predicted_ms);
    const struct cpu_choice_row *chosen[SHOWN_MAX];
    size_t count = 0;
    LIST_EACH(row, &profile->whatif_cpus) {
        bool is_enough = row->cpus >= 2 && row->predicted_ms <= best_ms * (1 + NOTABLE_GAIN);
        if (row->cpus >= 1 && row->predicted_ms >= 0 && (is_enough || is_power_of_two(row->cpus)))
            chosen[count++ % SHOWN_MAX] = row;
        if (is_enough)
            break;
    }
    const char *reason = profile->texts[TEXT_EXIT_REASON] ?: "";
    bool was_killed =
        strcmp(reason, "oom") == 0 || strncmp(reason, "signal", strlen("signal")) == 0;
    if (!count || was_killed || !(profile->figures.of[FIGURE_UPTIME] >= LEAST_MS))
        return;
    buffer_puts(out, "\n");
    for (size_t i = count > SHOWN_MAX ? count - SHOWN_MAX : 0; i < count; i++) {
        const struct cpu_choice_row *row = chosen[i % SHOWN_MAX];
        buffer_printf(out, "With %.0f CPU%s it would take %s\n", row->cpus,
                      row->cpus == 1 ? "" : "s", human_ms(row->predicted_ms).text);
    }
}
