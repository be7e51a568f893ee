add_bpf_object(core bpf/disk.bpf.c tracer.c)
add_bpf_object(core bpf/queues.bpf.c queues.c)
add_bpf_object(core bpf/queues_old.bpf.c queues.c)
add_bpf_object(core bpf/space.bpf.c space.c)
