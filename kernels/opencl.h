// What the kernels need to be OpenCL C. cuda/prelude.h defines the same names for CUDA C++.

#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
// A fused multiply-add rounds once where the CPU rounds twice.
#pragma OPENCL FP_CONTRACT OFF

typedef uchar u8;
typedef ushort u16;
typedef uint u32;
typedef int i32;
typedef ulong u64;
typedef long i64;

#define KERNEL(most_threads) __kernel void
#define FUNCTION static inline
#define GLOBAL __global
#define LOCAL __local
#define SHARED __local
#define DYNAMIC_PARAMETER(name) , __local u32* name
#define DYNAMIC_SHARED(name)

#define THREAD ((u32)get_local_id(0))
#define THREADS ((u32)get_local_size(0))
#define BLOCK ((u32)get_group_id(0))
#define BLOCKS ((u32)get_num_groups(0))
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
#define GLOBAL_BARRIER() barrier(CLK_GLOBAL_MEM_FENCE)

#define add_u32(address, value) atomic_add(address, value)
#define max_u32(address, value) atomic_max(address, value)
#define add_u64(address, value) atom_add((__global u64*)(address), (u64)(value))

#define bits_of_double(x) as_long(x)
#define double_of_bits(x) as_double(x)
#define bits_of_float(x) as_uint(x)
#define nearest_integer(x) ((i32)rint(x))
