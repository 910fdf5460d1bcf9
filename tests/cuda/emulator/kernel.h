// The meaning of CUDA C on the host: its keywords, memory accesses and collective operations.
#pragma once

#include "intrinsics.h"
#include "machine.h"

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
// Blocks run one at a time.
#define __shared__ static

#define threadIdx emulator::position.thread
#define blockIdx emulator::position.block
#define blockDim emulator::position.block_size
#define gridDim emulator::position.grid_size

// A default argument that takes the line of the call.
#define CALLER int line = __builtin_LINE()

// The prelude defines these.
template <class T, int N> struct Vec;
struct f16;
struct bf16;

namespace emulator {

template <class... Parameters>
constexpr unsigned arity(void (*)(Parameters...)) {
    static_assert(((sizeof(Parameters) == 8) && ...));
    return sizeof...(Parameters);
}

template <class... Parameters>
void call(void (*kernel)(Parameters...), const long long* next) {
    struct InOrder {  // braces evaluate from left to right
        InOrder(void (*kernel)(Parameters...), Parameters... arguments) { kernel(arguments...); }
    };
    InOrder{kernel, (Parameters)*next++...};
}

#define EXPORT_KERNEL(name, threads)                                                       \
    extern "C" [[gnu::visibility("default")]] const emulator::Kernel kernel_##name = {     \
        #name, threads, emulator::arity(name), [](const long long* arguments) {            \
            emulator::call(name, arguments);                                               \
        }};

template <class T>
T shuffle(unsigned mask, T value, unsigned lane, int line) {
    if (mask != ~0u) fail("line %d: a shuffle must name the whole warp", line);
    unsigned long long bits = 0;
    __builtin_memcpy(&bits, &value, sizeof value);
    bits = shuffle(bits, lane, line);
    __builtin_memcpy(&value, &bits, sizeof value);
    return value;
}

template <class T> constexpr Element ELEMENT = T::IS_NO_ELEMENT_OF_A_PRODUCT;
template <> constexpr Element ELEMENT<f16> = Element::F16;
template <> constexpr Element ELEMENT<bf16> = Element::BF16;
template <> constexpr Element ELEMENT<float> = Element::TF32;

template <class T, bool A_TRANSPOSED, bool B_TRANSPOSED, int N>
Wgmma wgmma_form(unsigned long long a, unsigned long long b) {
    static_assert(N == 2 || N == 4 || N == 12 || (N % 8 == 0 && N <= 32), "no wgmma is this wide");
    static_assert(sizeof(T) == 2 || !(A_TRANSPOSED || B_TRANSPOSED), "tf32 cannot be transposed");
    return {ELEMENT<T>, 8 * N, A_TRANSPOSED, B_TRANSPOSED, a, b};
}

}  // namespace emulator

template <class T>
T load(const T* pointer, CALLER) {
    return *(T*)emulator::reach(pointer, sizeof(T), alignof(T), emulator::Access::Load, line);
}
template <class T> T load_coherent(const T* pointer, CALLER) { return load(pointer, line); }
template <class T> T load_once(const T* pointer, CALLER) { return load(pointer, line); }

template <class T>
void store(T* pointer, T value, CALLER) {
    *(T*)emulator::reach(pointer, sizeof(T), alignof(T), emulator::Access::Store, line) = value;
}

inline unsigned long long atomicCAS(unsigned long long* pointer, unsigned long long expected,
                                    unsigned long long value, CALLER) {
    unsigned long long old = load(pointer, line);
    if (old == expected) store(pointer, value, line);
    return old;
}

inline unsigned atomicInc(unsigned* pointer, unsigned most, CALLER) {
    unsigned old = load(pointer, line);
    store(pointer, old >= most ? 0 : old + 1, line);
    return old;
}

inline void __threadfence() {}
inline void __syncthreads(CALLER) { emulator::barrier(false, line); }
inline int __syncthreads_or(int vote, CALLER) { return emulator::barrier(vote, line); }
inline void __syncwarp(unsigned mask = ~0u, CALLER) { emulator::shuffle(mask, 0, 0, line); }

// CUDA has shuffles for 32 and 64 bits only, so that `+value` is the type that comes back.
auto __shfl_sync(unsigned mask, auto value, int lane, CALLER) {
    return emulator::shuffle(mask, +value, lane, line);
}
auto __shfl_xor_sync(unsigned mask, auto value, int bits, CALLER) {
    return emulator::shuffle(mask, +value, threadIdx.x ^ bits, line);
}

// The twins of what the generated headers write in PTX.

inline void release_next() {}
inline void await_previous() {
    if (__CUDA_ARCH__ >= 900) emulator::await_previous();
}

template <class T, int COUNT, int BYTE_OFFSET>
T (&shared_array(CALLER))[COUNT] {
    return *(T(*)[COUNT])emulator::dynamic_shared(BYTE_OFFSET, sizeof(T) * COUNT, line);
}
inline unsigned shared_address(const void* pointer, CALLER) {
    return emulator::shared_address(pointer, line);
}

template <int BYTES>
void copy_async(void* to, const void* from, bool inside, CALLER) {
    static_assert(BYTES == 4 || BYTES == 8 || BYTES == 16);
    emulator::copy_async(to, from, BYTES, inside, line);
}
using emulator::commit_copies;
template <int PENDING> void await_copies() { emulator::await_copies(PENDING); }

template <int LANES, bool TRANSPOSED = false, class T>
Vec<T, LANES> fragment(T& row, CALLER) {
    constexpr int MATRICES = LANES * sizeof(T) / 4;
    static_assert(MATRICES == 1 || MATRICES == 2 || MATRICES == 4);
    Vec<T, LANES> result;
    emulator::load_matrices(&result, &row, MATRICES, TRANSPOSED, line);
    return result;
}

template <class T, int N, class Sums>
Sums mma(const Vec<T, N>& a, const Vec<T, N / 2>& b, Sums c, CALLER) {
    static_assert(sizeof a == 16 && sizeof c == 16);
    emulator::mma(emulator::ELEMENT<T>, c.lanes, &a, &b, line);
    return c;
}

// A kernel that uses these does not compile for any other target.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
using emulator::publish_tiles;
inline void wgmma_fence(CALLER) { emulator::wgmma_fence(line); }
inline void wgmma_commit(CALLER) { emulator::wgmma_commit(line); }
template <int PENDING> void wgmma_wait(CALLER) { emulator::wgmma_wait(PENDING, line); }
template <class Sums, int N> void pin(Sums (&)[N]) {}

template <class T, bool A_TRANSPOSED, bool B_TRANSPOSED, class Sums, int N>
void wgmma(Sums (&sums)[N], unsigned long long a, unsigned long long b, CALLER) {
    auto form = emulator::wgmma_form<T, A_TRANSPOSED, B_TRANSPOSED, N>(a, b);
    emulator::wgmma(form, sums[0].lanes, nullptr, line);
}

template <class T, bool B_TRANSPOSED, class Sums, int N>
void wgmma(Sums (&sums)[N], const Vec<T, 16 / sizeof(T)>& a, unsigned long long b, CALLER) {
    emulator::wgmma(emulator::wgmma_form<T, false, B_TRANSPOSED, N>(0, b), sums[0].lanes, &a, line);
}
#endif
