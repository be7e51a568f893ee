/* CAST makes a number a pointer to a kernel type, that is read with no call. Only if CAN_CAST. */
#pragma once

#ifndef OLD_KERNEL

/* From Linux 6.2, where the verifier turns it into nothing. */
extern void *bpf_rdonly_cast(const void *address, __u32 type) __ksym __weak;
enum special_kfunc_type {
    KF_bpf_rdonly_cast
};
#define CAN_CAST bpf_core_enum_value_exists(enum special_kfunc_type, KF_bpf_rdonly_cast)
#define CAST(type, address)                                                                        \
    ((const struct type *)bpf_rdonly_cast((const void *)(address),                                 \
                                          bpf_core_type_id_kernel(struct type)))

#else /* before Linux 5.16 a function that the kernel lacks is refused even in dead code */

#define CAN_CAST 0
#define CAST(type, address) ((const struct type *)(address))

#endif
