add_bpf_object(core bpf/sched.bpf.c tracer.c)
