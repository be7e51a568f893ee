/* Reads each CPU's log of uses, while the programs go on writing it. */
#include <sys/param.h>

#include "probes/sched/state.h"
#include "profilefs/probes/tracer.h"

/* A record that began so long ago is no longer added to. */
#define FINAL_NS (10 * NS_PER_MS)
_Static_assert(FINAL_NS > TICKS_NS(USE_TICKS), "a record must not grow once it has been read");

/* After an overrun, reading resumes this far ahead of the writer. */
#define MARGIN_RECORDS (USE_RECORDS / 8)

struct reading {
    struct tracer *tracer;
    use_visitor *visit;
    void *context;
    uint16_t cpu;
};

int uses_open(struct tracer *tracer)
{
    tracer->use_cursors = calloc(tracer->cpu_count, sizeof(*tracer->use_cursors));
    if (!tracer->use_cursors)
        return -ENOMEM;
    for (unsigned i = 0; i < tracer->cpu_count; i++) {
        const struct traced_cpu *cpu = &tracer->cpus[i];
        tracer->use_cursors[i] = (struct use_cursor){
            PEEK(cpu->uses.count), cpu->turns[PEEK(cpu->latest_turn) % TURNS].start_ns, boot_ns()};
    }
    return 0;
}

static bool give(const struct reading *reading, u32 cset, uint64_t start_ns, uint64_t end_ns,
                 uint16_t share)
{
    struct cpu_use use = {start_ns, (uint32_t)((end_ns - start_ns) / NS_PER_US), reading->cpu,
                          share};
    return end_ns <= start_ns || reading->visit(cset, &use, reading->context);
}

/* False if it is to be read again later. */
static bool give_record(const struct reading *reading, const struct use_cursor *cursor,
                        struct use_record record, uint64_t now_ns)
{
    if ((int32_t)(TICKS(now_ns) - record.end) < 0)
        return false;
    uint64_t end_ns = now_ns - now_ns % TICKS_NS(1) - TICKS_NS(TICKS(now_ns) - record.end);
    u32 length = record.end - record.start;
    uint64_t start_ns = end_ns - TICKS_NS(length);
    if (record.cset & USE_HELD)
        return give(reading, record.cset & ~USE_HELD, start_ns, end_ns, CPU_HELD);
    if (record.start == TICKS(cursor->turn_ns))
        return give(reading, record.cset, cursor->given_ns, end_ns, CPU_WHOLE_SHARE);
    return start_ns + FINAL_NS < now_ns &&
           give(reading, record.cset, start_ns, end_ns,
                (uint16_t)((u64)CPU_WHOLE_SHARE * MIN(record.ran, length) / MAX(length, 1)));
}

/* Gives how many records were waiting. */
static uint64_t read_cpu(const struct reading *reading, const struct traced_cpu *cpu,
                         struct use_cursor *cursor, uint64_t now_ns)
{
    /* A turn is logged before the next begins, so one that is not in the log lasted until now. */
    u64 latest = PEEK(cpu->latest_turn);
    struct turn turn = cpu->turns[latest % TURNS];
    bool logged = PEEK(cpu->turn_logged);
    u64 count = PEEK(cpu->uses.count), waiting = count - cursor->count;
    if (waiting > USE_RECORDS - MARGIN_RECORDS) {
        reading->tracer->uses_dropped += waiting - (USE_RECORDS - MARGIN_RECORDS);
        cursor->count = count - (USE_RECORDS - MARGIN_RECORDS);
    }
    for (; cursor->count < count; cursor->count++) {
        struct use_record record = cpu->uses.records[cursor->count % USE_RECORDS];
        if (PEEK(cpu->uses.count) - cursor->count >= USE_RECORDS)
            reading->tracer->uses_dropped++;
        else if (!give_record(reading, cursor, record, now_ns))
            return waiting;
    }

    bool known = turn.start_ns == cursor->turn_ns;
    if (logged && turn.start_ns + FINAL_NS < now_ns && latest == PEEK(cpu->latest_turn) &&
        count == PEEK(cpu->uses.count) &&
        give(reading, turn.cset, known ? cursor->given_ns : turn.start_ns, now_ns, CPU_WHOLE_SHARE))
        *cursor = (struct use_cursor){count, turn.start_ns, now_ns};
    return waiting;
}

double tracer_take_uses(struct tracer *tracer, use_visitor *visit, void *context)
{
    uint64_t most = 0, now_ns = boot_ns();
    for (unsigned i = 0; i < tracer->cpu_count; i++) {
        const struct reading reading = {tracer, visit, context, (uint16_t)i};
        uint64_t waiting = read_cpu(&reading, &tracer->cpus[i], &tracer->use_cursors[i], now_ns);
        most = MAX(most, waiting);
    }
    return fmin(1, (double)most / USE_RECORDS);
}
