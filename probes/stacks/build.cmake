add_bpf_object(core bpf/stacks.bpf.c capture.c)
add_bpf_object(core bpf/stacks_old.bpf.c capture.c)
