/* What the running kernel offers to BPF programs, by its own types and never by its version. */
#pragma once

#include <bpf/libbpf.h>

#include "profilefs/base/support.h"

/* The answer is kept, so that the next worker need not read the kernel's types. */
bool kernel_has_type(const char *name);

/*
 * Before Linux 6.1, where a program cannot safely allocate memory. Such a kernel gets the variants
 * that are compiled with OLD_KERNEL, which need nothing that Linux 5.14 lacks.
 */
bool kernel_is_old(void);

/* For libbpf_set_print. It notes the verifier's verdict for this thread. */
PRINTF_LIKE(2, 0)
int kernel_note_verdict(enum libbpf_print_level level, const char *format, va_list arguments);

/* Why an object has just failed to load or attach with `code`, in the words of `status`. */
struct error kernel_refusal(const struct bpf_object *object, int code, const char *optional_events);
