/*
 * Loads a BPF object and keeps it running from one worker to the next. Objects are independent:
 * nothing that happens to one touches another.
 */
#pragma once

#include <bpf/libbpf.h>

#include "probes/bpf/kernel.h"
#include "profilefs/base/keep.h"
#include "profilefs/base/support.h"

struct object_part {
    char name[KEEP_NAME_SIZE];
    bool is_map;
    bool is_kept; /* `fd` is the kept one, as a second for each part would be a hundred more */
    int fd;
};

struct loaded_object {
    LIST_OF(struct object_part) parts; /* its maps and programs */
};

/* The bytes of NAME.bpf.c, or of NAME_old.bpf.c on an old kernel. */
#define VARIANT_BYTES(name, size)                                                                  \
    (kernel_is_old() ? name##_old_bpf__elf_bytes(size) : name##_bpf__elf_bytes(size))

/* For the objects with atomic operations that give a result. */
#ifdef __aarch64__
#define LINUX_WITH_ATOMICS "Linux 5.18"
#else
#define LINUX_WITH_ATOMICS "Linux 5.14"
#endif

struct object_spec {
    const char *name;  /* without a dot */
    const void *bytes; /* constants of the program */
    size_t size;
    const char *needs, *events; /* for errors: the kernel that it needs, and what it attaches to */

    /* Optional. A part of the name of the raw_tp events that a kernel may lack. */
    const char *optional_events;

    /* Optional. An object whose maps it uses in place of those that it has of the same names. */
    const char *lender;

    /* Optional. Sizes maps and chooses programs, before it is loaded or inherited. */
    int (*prepare)(struct bpf_object *object, void *context);

    /* Optional. Fills new maps, before any program runs. */
    int (*configure)(const struct loaded_object *loaded, void *context);
    void *context;
};

/* On an old kernel, has all of an object's hash maps allocated before any program runs. */
void loader_fit_maps(struct bpf_object *object);

/*
 * Inherits the object if an earlier worker kept all of it, else loads and attaches it. On failure
 * nothing of it remains, and `error` has the reason for its source's line in `status`.
 */
int loader_open(struct loaded_object *loaded, const struct object_spec *spec, struct error *error);

/* The programs run on for the next worker, until loader_discard, which is not for an open one. */
void loader_close(struct loaded_object *loaded);
void loader_discard(const char *name);

/*
 * The descriptor of a map, or of a program's link, or -ENOENT. A program whose section names no
 * event has no link: this gives the program itself, for the caller to run or attach. Nor has one
 * for an optional event that this kernel lacks.
 */
int loader_fd(const struct loaded_object *loaded, const char *name);

/* The same for any object that is kept. */
int loader_kept_fd(const char *object, const char *name);

/* Keeps a map that was made later, for as long as the object is kept. */
int loader_keep_fd(const char *object, const char *name, int fd);

/* The kernel memory that the maps of all objects take. */
uint64_t loader_map_bytes(void);
