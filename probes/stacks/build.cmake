add_bpf_object(core bpf/stacks.bpf.c capture.c)
