/* Names, labels and start times, from what runtimes write. */
#include "probes/runtimes/formats.h"

#include <string.h>
#include <time.h>

#define JSON_VALUES_MAX 50000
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

/* A label outranks a Compose project, and the first of either stands. */
static void take_job(const json_t *labels, const char *node, struct runtime_identity *identity)
{
    /* Docker keeps a pod's annotations as labels with this prefix. */
    const char *label = text_at(labels, JOB_LABEL) ?: text_at(labels, "annotation." JOB_LABEL);
    const char *project =
        text_at(labels, COMPOSE_LABEL) ?: text_at(labels, "io.podman.compose.project");
    if (label && !identity->batch)
        snprintf(identity->job, sizeof(identity->job), "label-%s", label);
    else if (project && node && !*identity->job)
        snprintf(identity->job, sizeof(identity->job), "%s@%s", project, node);
    identity->batch |= label != NULL;
}

/* The ID becomes part of a path, so nothing else will do. */
static void take_pod(const char *id, struct runtime_identity *identity)
{
    if (id && is_id(slice_of(id)))
        TEXT_COPY(identity->pod, id);
}

/* A pod's sandbox has no container name of its own, and goes by POD as it does in CRI-O. */
static bool take_pod_name(const json_t *labels, enum pod_dialect dialect,
                          struct runtime_identity *identity)
{
    static const struct {
        const char *namespace, *pod, *container;
    } keys[] = {
        [DIALECT_CONTAINERD] = {"io.kubernetes.cri.sandbox-namespace",
                                "io.kubernetes.cri.sandbox-name",
                                "io.kubernetes.cri.container-name"},
        [DIALECT_KUBELET] = {"io.kubernetes.pod.namespace", "io.kubernetes.pod.name",
                             "io.kubernetes.container.name"},
    };
    const char *namespace = text_at(labels, keys[dialect].namespace);
    const char *pod = text_at(labels, keys[dialect].pod);
    const char *container = text_at(labels, keys[dialect].container) ?: "POD";
    if (!namespace || !pod)
        return false;
    snprintf(identity->name, sizeof(identity->name), "%s_%s_%s", namespace, pod, container);
    identity->sandbox = strcmp(container, "POD") == 0;
    return true;
}

int parse_docker_config(struct slice text, const char *node, struct runtime_identity *identity)
{
    json_auto_t *config = parse_bounded_json(text);
    const json_t *labels = json_object_get(json_object_get(config, "Config"), "Labels");
    const json_t *state = json_object_get(config, "State");
    const char *id = text_at(config, "ID"), *name = text_at(config, "Name");
    if (!name || !name[*name == '/'] || (id && strcmp(id, identity->id) != 0))
        return -EAGAIN;
    if (identity->runtime == RUNTIME_KUBERNETES && take_pod_name(labels, DIALECT_KUBELET, identity))
        take_pod(text_at(labels, "io.kubernetes.sandbox.id"), identity);
    else
        TEXT_COPY(identity->name, name + (*name == '/'));
    take_job(labels, node, identity);

    /* The cgroup is made before the start is recorded, and until then the file has the last one. */
    bool stale = json_is_false(json_object_get(state, "Running")) ||
                 json_is_true(json_object_get(state, "Restarting"));
    identity->started = stale ? 0 : parse_rfc3339(text_at(state, "StartedAt"));
    return 0;
}

/* CRI-O keeps a whole map as the text of one annotation. */
static void take_job_from_text(const char *map, struct runtime_identity *identity)
{
    json_auto_t *labels = parse_bounded_json(slice_of(map ?: ""));
    take_job(labels, NULL, identity);
}

int parse_oci_record(const struct oci_record *record, const char *node,
                     struct runtime_identity *identity)
{
    json_auto_t *spec = parse_bounded_json(record->spec);
    const json_t *annotations = json_object_get(spec, "annotations");
    const char *cgroup = text_at(json_object_get(spec, "linux"), "cgroupsPath") ?: "";
    if (!spec || (record->cgroup && strcmp(record->cgroup, cgroup) != 0))
        return -EAGAIN;

    if (identity->runtime != RUNTIME_NONE &&
        take_pod_name(annotations, record->dialect, identity)) {
        take_pod(text_at(annotations, record->dialect == DIALECT_CONTAINERD
                                          ? "io.kubernetes.cri.sandbox-id"
                                          : "io.kubernetes.cri-o.SandboxID"),
                 identity);
        identity->runtime = RUNTIME_KUBERNETES;
        identity->settled = true;
    } else if (identity->runtime == RUNTIME_KUBERNETES) {
        return -EAGAIN;
    } else if (identity->runtime != RUNTIME_NONE) {
        /* A rename changes only the label. */
        const char *name =
            text_at(record->labels, NERDCTL_NAME_LABEL) ?: text_at(annotations, NERDCTL_NAME_LABEL);
        identity->runtime = RUNTIME_CONTAINERD;
        if (name)
            TEXT_COPY(identity->name, name);
    }

    json_auto_t *sandbox = parse_bounded_json(record->sandbox);
    const json_t *pod = json_object_get(json_object_get(sandbox, "Metadata"), "Config");
    take_job(record->labels, node, identity);
    take_job_from_text(text_at(annotations, "io.kubernetes.cri-o.Labels"), identity);
    take_job(annotations, node, identity);
    take_job_from_text(text_at(annotations, "io.kubernetes.cri-o.Annotations"), identity);
    take_job(json_object_get(pod, "annotations"), NULL, identity);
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
    take_job(json_object_get(json_object_get(config, "spec"), "annotations"), NULL, identity);
    take_pod(text_at(config, "pod"), identity);
    identity->sandbox = json_is_true(json_object_get(config, "pause"));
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

bool parse_toml_string(struct slice text, const char *table, const char *key, struct slice *value)
{
    bool inside = !*table;
    for (struct slice line, name, before; scan_until(&text, '\n', &line);) {
        if (!scan_until(&line, '=', &name))
            continue;
        name = scan_word(&name);
        if (name.length > 0 && *name.bytes == '[')
            inside = slice_is(name, table);
        if (!inside || !slice_is(name, key))
            continue;
        char quote = memchr(line.bytes, '"', line.length) ? '"' : '\'';
        if (scan_until(&line, quote, &before) && scan_until(&line, quote, value))
            return value->length > 0;
    }
    return false;
}
