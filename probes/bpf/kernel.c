#include "probes/bpf/kernel.h"

#include <bpf/btf.h>
#include <string.h>

#include "profilefs/base/keep.h"

#define HELPER_NAME(name) #name
static const char *const helper_names[] = {__BPF_FUNC_MAPPER(HELPER_NAME)};

/* Static, as libbpf gives its callback no context. */
static _Thread_local char verdict[160];

bool kernel_has_type(const char *name)
{
    char kept[KEEP_NAME_SIZE];
    snprintf(kept, sizeof(kept), "btf.%s", name);
    CLEANUP(buffer_free) struct buffer answer = {0};
    if (keep_get_bytes(kept, 16, &answer) >= 0 && answer.length)
        return answer.data[0] == 'y';

    struct btf *types = btf__load_vmlinux_btf();
    if (!types)
        return false;
    bool found = btf__find_by_name(types, name) > 0;
    btf__free(types);
    keep_put_bytes(kept, &(struct buffer){.data = found ? "y" : "n", .length = 1});
    return found;
}

bool kernel_is_old(void)
{
    return !kernel_has_type("bpf_mem_alloc");
}

/* The verifier's log runs to pages. Its last line is a count, and the one before is the verdict. */
int kernel_note_verdict(enum libbpf_print_level level, const char *format, va_list arguments)
{
    char *text;
    if (level != LIBBPF_WARN || vasprintf(&text, format, arguments) < 0)
        return 0;
    const char *end = strstr(text, "\nprocessed ");
    const char *line = end ? memrchr(text, '\n', (size_t)(end - text)) : NULL;
    if (line)
        snprintf(verdict, sizeof(verdict), "%.*s", (int)(end - line - 1), line + 1);
    free(text);
    return 0;
}

/* The first that one of its programs is for and the kernel lacks, or NULL. */
static const char *missing_event(const struct bpf_object *object, const char *optional)
{
    struct btf *types = btf__load_vmlinux_btf();
    const char *missing = NULL;
    for (struct bpf_program *program = NULL;
         types && !missing && (program = bpf_object__next_program(object, program));) {
        const char *section = bpf_program__section_name(program), *event = strchr(section, '/');
        if (!event++ || !strstr(section, "tp") || !bpf_program__autoload(program) ||
            (optional && strstr(event, optional)))
            continue;
        char type[128];
        snprintf(type, sizeof(type), "btf_trace_%s", event);
        missing = btf__find_by_name(types, type) < 0 ? event : NULL;
    }
    btf__free(types);
    return missing;
}

/* The verifier knows no name for a helper that is younger than itself. */
static const char *missing_helper(void)
{
    const char *unknown = strstr(verdict, "func unknown#");
    unsigned long number = unknown ? strtoul(strchr(unknown, '#') + 1, NULL, 10) : 0;
    return number && number < COUNT_OF(helper_names) ? helper_names[number] : NULL;
}

struct error kernel_refusal(const struct bpf_object *object, int code, const char *optional_events)
{
    struct error why;
    const char *event = missing_event(object, optional_events), *helper = missing_helper();
    const char *field = strstr(verdict, "CO-RE relocation") ? strstr(verdict, "] ") : NULL;
    if (helper)
        error_set(&why, code, "the kernel has no helper bpf_%s", helper);
    else if (field)
        error_set(&why, code, "the kernel has no %.*s", (int)strcspn(field + 2, "("), field + 2);
    else if (event)
        error_set(&why, code, "the kernel has no trace event %s", event);
    else if (*verdict)
        error_set(&why, code, "the verifier says: %s", verdict);
    else
        error_set(&why, code, "%s", strerror(-code));
    size_t length = strlen(why.text);
    if (why.text[length - 1] == ' ')
        why.text[length - 1] = '\0';
    *verdict = '\0';
    return why;
}
