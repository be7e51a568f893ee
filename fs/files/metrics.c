/* metrics.prom. */
#include "fs/files/metrics.h"

#include <string.h>

#include "fs/files/metric_rows.h"
#include "profilefs/probes/pod_names.h"
#include "profilefs/record/lasting.h"
#include "profilefs/sources/throttling.h"

enum {
    OF_NODE,
    OF_CONTAINERS,
    SCOPES
};
static const char *const prefixes[SCOPES] = {"profilefs_node_", "profilefs_"};

struct exposition {
    family_list families;
    struct buffer subject;
    struct family_text {
        struct buffer name, samples;
    } texts[][SCOPES]; /* for each family */
};

void sample_begin(struct samples *samples, const char *suffix)
{
    buffer_append(samples->out, samples->name->data, samples->name->length);
    if (*suffix)
        buffer_puts(samples->out, suffix);
    buffer_append(samples->out, samples->subject->data, samples->subject->length);
    samples->labelled = samples->subject->length > 0;
}

void sample_label(struct samples *samples, const char *label, const char *value, unsigned escapes)
{
    if (!value)
        return;
    buffer_puts(samples->out, samples->labelled ? "," : "{");
    buffer_puts(samples->out, label);
    buffer_puts(samples->out, "=");
    put_label_value(samples->out, value, escapes);
    samples->labelled = true;
}

void sample_end(struct samples *samples, double value, int decimals)
{
    char text[2 + NUMBER_SIZE] = "} ";
    size_t length = 2 + format_number(text + 2, value, value == floor(value) ? 0 : decimals);
    text[length++] = '\n';
    size_t start = samples->labelled ? 0 : 1;
    buffer_append(samples->out, text + start, length - start);
}

struct exposition *exposition_new(void)
{
    family_list families = {0};
    struct exposition *exposition = NULL;
    if (families_list(&families) == 0)
        exposition = calloc(1, sizeof(*exposition) + families.count * sizeof(*exposition->texts));
    if (exposition)
        exposition->families = families;
    else
        LIST_FREE(&families);
    return exposition;
}

static void put_pod_labels(struct buffer *out, const char *container)
{
    struct pod_name parts;
    pod_name_split(container, &parts);
    struct samples labels = {.out = out, .labelled = true};
    sample_label(&labels, "namespace", *parts.namespace ? parts.namespace : NULL, 0);
    sample_label(&labels, "pod", *parts.pod ? parts.pod : NULL, 0);
}

void exposition_add(struct exposition *exposition, const char *container,
                    const struct profile *profile)
{
    size_t scope = container ? OF_CONTAINERS : OF_NODE;
    exposition->subject.length = 0;
    if (container) {
        buffer_puts(&exposition->subject, "{container=");
        put_label_value(&exposition->subject, container, 0);
        if (strcmp(profile->texts[TEXT_RUNTIME] ?: "", runtime_name(RUNTIME_KUBERNETES)) == 0 &&
            !(profile->figures.of[FIGURE_UID] > 0)) /* as in container_is_in_pod */
            put_pod_labels(&exposition->subject, container);
    }
    LIST_EACH(family, &exposition->families) {
        struct family_text *text = &exposition->texts[family - exposition->families.items][scope];
        if (!text->name.length)
            buffer_printf(&text->name, "%s%s", prefixes[scope], family->name);
        struct samples samples = {.out = &text->samples,
                                  .name = &text->name,
                                  .family = family,
                                  .subject = &exposition->subject};
        family->emit(&samples, profile);
    }
}

static void put_family(struct buffer *out, const struct family *family,
                       const struct family_text *text)
{
    out->failed |= text->name.failed || text->samples.failed;
    if (out->failed || text->samples.length == 0)
        return;
    buffer_printf(out, "# HELP %s %s\n# TYPE %s %s\n", text->name.data, family->help,
                  text->name.data, family->type);
    buffer_append(out, text->samples.data, text->samples.length);
}

void exposition_finish(struct exposition *exposition, struct buffer *out)
{
    buffer_puts(out, "# HELP profilefs_build_info The version of profilefs.\n"
                     "# TYPE profilefs_build_info gauge\n"
                     "profilefs_build_info{version=\"" PROFILEFS_VERSION "\"} 1\n");
    for (size_t scope = 0; scope < SCOPES; scope++) {
        for (size_t i = 0; i < exposition->families.count; i++) {
            struct family_text *text = &exposition->texts[i][scope];
            put_family(out, &exposition->families.items[i], text);
            buffer_free(&text->name);
            buffer_free(&text->samples);
        }
    }
    LIST_FREE(&exposition->families);
    out->failed |= exposition->subject.failed;
    buffer_free(&exposition->subject);
    free(exposition);
}

struct scrape {
    const struct file_request *request;
    struct exposition *exposition;
    lasting_list lasting; /* of those that the scrape has not come to */
};

/* Finding a quota takes more reads, so it is done only where one has been in force. */
static double find_cpu_limit(const struct file_request *request, const struct subject *subject,
                             const struct profile *profile)
{
    struct container container;
    if (!(profile->figures.of[FIGURE_CPU_PERIODS] > 0) &&
        (container_by_name(request->model, subject->name, &container) < 0 ||
         !throttling_is_below_quota(request->model, &container)))
        return UNMEASURED;
    CLEANUP(profile_free) struct profile processor;
    int result = model_profile(request->model, subject, SOURCES(SOURCE_PROCESSOR), request->view,
                               &processor);
    return result == 0 ? processor.figures.of[FIGURE_CPU_LIMIT] : UNMEASURED;
}

static int add_container(const struct subject *subject, const struct profile *profile,
                         void *context)
{
    struct scrape *scrape = context;
    LIST_EACH(counts, &scrape->lasting) {
        if (strcmp(counts->name, subject->name) == 0)
            *counts = scrape->lasting.items[--scrape->lasting.count];
    }
    struct profile shown = *profile;
    shown.figures.of[FIGURE_CPU_LIMIT] = find_cpu_limit(scrape->request, subject, profile);
    exposition_add(scrape->exposition, subject->name, &shown);
    return 0;
}

static void add_gone(const struct scrape *scrape)
{
    const struct view *view = scrape->request->view;
    if (view && view->shows && !view->shows(view, &(struct subject){.kind = SUBJECT_EXITED}))
        return;
    struct profile gone;
    profile_init(&gone, SUBJECT_EXITED);
    LIST_EACH(counts, &scrape->lasting) {
        gone.figures.of[FIGURE_MEMORY_TOTAL_OOM_KILLS] = counts->kills;
        gone.figures.of[FIGURE_MEMORY_LAST_OOM_KILL] = counts->last_kill;
        gone.figures.of[FIGURE_RESTARTS] = counts->restarts;
        gone.texts[TEXT_RUNTIME] = counts->in_pod ? (char *)runtime_name(RUNTIME_KUBERNETES) : NULL;
        exposition_add(scrape->exposition, counts->name, &gone);
    }
}

int render_metrics(const struct file *file, const struct file_request *request, struct buffer *out)
{
    (void)file;
    struct scrape scrape = {request, exposition_new(), {0}};
    if (!scrape.exposition)
        return -ENOMEM;
    source_set sources = {0};
    LIST_EACH(family, &scrape.exposition->families)
        sources_add(&sources, family->source);
    sources = sources_without(sources_at_once(sources), SOURCES(SOURCE_PROCESSOR));

    CLEANUP(profile_free) struct profile node;
    int result = model_profile(request->model, request->subject, sources, request->view, &node);
    exposition_add(scrape.exposition, NULL, &node);

    if (result == 0)
        result = oom_list_recent(request->model, &scrape.lasting)
                     ?: runs_list_restarted(request->model, &scrape.lasting);
    if (result == 0)
        result =
            model_each_container(request->model, sources, request->view, add_container, &scrape);
    add_gone(&scrape);
    LIST_FREE(&scrape.lasting);
    exposition_finish(scrape.exposition, out);
    return result;
}
