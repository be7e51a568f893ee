add_bpf_object(core bpf/sockets.bpf.c tracer.c)
add_bpf_object(core bpf/sockets_old.bpf.c tracer.c)
