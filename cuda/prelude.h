// What the kernels need to be CUDA C++. kernels/opencl.h defines the same names for OpenCL C.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef int i32;
typedef unsigned long long u64;
typedef long long i64;

#define KERNEL(most_threads) extern "C" __global__ void __launch_bounds__(most_threads)
#define FUNCTION static __device__ __forceinline__
#define GLOBAL
#define LOCAL
#define SHARED __shared__
#define DYNAMIC_PARAMETER(name)
#define DYNAMIC_SHARED(name) extern __shared__ u32 name[]

#define THREAD (threadIdx.x)
#define THREADS (blockDim.x)
#define BLOCK (blockIdx.x)
#define BLOCKS (gridDim.x)
#define BARRIER() __syncthreads()
#define GLOBAL_BARRIER() __syncthreads()

#define add_u32(address, value) atomicAdd(address, value)
#define max_u32(address, value) atomicMax(address, value)
#define add_u64(address, value) atomicAdd((u64*)(address), (u64)(value))

#define bits_of_double(x) __double_as_longlong(x)
#define double_of_bits(x) __longlong_as_double(x)
#define bits_of_float(x) __float_as_uint(x)
#define nearest_integer(x) __float2int_rn(x)
