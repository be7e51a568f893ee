/* It goes by the declarations alone, so a new figure or table is covered without a line here. */
#include "fs/fuse/view.h"

#include <string.h>

#include "fs/fuse/accounts.h"

static void remove_closed_files(struct model *model, const struct reader *reader,
                                const struct subject *subject, struct profile *profile)
{
    /* The files in the root cover the node too. */
    bool values_only = subject->kind == SUBJECT_NODE && reader_is_confined(reader);
    FILE_EACH(file, ANYWHERE) {
        if ((values_only && file->form != FORM_VALUE) ||
            (file->access > ACCESS_ANYONE && file_is_measured(file, profile) &&
             !access_allows(model, reader, subject, file->access)))
            file_remove_from(file, profile);
    }
    if (values_only)
        profile_set_text(profile, TEXT_NAME, model_settings(model)->node_name);
}

/* What one reader may know of the names in one profile. */
struct names {
    struct model *model;
    const struct reader *reader;
    const struct subject *subject;
    bool asked, owner; /* finding out can take a read of the subject, so it is done at most once */
};

static bool hides_addresses(struct names *names)
{
    if (!names->asked)
        names->owner = access_allows(names->model, names->reader, names->subject, ACCESS_OWNER);
    names->asked = true;
    return !names->owner;
}

static bool hides_container(const struct names *names, const char *name)
{
    if (!*name || strcmp(name, HOST_NEIGHBOR) == 0 || strcmp(name, REST_NAME) == 0)
        return false;
    struct subject container = container_beside(names->subject, name);
    return !access_sees(names->model, names->reader, &container);
}

/* A path names every container on the way, so it is cut above the reader's if that lies in one. */
static void hide_path(struct model *model, const struct reader *reader, struct profile *profile,
                      enum text text)
{
    const char *path = profile->texts[text];
    struct subject subject = local_container(reader->own);
    CLEANUP(profile_free) struct profile own = {0};
    const char *own_path =
        *reader->own && model_profile(model, &subject, SOURCES(SOURCE_INFO), NULL, &own) == 0
            ? own.texts[TEXT_CGROUP]
            : NULL;
    const char *leaf = own_path ? strrchr(own_path, '/') : NULL;
    bool below_own = leaf && path_is_within(path, own_path);
    if (below_own && !own.texts[TEXT_PARENT])
        return;
    CLEANUP(buffer_free) struct buffer cut = {0};
    buffer_printf(&cut, HIDDEN_NAME "%s", below_own ? path + (leaf - own_path) : "");
    profile_set_text(profile, text, cut.data);
}

static void hide_texts(struct names *names, struct profile *profile)
{
    for (enum text text = 0; text < TEXT_COUNT; text++) {
        const char *value = profile->texts[text];
        enum value_type type = text_fields[text].type;
        if (value && type == TYPE_CGROUP && reader_is_confined(names->reader))
            hide_path(names->model, names->reader, profile, text);
        else if (value && type == TYPE_CONTAINER && hides_container(names, value))
            profile_set_text(profile, text, HIDDEN_NAME);
    }
}

/* A container may be named like an address, so it is the row's own address that tells. */
static bool hides_row(struct names *names, const struct table *table, const struct column *column,
                      const char *row)
{
    const struct column *address = column_of_type(table, TYPE_ADDRESS);
    const char *name = row + column->offset;
    if (address && *name && strcmp(name, row + address->offset) == 0)
        return hides_addresses(names);
    return hides_container(names, name);
}

/* A peer's figures are the subject's own experience, unlike those of any other kind of row. */
static void make_anonymous(const struct table *table, const struct column *name, char *row)
{
    COLUMN_EACH(column, table) {
        bool number = column->type <= TYPE_LIMIT;
        if (column->roles & (ADDS_UP | GROUPS) || (number && name->type == TYPE_PEER))
            continue;
        memset(row + column->offset, 0, column->size);
        if (number)
            *(double *)(row + column->offset) = UNMEASURED;
    }
    text_copy(row + name->offset, name->size, HIDDEN_NAME);
}

/* One row for them all, or each row would be a figure of another container's. */
static void hide_names(struct names *names, const struct table *table, struct rows *rows)
{
    COLUMN_EACH(column, table) {
        if (column->type < TYPE_CONTAINER)
            continue;
        bool hidden = false;
        ROW_EACH(row, table, rows) {
            if (column->type == TYPE_ADDRESS) {
                if (row[column->offset] && hides_addresses(names))
                    memset(row + column->offset, 0, column->size);
            } else if (hides_row(names, table, column, row)) {
                make_anonymous(table, column, row);
                hidden = true;
            }
        }
        if (hidden)
            rows_fold(table, rows, column, HIDDEN_NAME);
    }
}

/* A row with no `pid` stands for several processes of one user. */
static bool shows_process(const struct reader *reader, const struct subject *subject,
                          const struct table *table, const char *row, const pid_t *pid)
{
    if (subject->kind == SUBJECT_TASK || (pid && *pid == 0))
        return true; /* one of its threads, or no process */
    if (pid && !table->ended_processes && !*subject->node && !subject_is_past(subject) &&
        (subject->kind == SUBJECT_CONTAINER || subject->kind == SUBJECT_NODE))
        return access_procfs_shows(reader, *pid);

    /* procfs does not have it, so only its user is known. */
    const struct column *user = column_of_type(table, TYPE_USER);
    return !reader_misses_processes(reader) || (user && cell_number(user, row) == reader->uid);
}

static void hide_processes(const struct reader_view *view, const struct subject *subject,
                           const struct table *table, struct rows *rows)
{
    const struct column *column = column_of_type(table, TYPE_PID);
    if (!column && !table->ended_processes)
        return;
    size_t kept = 0;
    ROW_EACH(row, table, rows) {
        pid_t *pid = column ? (pid_t *)(row + column->offset) : NULL;
        if (!shows_process(view->reader, subject, table, row, pid))
            continue;
        if (pid && view->renumber)
            *pid = reader_number_for(view->reader, *pid);
        memmove(rows->items + kept++ * table->row_size, row, table->row_size);
    }
    rows->count = kept;
}

static void renumber_figures(const struct reader *reader, struct figures *figures)
{
    for (size_t i = 0; i < FIGURE_COUNT; i++) {
        if (figure_fields[i].type != TYPE_PID || isnan(figures->of[i]))
            continue;
        pid_t number = reader_number_for(reader, (pid_t)figures->of[i]);
        figures->of[i] = number ? number : UNMEASURED;
    }
}

static void redact(const struct view *base, const struct subject *subject, struct profile *profile)
{
    const struct reader_view *view = (const struct reader_view *)base;
    const struct reader *reader = view->reader;
    struct model *model = view->model;
    remove_closed_files(model, reader, subject, profile);
    struct names names = {model, reader, subject, false, false};
    hide_texts(&names, profile);
    /* These were written earlier, for a reader who sees all. */
    LIST_EACH(row, &profile->recurrences)
        *row->message = '\0';
    LIST_EACH(row, &profile->history) {
        if (reader_is_confined(reader) && strcmp(row->diagnosis, PEER_RULE) == 0)
            row->values[RECORDED_SEVERITY] = UNMEASURED;
    }
    LIST_EACH(row, &profile->commands) {
        if (reader->uid != 0 && row->uid != reader->uid)
            row->blocked_ms = UNMEASURED;
    }
    if (view->renumber)
        renumber_figures(reader, &profile->figures);
    TABLE_EACH(table) {
        if (!table->columns || !profile_rows(profile, table)->count)
            continue;
        hide_processes(view, subject, table, profile_rows(profile, table));
        hide_names(&names, table, profile_rows(profile, table));
    }
}

static bool shows(const struct view *base, const struct subject *container)
{
    const struct reader_view *view = (const struct reader_view *)base;
    return access_sees(view->model, view->reader, container);
}

static bool shows_addresses(const struct view *base, const struct subject *subject)
{
    const struct reader_view *view = (const struct reader_view *)base;
    return access_allows(view->model, view->reader, subject, ACCESS_OWNER);
}

static unsigned audience(const struct view *base, const struct origin *origin)
{
    const struct reader_view *view = (const struct reader_view *)base;
    return access_audience(view->model, view->reader, origin);
}

const struct view *view_of(struct model *model, const struct reader *reader, bool under_self,
                           struct reader_view *storage)
{
    *storage = (struct reader_view){
        .view = {.reader = account_of(reader),
                 .shows = shows,
                 .shows_addresses = shows_addresses,
                 .audience = audience,
                 .redact = redact},
        .model = model,
        .reader = reader,
        .renumber = under_self && reader->private_pids,
    };
    return reader->role == READER_SEES_ALL && !storage->renumber ? NULL : &storage->view;
}
