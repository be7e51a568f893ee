/* Makes a file's content: values, keys and tables here, and documents by their own functions. */
#include "fs/files/formats.h"
#include "fs/files/inventory.h"

#define SMALL_FILE_SIZE 4096

static void emit_string(struct writer *writer, enum value_type type, const char *text)
{
    (type >= TYPE_MESSAGE ? writer_name : writer_text)(writer, text);
}

static void emit_fields(const struct file *file, const struct profile *profile,
                        struct writer *writer)
{
    for (enum text text = 0; text < TEXT_COUNT; text++) {
        const struct field *field = &text_fields[text];
        if (field->file != file->number)
            continue;
        /* A task's name is the kernel's, and no file name. */
        bool raw = text == TEXT_NAME && profile->kind == SUBJECT_TASK;
        writer_key(writer, field->key);
        emit_string(writer, raw ? TYPE_TEXT : field->type, profile->texts[text]);
    }
    for (enum figure figure = 0; figure < FIGURE_COUNT; figure++) {
        const struct field *field = &figure_fields[figure];
        if (field->file != file->number)
            continue;
        writer_key(writer, *field->key ? field->key : NULL);
        bool for_user = figure == FIGURE_UID && !isnan(profile->figures.of[FIGURE_USER]);
        writer_value(writer, profile->figures.of[for_user ? FIGURE_USER : figure], field->decimals);
    }
}

static void emit_cell(const struct column *column, const char *row, struct writer *writer)
{
    double number = cell_number(column, row);
    if (column->type >= TYPE_TEXT)
        emit_string(writer, column->type, row + column->offset);
    else if (column->type == TYPE_LETTER)
        writer_text(writer, (const char[]){row[column->offset], '\0'});
    else /* A process that the reader's PID namespace cannot number has PID 0. */
        writer_cell(writer, column->type == TYPE_PID && number == 0 ? UNMEASURED : number);
}

static void emit_rows(const struct table *table, const struct profile *profile,
                      struct writer *writer)
{
    ROW_EACH(row, table, profile_rows(profile, table)) {
        for (const struct column *column = writer->columns.items; column->name; column++)
            emit_cell(column, row, writer);
    }
}

void emit_values(const struct file *file, const struct profile *profile, struct writer *writer)
{
    if (file->emit)
        file->emit(profile, writer);
    else if (file->table)
        emit_rows(file->table, profile, writer);
    else
        emit_fields(file, profile, writer);
}

int file_emit(const struct file *file, const struct profile *profile, enum syntax syntax,
              struct buffer *out)
{
    bool measured = file_is_measured(file, profile);
    if (!measured && syntax == SYNTAX_JSON) {
        buffer_puts(out, "null");
        return 0;
    }
    /* An empty keyed file and a bare header claim nothing, and do not trip `cp -r`. */
    if (!measured && file->form == FORM_VALUE)
        return -ENODATA;

    struct writer writer;
    writer_begin(&writer, file, syntax, out);
    if (measured)
        emit_values(file, profile, &writer);
    writer_end(&writer);
    return 0;
}

static int render_from_profile(const struct file *file, const struct file_request *request,
                               struct buffer *out)
{
    CLEANUP(profile_free) struct profile profile;
    int result = model_profile(request->model, request->subject, file_sources(file), request->view,
                               &profile);
    if (result < 0)
        return result;
    if (!file->draw)
        return file_emit(file, &profile, SYNTAX_PLAIN, out);
    CLEANUP(inventory_free) struct inventory inventory = {0};
    bool answered = profile.measured[TABLE_FINDINGS] && !profile_in_state(&profile, "down") &&
                    !profile_in_state(&profile, "unreachable");
    if (profile.kind == SUBJECT_NODE && answered)
        result = inventory_take(request, &inventory);
    if (result == 0)
        file->draw(&profile, &inventory, out);
    return result;
}

int files_render(const struct file *file, const struct file_request *request, struct buffer *out)
{
    size_t start = out->length;
    int result = (file->render ?: render_from_profile)(file, request, out);
    if (result < 0)
        return result;
    if (out->failed)
        return -ENOMEM;
    return file->small && out->length - start > SMALL_FILE_SIZE ? -EOVERFLOW : 0;
}

/* The last has no end. */
static double bucket_end_ns(const struct histogram *histogram, unsigned bucket)
{
    unsigned last = HISTOGRAM_BUCKETS - (histogram->coarse ? 2 : 1);
    return bucket >= last ? NO_LIMIT : histogram_upper_ns(bucket);
}

void emit_waits(const struct profile *profile, struct writer *writer)
{
    for (unsigned bucket = 0; bucket < HISTOGRAM_BUCKETS; bucket++) {
        if (profile->total_waits.counts[bucket] == 0)
            continue;
        writer_cell(writer, bucket_end_ns(&profile->total_waits, bucket) / NS_PER_US);
        writer_cell(writer, (double)profile->total_waits.counts[bucket]);
    }
}

void emit_blocked(const struct profile *profile, struct writer *writer)
{
    const struct blocked_times *times = &profile->blocked;
    for (size_t state = 0; state < STATE_COUNT; state++) {
        if (isnan(times->recent_ms[state]) && isnan(times->total_ms[state]))
            continue;
        writer_text(writer, thread_state_names[state]);
        writer_cell(writer, times->recent_ms[state]);
        writer_cell(writer, times->total_ms[state]);
    }
}

void emit_findings(const struct profile *profile, struct writer *writer)
{
    emit_rows(&schema_tables[TABLE_FINDINGS], profile, writer);
    if (profile->findings.count > 0)
        return;
    writer_cell(writer, 0);
    writer_text(writer, "ok");
    writer_text(writer, NOTHING_WRONG);
}

static void emit_timer_key(struct writer *writer, const struct counter_row *timer,
                           const char *suffix, double value, int decimals)
{
    char key[sizeof(timer->name) + 16];
    snprintf(key, sizeof(key), "%s.%s", timer->name, suffix);
    writer_key(writer, key);
    writer_value(writer, value, decimals);
}

void emit_counters(const struct profile *profile, struct writer *writer)
{
    LIST_EACH(counter, &profile->counters) {
        if (counter->kind != COUNTER_TIMER) {
            writer_key(writer, counter->name);
            writer_value(writer, counter->value, ANY_DECIMALS);
            continue;
        }
        emit_timer_key(writer, counter, "count", counter->value, ANY_DECIMALS);
        emit_timer_key(writer, counter, "sum_ms", counter->sum_ms, 3);
        emit_timer_key(writer, counter, "p50_ms", timer_quantile_ms(counter, 0.5), 3);
        emit_timer_key(writer, counter, "p99_ms", timer_quantile_ms(counter, 0.99), 3);
    }
}
