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
    Offer mine{};
    __builtin_memcpy(&mine, &value, sizeof value);
    __builtin_memcpy(&value, exchange(mine, line) + lane % WARP, sizeof value);
    return value;
}

// `c += a * b` for `mma.sync.aligned.m16n8k*.row.col`, where `dot` multiplies two registers.
//
// Lane `4 * g + t` holds register `t` of each half of the depth, for rows `g` and `g + 8` of A and
// for column `g` of B. Of C it holds those rows, in columns `2 * t` and `2 * t + 1`.
template <class Dot>
void mma(float* c, const unsigned* a, const unsigned* b, Dot dot, int line) {
    const Offer* lanes = exchange({{a[0], a[1], a[2], a[3], b[0], b[1]}}, line);
    unsigned g = threadIdx.x % WARP / 4, t = threadIdx.x % 4;
    for (unsigned i = 0; i < 4; i++) {
        const Offer *row = lanes + 4 * g, *column = lanes + 4 * (2 * t + i % 2);
        for (unsigned half = 0; half < 2; half++)
            for (unsigned k = 0; k < 4; k++)
                c[i] += dot(row[k].words[2 * half + i / 2], column[k].words[4 + half]);
    }
}

}  // namespace emulator

template <class T>
T load(const T* pointer, CALLER) {
    return *(T*)emulator::resolve(pointer, sizeof(T), alignof(T), emulator::Access::Load, line);
}

template <class T>
void store(T* pointer, T value, CALLER) {
    *(T*)emulator::resolve(pointer, sizeof(T), alignof(T), emulator::Access::Store, line) = value;
}

inline unsigned long long atomicCAS(unsigned long long* pointer, unsigned long long expected,
                                    unsigned long long value, CALLER) {
    unsigned long long old = load(pointer, line);
    if (old == expected) store(pointer, value, line);
    return old;
}

inline void __syncthreads(CALLER) { emulator::barrier(line); }
inline void __syncwarp(unsigned mask = ~0u, CALLER) { emulator::shuffle(mask, 0, 0, line); }

// CUDA has shuffles for 32 and 64 bits only, so that `+value` is the type that comes back.
auto __shfl_sync(unsigned mask, auto value, int lane, CALLER) {
    return emulator::shuffle(mask, +value, lane, line);
}
auto __shfl_xor_sync(unsigned mask, auto value, int bits, CALLER) {
    return emulator::shuffle(mask, +value, threadIdx.x ^ bits, line);
}

// `ldmatrix.m8n8.b16`: lanes `8 * i` to `8 * i + 7` point at the rows of matrix `i`, and lane
// `4 * g + t` gets elements `2 * t` and `2 * t + 1` of row `g`, or of column `g` if transposed.
template <int N, bool TRANSPOSED>
void load_matrices(unsigned* fragment, const void* row, CALLER) {
    unsigned lane = threadIdx.x % emulator::WARP, g = lane / 4, t = lane % 4;
    emulator::Offer mine{};
    if (lane < 8 * N) {
        if (emulator::Size(row) % 16 || !emulator::is_shared(row, 16))
            emulator::fail("line %d: a matrix's row is not 16 aligned bytes of shared memory", line);
        __builtin_memcpy(&mine, row, 16);
    }
    const emulator::Offer* rows = emulator::exchange(mine, line);
    for (int i = 0; i < N; i++, rows += 8) {
        auto in_column = [&](unsigned r) { return rows[r].words[g / 2] >> g % 2 * 16 & 0xffff; };
        fragment[i] = TRANSPOSED ? in_column(2 * t) | in_column(2 * t + 1) << 16 : rows[g].words[t];
    }
}

inline void mma_f16(float* c, const unsigned* a, const unsigned* b, CALLER) {
    auto dot = [](unsigned x, unsigned y) {
        return f16_to_f32(x) * f16_to_f32(y) + f16_to_f32(x >> 16) * f16_to_f32(y >> 16);
    };
    emulator::mma(c, a, b, dot, line);
}

inline void mma_bf16(float* c, const unsigned* a, const unsigned* b, CALLER) {
    auto dot = [](unsigned x, unsigned y) {
        return __uint_as_float(x << 16) * __uint_as_float(y << 16) +
               __uint_as_float(x & ~0xffffu) * __uint_as_float(y & ~0xffffu);
    };
    emulator::mma(c, a, b, dot, line);
}

inline void mma_tf32(float* c, const unsigned* a, const unsigned* b, CALLER) {
    auto dot = [](unsigned x, unsigned y) {
        return __uint_as_float(x & ~0x1fffu) * __uint_as_float(y & ~0x1fffu);
    };
    emulator::mma(c, a, b, dot, line);
}
