/* Names, labels and start times, from what runtimes write. */
#include "probes/runtimes/formats.h"

#include <string.h>
#include <time.h>

#define JSON_VALUES_MAX 50000
#define JOB_LABEL "profilefs.job"
#define PODMAN_STATE_RUNNING 3
#define PODMAN_STATE_PAUSED 5

/* Measures the object or array that `text` starts with, without building it; 0 if it never ends. */
static size_t measure_json(struct slice text, size_t *values)
{
    size_t depth = 0;
    bool quoted = false;
    *values = 0;
    for (size_t i = 0; i < text.length; i++) {
        char byte = text.bytes[i];
        if (quoted) {
            i += byte == '\\';
            quoted = byte != '"';
            continue;
        }
        quoted = byte == '"';
        depth += byte == '{' || byte == '[';
        *values += byte == '{' || byte == '[' || byte == ',';
        if ((byte == '}' || byte == ']') && depth-- <= 1)
            return i + 1;
    }
    return 0;
}

json_t *parse_bounded_json(struct slice text)
{
    size_t values, length = measure_json(text, &values);
    return length && values <= JSON_VALUES_MAX ? json_loadb(text.bytes, length, 0, NULL) : NULL;
}

/* NULL unless it is a string with something in it. */
static const char *text_at(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text && *text ? text : NULL;
}

double parse_rfc3339(const char *text)
{
    struct tm fields = {0}, zone = {0};
    const char *rest = text ? strptime(text, "%Y-%m-%dT%H:%M:%S", &fields) : NULL;
    if (!rest || fields.tm_year < 70)
        return 0;
    double seconds = (double)timegm(&fields), unit = 0.1;
    if (*rest == '.') {
        for (rest++; *rest >= '0' && *rest <= '9'; rest++) {
            seconds += (*rest - '0') * unit;
            unit /= 10;
        }
    }
    return strptime(rest, "%z", &zone) ? seconds - (double)zone.tm_gmtoff : 0;
}

static void take_job(const json_t *labels, const char *node, struct runtime_identity *identity)
{
    const char *label = text_at(labels, JOB_LABEL);
    const char *project = text_at(labels, "com.docker.compose.project");
    if (!project)
        project = text_at(labels, "io.podman.compose.project");
    identity->batch = label != NULL;
    if (label)
        snprintf(identity->job, sizeof(identity->job), "label-%s", label);
    else if (project && node)
        snprintf(identity->job, sizeof(identity->job), "%s@%s", project, node);
}

/* A pod's sandbox has no container name of its own, and goes by POD as it does in CRI-O. */
static bool take_pod_name(const json_t *labels, struct runtime_identity *identity)
{
    static const char *const dialects[][3] = {
        {"io.kubernetes.cri.sandbox-namespace", "io.kubernetes.cri.sandbox-name",
         "io.kubernetes.cri.container-name"},
        {"io.kubernetes.pod.namespace", "io.kubernetes.pod.name", "io.kubernetes.container.name"},
    };
    for (size_t i = 0; i < COUNT_OF(dialects); i++) {
        const char *namespace = text_at(labels, dialects[i][0]);
        const char *pod = text_at(labels, dialects[i][1]);
        const char *container = text_at(labels, dialects[i][2]);
        if (namespace && pod) {
            snprintf(identity->name, sizeof(identity->name), "%s_%s_%s", namespace, pod,
                     container ? container : "POD");
            return true;
        }
    }
    return false;
}

int parse_docker_config(struct slice text, const char *node, struct runtime_identity *identity)
{
    json_auto_t *config = parse_bounded_json(text);
    const json_t *labels = json_object_get(json_object_get(config, "Config"), "Labels");
    const json_t *state = json_object_get(config, "State");
    const char *name = text_at(config, "Name");
    if (!name || !name[*name == '/'])
        return -EAGAIN;
    if (identity->runtime != RUNTIME_KUBERNETES || !take_pod_name(labels, identity))
        TEXT_COPY(identity->name, name + (*name == '/'));
    take_job(labels, node, identity);

    /* The cgroup is made before the start is recorded, and until then the file has the last one. */
    bool stale = json_is_false(json_object_get(state, "Running")) ||
                 json_is_true(json_object_get(state, "Restarting"));
    identity->started = stale ? 0 : parse_rfc3339(text_at(state, "StartedAt"));
    return 0;
}

int parse_oci_config(struct slice text, struct runtime_identity *identity)
{
    json_auto_t *config = parse_bounded_json(text);
    const json_t *annotations = json_object_get(config, "annotations");
    if (!take_pod_name(annotations, identity))
        return -EAGAIN;
    take_job(annotations, NULL, identity);
    return 0;
}

int parse_podman_config(struct slice text, const char *node, struct runtime_identity *identity)
{
    json_auto_t *config = parse_bounded_json(text);
    const char *id = text_at(config, "id"), *name = text_at(config, "name");
    if (!id || !name || strcmp(id, identity->id) != 0)
        return -EAGAIN;
    TEXT_COPY(identity->name, name);
    take_job(json_object_get(config, "labels"), node, identity);
    return 0;
}

int parse_podman_state(struct slice text, struct runtime_identity *identity)
{
    json_auto_t *state = parse_bounded_json(text);
    json_int_t code = json_integer_value(json_object_get(state, "state"));
    if (code != PODMAN_STATE_RUNNING && code != PODMAN_STATE_PAUSED)
        return -EAGAIN;
    identity->started = parse_rfc3339(text_at(state, "startedTime"));
    return 0;
}

/* One entry at a time, since the whole list as JSON values would be many times its size. */
int parse_podman_list(struct slice text, struct buffer *index)
{
    for (const char *start; (start = memchr(text.bytes, '{', text.length));) {
        text = (struct slice){start, text.length - (size_t)(start - text.bytes)};
        size_t values, length = measure_json(text, &values);
        if (length == 0)
            return -EAGAIN;
        json_auto_t *entry = parse_bounded_json(text);
        const char *id = text_at(entry, "id");
        const char *name = json_string_value(json_array_get(json_object_get(entry, "names"), 0));
        if (id && name && *name) {
            buffer_append(index, id, strlen(id) + 1);
            buffer_append(index, name, strlen(name) + 1);
        }
        text = (struct slice){start + length, text.length - length};
    }
    return index->failed ? -ENOMEM : 0;
}

int parse_slurm_title(struct slice text, struct runtime_identity *identity)
{
    struct slice digits;
    uint64_t number;
    if (!slice_drop_prefix(&text, "slurmstepd: [") || !scan_until(&text, '.', &digits) ||
        !scan_integer(&digits, &number))
        return -EAGAIN;
    snprintf(identity->job, sizeof(identity->job), "%llu", (unsigned long long)number);
    snprintf(identity->name, sizeof(identity->name), "slurm-%llu", (unsigned long long)number);
    return 0;
}

bool parse_storage_conf(struct slice text, struct slice *value)
{
    for (struct slice line, name, before; scan_until(&text, '\n', &line);) {
        if (!scan_until(&line, '=', &name) || !slice_is(scan_word(&name), "graphroot"))
            continue;
        char quote = memchr(line.bytes, '"', line.length) ? '"' : '\'';
        if (scan_until(&line, quote, &before) && scan_until(&line, quote, value))
            return value->length > 0;
    }
    return false;
}
