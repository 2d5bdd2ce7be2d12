// A libcuda for tests. It runs the CUDA form of the kernels as host C++, with a fiber for each thread of a block.
//
// It is strict where that finds bugs: streams do nothing until they are waited for, new memory is filled with junk,
// copies are bounds-checked, and calls need a current context. It is blind to the PTX and to races between blocks.
//
// The test that builds it writes "kernels.h", which includes the files of kernels/ORDER.

#include <setjmp.h>
#include <ucontext.h>

#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <fstream>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

static struct { unsigned x; } threadIdx, blockDim, blockIdx, gridDim;
static void __syncthreads();

template <class To, class From> static To reinterpret(From from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}
template <class T> static T atomicAdd(T* address, T value) { return std::exchange(*address, *address + value); }
template <class T> static T atomicMax(T* address, T value) { return std::exchange(*address, std::max(*address, value)); }

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__
#define __double_as_longlong reinterpret<long long, double>
#define __longlong_as_double reinterpret<double, long long>
#define __float_as_uint reinterpret<unsigned, float>
#define __float2int_rn(x) (int)lrintf(x)
#include "prelude.h"
#undef SHARED
#define SHARED static

constexpr int SHARED_BYTES = 64 << 10;
extern "C" { u32 cells[SHARED_BYTES / 4]; }

// A device that computes wrongly, for the test of the self-test.
#undef nearest_integer
static const bool faulty = getenv("STAND_IN_FAULTY");
#define nearest_integer(x) (faulty ? (int)(x) : (int)lrintf(x))

#include "kernels.h"

// --- Fibers. They start through ucontext, and then switch with _longjmp, which makes no system call.

struct Fiber {
    jmp_buf resume;
    bool finished;
};
static Fiber fibers[MOST_THREADS];
static jmp_buf scheduler;
static const std::function<void()>* thread_body;

static void __syncthreads() {
    if (!_setjmp(fibers[threadIdx.x].resume)) _longjmp(scheduler, 1);
}

static void fiber_main() {
    for (;;) {
        __syncthreads();
        (*thread_body)();
        fibers[threadIdx.x].finished = true;
    }
}

__attribute__((noinline)) static void start_fiber() {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_size = 64 << 10;
    context.uc_stack.ss_sp = malloc(context.uc_stack.ss_size);
    makecontext(&context, fiber_main, 0);
    if (!_setjmp(scheduler)) setcontext(&context);
}

__attribute__((noinline)) static void resume_fiber() {
    if (!_setjmp(scheduler)) _longjmp(fibers[threadIdx.x].resume, 1);
}

static void run_grid(unsigned blocks, unsigned threads, unsigned shared_bytes, const std::function<void()>& body) {
    static unsigned started = 0;
    for (; started < threads; started++) {
        threadIdx.x = started;
        start_fiber();
    }
    thread_body = &body;
    gridDim.x = blocks;
    blockDim.x = threads;
    // Last to first, since no kernel may count on an order.
    for (blockIdx.x = blocks; blockIdx.x-- > 0;) {
        memset(cells, 0xA5, shared_bytes);
        for (unsigned thread = 0; thread < threads; thread++) fibers[thread].finished = false;
        for (bool running = true; running;) {
            running = false;
            for (threadIdx.x = threads; threadIdx.x-- > 0;) {
                if (fibers[threadIdx.x].finished) continue;
                resume_fiber();
                running = true;
            }
        }
    }
}

// --- The driver's calls.

enum { OK = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_CONTEXT = 201, NOT_FOUND = 500 };

using Binder = std::function<std::function<void()>(void**)>;

template <class... Parameters, size_t... Index>
static std::function<void()> bind_arguments(void (*kernel)(Parameters...), void** values, std::index_sequence<Index...>) {
    std::tuple<Parameters...> copied{*static_cast<Parameters*>(values[Index])...};
    return [=] { std::apply(kernel, copied); };
}

template <class... Parameters> static Binder binder(void (*kernel)(Parameters...)) {
    return [=](void** values) { return bind_arguments(kernel, values, std::index_sequence_for<Parameters...>{}); };
}

#define ENTRY(name) {#name, binder(name)}
static std::map<std::string, Binder> kernels = {
    ENTRY(clear), ENTRY(bin), ENTRY(transpose), ENTRY(label_sums), ENTRY(start_scores), ENTRY(gradients),
    ENTRY(magnitudes), ENTRY(partition), ENTRY(narrow_histograms), ENTRY(wide_histograms),
    ENTRY(search), ENTRY(choose_feature), ENTRY(leaf_sums), ENTRY(add_leaf_values), ENTRY(predict),
    ENTRY(rank_rows), ENTRY(rank_pairs), ENTRY(rank_gradients), ENTRY(residual_digits), ENTRY(decide),
    ENTRY(predict_decided),
};

struct Stream {
    std::deque<std::function<void()>> pending;
    size_t done = 0;

    void run_until(size_t count) {
        for (; done < count; done++, pending.pop_front()) pending.front()();
    }
};

struct Event {
    Stream* stream;
    size_t count;
};

// A real driver grants 48 KiB unasked. Granting none shows a kernel that has not asked, even in a small job.
static std::map<Binder*, unsigned> shared_bytes_allowed;

static std::mutex driver;
static thread_local int context_depth;
static thread_local size_t current_device;
static const int device_count = getenv("STAND_IN_DEVICES") ? atoi(getenv("STAND_IN_DEVICES")) : 1;
// By device, so that one device's address is refused on another.
static std::map<size_t, std::map<char*, size_t>> allocations_by_device;
static std::map<size_t, size_t> allocated_by_device;
#define allocations allocations_by_device[current_device]
#define allocated allocated_by_device[current_device]

// How much memory is really free, which may be less than the device claims to have.
static const size_t capacity = getenv("STAND_IN_FREE_BYTES") ? atol(getenv("STAND_IN_FREE_BYTES")) : size_t(4) << 30;

static bool is_allocated(char* start, size_t bytes) {
    auto after = allocations.upper_bound(start);
    return after != allocations.begin() && start + bytes <= std::prev(after)->first + std::prev(after)->second;
}

// The file counts the allocations and launches that are still to succeed, and is removed when one has failed.
static bool is_due_to_fail() {
    static const char* path = getenv("STAND_IN_COUNTDOWN");
    long left;
    if (!path || !(std::ifstream(path) >> left)) return false;
    if (left == 0) return remove(path), true;
    return std::ofstream(path) << left - 1, false;
}

#define IN_CONTEXT                                  \
    if (context_depth != 1) return INVALID_CONTEXT; \
    std::lock_guard<std::mutex> locked(driver)

extern "C" {
int cuInit(unsigned) { return OK; }
int cuGetErrorString(int, const char** text) { return *text = "refused by the stand-in", OK; }
int cuDeviceGetCount(int* count) { return *count = device_count, OK; }
int cuDeviceGet(int* device, int ordinal) { return *device = ordinal, OK; }
int cuDeviceGetName(char* name, int length, int) { return strncpy(name, "stand-in", length), OK; }
int cuDeviceTotalMem_v2(size_t* bytes, int) { return *bytes = size_t(4) << 30, OK; }
int cuDevicePrimaryCtxRetain(size_t* context, int device) { return *context = 1 + device, OK; }
int cuCtxPushCurrent_v2(size_t context) { return current_device = context, context_depth++, OK; }
int cuCtxPopCurrent_v2(void**) { return context_depth--, OK; }

int cuDeviceGetAttribute(int* value, int attribute, int) {
    // Threads a block, multiprocessors, compute capability 7.5, and shared memory a multiprocessor and a block.
    static const std::map<int, int> known = {{1, 1024}, {16, 2}, {75, 7}, {76, 5}, {81, SHARED_BYTES}, {97, SHARED_BYTES}};
    return known.count(attribute) ? (*value = known.at(attribute), OK) : INVALID_VALUE;
}

int cuModuleLoadData(const char** module, const char* ptx) {
    IN_CONTEXT;
    return *module = ptx, OK;
}

int cuModuleGetFunction(Binder** function, const char* ptx, const char* name) {
    IN_CONTEXT;
    if (!kernels.count(name) || !strstr(ptx, (std::string(".entry ") + name + "(").c_str())) return NOT_FOUND;
    return *function = &kernels[name], OK;
}

int cuFuncSetAttribute(Binder* function, int, int bytes) {
    IN_CONTEXT;
    return bytes <= SHARED_BYTES ? (shared_bytes_allowed[function] = bytes, OK) : INVALID_VALUE;
}

int cuMemAlloc_v2(char** address, size_t bytes) {
    IN_CONTEXT;
    if (is_due_to_fail() || allocated + bytes > capacity) return OUT_OF_MEMORY;
    allocated += bytes;
    allocations[*address = (char*)memset(malloc(bytes), 0xA5, bytes)] = bytes;
    return OK;
}

int cuMemFree_v2(char* address) {
    IN_CONTEXT;
    if (!allocations.count(address)) return INVALID_VALUE;
    allocated -= allocations[address];
    allocations.erase(address);
    return free(address), OK;
}

int cuMemHostAlloc(void** address, size_t bytes, unsigned) { return *address = malloc(bytes), OK; }
int cuMemFreeHost(void* address) { return free(address), OK; }
int cuStreamCreate(Stream** stream, unsigned) { return *stream = new Stream, OK; }
int cuStreamDestroy_v2(Stream* stream) { return delete stream, OK; }
int cuEventCreate(Event** event, unsigned) { return *event = new Event{}, OK; }
int cuEventDestroy_v2(Event* event) { return delete event, OK; }

int cuMemcpyHtoDAsync_v2(char* to, const void* from, size_t bytes, Stream* stream) {
    IN_CONTEXT;
    if (!is_allocated(to, bytes)) return INVALID_VALUE;
    return stream->pending.push_back([=] { memcpy(to, from, bytes); }), OK;
}

int cuMemcpyDtoHAsync_v2(void* to, char* from, size_t bytes, Stream* stream) {
    IN_CONTEXT;
    if (!is_allocated(from, bytes)) return INVALID_VALUE;
    return stream->pending.push_back([=] { memcpy(to, from, bytes); }), OK;
}

int cuLaunchKernel(Binder* function, unsigned blocks, unsigned, unsigned, unsigned threads, unsigned, unsigned,
                   unsigned shared_bytes, Stream* stream, void** values, void**) {
    IN_CONTEXT;
    if (is_due_to_fail() || blocks == 0 || threads > MOST_THREADS) return INVALID_VALUE;
    if (shared_bytes > shared_bytes_allowed[function]) return INVALID_VALUE;
    return stream->pending.push_back([=, body = (*function)(values)] { run_grid(blocks, threads, shared_bytes, body); }), OK;
}

int cuEventRecord(Event* event, Stream* stream) {
    IN_CONTEXT;
    return *event = {stream, stream->done + stream->pending.size()}, OK;
}

int cuEventSynchronize(Event* event) {
    IN_CONTEXT;
    return event->stream->run_until(event->count), OK;
}

int cuStreamSynchronize(Stream* stream) {
    IN_CONTEXT;
    return stream->run_until(stream->done + stream->pending.size()), OK;
}
}
