add_bpf_object(core bpf/sched.bpf.c tracer.c)
add_bpf_object(core bpf/sched_old.bpf.c tracer.c)
