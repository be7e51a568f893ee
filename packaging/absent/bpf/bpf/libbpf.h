/* In place of libbpf. No object can be opened, so nothing reaches the rest. */
#pragma once

#include <linux/bpf.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>

#include "../../absent.h"

struct bpf_link;
struct bpf_map;
struct bpf_object;
struct bpf_program;
struct btf;
struct ring_buffer;

struct bpf_object_open_opts {
    const char *object_name;
};

struct bpf_map_create_opts {
    __u32 map_flags;
};

struct bpf_test_run_opts {
    const void *ctx_in;
    __u32 ctx_size_in, retval;
};

enum libbpf_print_level {
    LIBBPF_WARN
};

#define LIBBPF_OPTS(type, name, ...) struct type name = {__VA_ARGS__}

#define bpf_iter_create FAILS
#define bpf_link__destroy FAILS
#define bpf_link__fd FAILS
#define bpf_map__fd FAILS
#define bpf_map__reuse_fd FAILS
#define bpf_map__set_map_flags FAILS
#define bpf_map__set_max_entries FAILS
#define bpf_map_create FAILS
#define bpf_map_delete_batch FAILS
#define bpf_map_delete_elem FAILS
#define bpf_map_get_fd_by_id FAILS
#define bpf_map_get_next_key FAILS
#define bpf_map_lookup_and_delete_batch FAILS
#define bpf_map_lookup_batch FAILS
#define bpf_map_lookup_elem FAILS
#define bpf_map_update_elem FAILS
#define bpf_obj_get_info_by_fd FAILS
#define bpf_object__find_map_fd_by_name FAILS
#define bpf_object__load FAILS
#define bpf_prog_test_run_opts FAILS
#define bpf_program__fd FAILS
#define bpf_program__set_autoload FAILS
#define bpf_raw_tracepoint_open FAILS
#define btf__find_by_name FAILS
#define libbpf_num_possible_cpus FAILS
#define ring_buffer__consume FAILS
#define bpf_map__autocreate GIVES_0
#define bpf_map__type GIVES_0
#define bpf_program__autoload GIVES_0
#define bpf_object__find_map_by_name GIVES_NULL
#define bpf_object__find_program_by_name GIVES_NULL
#define bpf_object__next_map GIVES_NULL
#define bpf_object__next_program GIVES_NULL
#define bpf_object__open_mem GIVES_NULL
#define bpf_program__attach GIVES_NULL
#define btf__load_vmlinux_btf GIVES_NULL
#define ring_buffer__new GIVES_NULL
#define bpf_map__name GIVES_TEXT
#define bpf_program__name GIVES_TEXT
#define bpf_program__section_name GIVES_TEXT
#define bpf_link__disconnect DOES_NOTHING
#define bpf_object__close DOES_NOTHING
#define btf__free DOES_NOTHING
#define libbpf_set_print DOES_NOTHING
#define ring_buffer__free DOES_NOTHING
