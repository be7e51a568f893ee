/* For loader_test.c: counts context switches, in steps of a size that the loader's caller sets. */
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

char LICENSE[] SEC("license") = "Dual MIT/GPL";

/* The count, then the step. */
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, 2 * sizeof(__u64));
    __uint(max_entries, 1);
} counter SEC(".maps");

SEC("tp_btf/sched_switch")
int on_switch(void *arguments)
{
    (void)arguments;
    __u32 key = 0;
    __u64 *values = bpf_map_lookup_elem(&counter, &key);
    if (values)
        __sync_fetch_and_add(&values[0], values[1]);
    return 0;
}

/* These are loaded only on request. */
SEC("?tp_btf/no_such_event")
int cannot_load(void *arguments)
{
    return !arguments;
}

SEC("?raw_tp/no_such_event")
int cannot_attach(void *arguments)
{
    return !arguments;
}

struct task_struct {
    int no_such_field;
} __attribute__((preserve_access_index));

SEC("?tp_btf/sched_wakeup")
int lacks_field(struct task_struct **arguments)
{
    return !arguments[0]->no_such_field;
}

/* For test_old_kernels.py, whose check must find that. */
SEC("?raw_tp")
int leaves_padding(void *arguments)
{
    struct {
        __u64 count;
        __u32 step;
    } value = {(__u64)bpf_get_smp_processor_id(), !arguments};
    return (int)bpf_map_update_elem(&counter, &(__u32){0}, &value, BPF_ANY);
}
