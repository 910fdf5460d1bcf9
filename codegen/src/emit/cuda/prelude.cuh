// Types, and the operations that C lacks or leaves undefined. Each takes scalars or vectors.

#define DEVICE __device__ __forceinline__
#define INF __uint_as_float(0x7f800000u)

typedef signed char i8;    typedef short i16;          typedef int i32;      typedef long long i64;
typedef unsigned char u8;  typedef unsigned short u16; typedef unsigned u32; typedef unsigned long long u64;
typedef float f32;         typedef double f64;
struct f16 { u16 bits; };
struct bf16 { u16 bits; };

template <class A, class B> constexpr bool SAME = false;
template <class A> constexpr bool SAME<A, A> = true;
template <class T> constexpr bool IS_FLOAT = SAME<T, f32> || SAME<T, f64>;

// NVRTC gives each narrow lane a register of its own, unless the vector is also made of words.
template <class T, int N, bool = (sizeof(T) < 4 && sizeof(T) * N >= 4 && !SAME<T, bool>)> struct Lanes { T lanes[N]; };
template <class T, int N> struct Lanes<T, N, true> { union { T lanes[N]; u32 words[sizeof(T) * N / 4]; }; };
template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Vec : Lanes<T, N> {};

template <class T> struct Traits { static constexpr int LANES = 0; typedef T Scalar; };
template <class T, int N> struct Traits<Vec<T, N>> { static constexpr int LANES = N; };
template <class T> using Scalar = typename Traits<T>::Scalar;  // leaves vectors to other overloads

template <class T> DEVICE Scalar<T> lane(T x, int) { return x; }
template <class T, int N> DEVICE T lane(const Vec<T, N>& x, int i) { return x.lanes[i]; }

#define EACH_LANE _Pragma("unroll") for (int i = 0; i < N; i++)
#define VECTOR_OF(element) \
    constexpr int i = 0; Vec<decltype(element), N> result; EACH_LANE result.lanes[i] = element; return result;
#define LANEWISE(function) \
    template <class... A, int N = (Traits<A>::LANES | ...), class = char[N]> \
    DEVICE auto function(A... a) { VECTOR_OF(function(lane(a, i)...)) }
#define INFIX(op) \
    template <class A, class B, int N = Traits<A>::LANES | Traits<B>::LANES, class = char[N]> \
    DEVICE auto operator op(A a, B b) { VECTOR_OF(lane(a, i) op lane(b, i)) }
#define PREFIX(op) \
    template <class T, int N> DEVICE auto operator op(Vec<T, N> x) { VECTOR_OF(op lane(x, i)) }

INFIX(+) INFIX(-) INFIX(*) INFIX(/) INFIX(%) INFIX(>>) INFIX(<<) INFIX(&) INFIX(|) INFIX(^)
INFIX(&&) INFIX(||) INFIX(==) INFIX(!=) INFIX(<) INFIX(<=) PREFIX(-) PREFIX(!) PREFIX(~)

template <int N, class T> DEVICE Vec<T, N> splat(T x) { VECTOR_OF(lane(x, i)) }
template <int N, class T> DEVICE Vec<T, N> splat(Vec<T, N> x) { return x; }
template <int N> DEVICE Vec<i64, N> ramp() { VECTOR_OF(i64(i)) }
template <class To, class From> DEVICE To from_bits(From x) { To y; memcpy(&y, &x, sizeof y); return y; }

// Adds as integers, or NVRTC would merge `count` with the offset that `from` was made with, and work
// the whole address out again at every step of a loop.
template <class T> DEVICE const T* advance(const T* from, i64 count) {
    return (const T*)(u64(from) + u64(count) * sizeof(T));
}

// What is written in PTX, here and in the other headers, has a twin in the emulator.
#ifdef __CUDACC__
// Accesses are of whole words, as NVRTC may otherwise split a vector into its lanes.
template <int BYTES> struct Words;
template <> struct Words<1> { typedef u8 Type; };     template <> struct Words<2> { typedef u16 Type; };
template <> struct Words<4> { typedef u32 Type; };    template <> struct Words<8> { typedef uint2 Type; };
template <> struct Words<16> { typedef uint4 Type; };
#define LOAD(name, read) \
    template <class T> DEVICE T name(const T* from) { \
        if constexpr (sizeof(T) > 16) return *from; \
        else return from_bits<T>(read((const typename Words<sizeof(T)>::Type*)from)); \
    }
LOAD(load, *) LOAD(load_coherent, __ldcg) LOAD(load_once, __ldcs)
template <class T> DEVICE void store(T* to, T x) {
    if constexpr (sizeof x == 16) __stwb((uint4*)to, from_bits<uint4>(x));
    else if constexpr (sizeof x == 8 && Traits<T>::LANES) __stwb((uint2*)to, from_bits<uint2>(x));
    else *to = x;
}

extern __shared__ __align__(1024) u8 shared_memory[];
template <class T, int COUNT, int BYTE_OFFSET> DEVICE T (&shared_array())[COUNT] {
    return *(T(*)[COUNT])(shared_memory + BYTE_OFFSET);
}
DEVICE u32 shared_address(const void* pointer) { return u32(__cvta_generic_to_shared(pointer)); }

// From global to shared memory. Unless `inside`, it writes zeros and reads nothing.
template <int BYTES> DEVICE void copy_async(void* to, const void* from, bool inside) {
#define COPY(cache) \
    asm volatile("cp.async." cache ".shared.global [%0], [%1], %2, %3;" \
        :: "r"(shared_address(to)), "l"(from), "n"(BYTES), "r"(inside ? BYTES : 0) : "memory")
    if constexpr (BYTES == 16) COPY("cg"); else COPY("ca");
}
DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int PENDING> DEVICE void await_copies() {
    asm volatile("cp.async.wait_group %0;" :: "n"(PENDING) : "memory");
}

// From sm_90, a kernel may start once the one before it has released it.
#if __CUDA_ARCH__ >= 900
DEVICE void release_next() { asm volatile("griddepcontrol.launch_dependents;"); }
DEVICE void await_previous() { asm volatile("griddepcontrol.wait;" ::: "memory"); }
#else
DEVICE void release_next() {}
DEVICE void await_previous() {}
#endif

DEVICE f32 f16_to_f32(u16 x) { f32 y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)); return y; }
DEVICE u16 f32_to_f16(f32 x) { u16 y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }
DEVICE u16 f32_to_bf16(f32 x) { u16 y; asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }
#define PAIR(type) \
    DEVICE u32 pair_of_##type(f32 low, f32 high) { \
        u32 y; asm("cvt.rn." #type "x2.f32 %0, %1, %2;" : "=r"(y) : "f"(high), "f"(low)); return y; \
    }
PAIR(f16) PAIR(bf16)
DEVICE f32 min_or_nan(f32 a, f32 b) { asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
DEVICE f32 max_or_nan(f32 a, f32 b) { asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
// These are within 1 and 2 ulp, but take a subnormal operand or result as 0.
DEVICE f32 reciprocal_quick(f32 x) { asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }
DEVICE f32 exp2_quick(f32 x) { asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }
#endif

// Global memory goes through `load` and `store`, and shared memory through references.
template <class T, int N>
DEVICE auto load_each(const T* from, Vec<i64, N> at) { VECTOR_OF(load(from + at.lanes[i])) }
template <class T, int N> DEVICE void store_each(T* to, Vec<i64, N> at, Vec<T, N> x) {
    EACH_LANE store(to + at.lanes[i], x.lanes[i]);
}
template <int N, class T> DEVICE Vec<T, N>& lanes_from(T& first) { return (Vec<T, N>&)first; }
template <class T, int M, int N>
DEVICE auto read_each(T (&from)[M], Vec<i64, N> at) { VECTOR_OF(T(from[at.lanes[i]])) }
template <class T, int M, int N> DEVICE void write_each(T (&to)[M], Vec<i64, N> at, Vec<T, N> x) {
    EACH_LANE to[at.lanes[i]] = x.lanes[i];
}

template <class To, class From, class = Scalar<From>> DEVICE To bitcast(From x) { return from_bits<To>(x); }
template <class To, class From, int N>
DEVICE auto bitcast(Vec<From, N> x) { VECTOR_OF(from_bits<To>(x.lanes[i])) }

// A float that becomes an integer saturates, and NaN gives 0.
template <class To, class From, class = Scalar<From>> DEVICE To cast(From x) {
    if constexpr (SAME<From, f16>) return f16_to_f32(x.bits);
    else if constexpr (SAME<From, bf16>) return from_bits<f32>(u32(x.bits) << 16);
    else if constexpr (SAME<To, f16>) return {f32_to_f16(x)};
    else if constexpr (SAME<To, bf16>) return {f32_to_bf16(x)};
    else if constexpr (IS_FLOAT<From> && !IS_FLOAT<To> && !SAME<To, bool>) {
        constexpr To most = To(~0ull >> (64 - 8 * sizeof(To) + (To(-1) < To(1)))), least = To(~most);
        return x != x ? To(0) : x <= From(least) ? least : x >= From(most) ? most : To(x);
    } else return To(x);
}
template <class To, class From, int N> DEVICE auto cast(Vec<From, N> x) {
    if constexpr (SAME<From, f32> && (SAME<To, f16> || SAME<To, bf16>) && N % 2 == 0) {
        Vec<u32, N / 2> pairs;
        EACH_LANE if (i % 2) {
            f32 low = x.lanes[i - 1], high = x.lanes[i];
            pairs.lanes[i / 2] = SAME<To, f16> ? pair_of_f16(low, high) : pair_of_bf16(low, high);
        }
        return from_bits<Vec<To, N>>(pairs);
    } else { VECTOR_OF(cast<To>(x.lanes[i])) }
}

// The type in which arithmetic on T cannot overflow.
template <class T> DEVICE auto ring(T x) {
    if constexpr (IS_FLOAT<T>) return x; else if constexpr (sizeof x == 8) return u64(x); else return u32(x);
}
template <class T> DEVICE Scalar<T> wrapping_add(T a, T b) { return T(ring(a) + ring(b)); }
template <class T> DEVICE Scalar<T> wrapping_sub(T a, T b) { return T(ring(a) - ring(b)); }
template <class T> DEVICE Scalar<T> wrapping_mul(T a, T b) { return T(ring(a) * ring(b)); }
template <class T> DEVICE Scalar<T> wrapping_neg(T x) { return T(0 - ring(x)); }
template <class T> DEVICE Scalar<T> wrapping_abs(T x) { return x < T(1) ? wrapping_neg(x) : x; }
template <class T> DEVICE T safe_divisor(T b) { return b == T(0) || (b < T(1) && b == T(-1)) ? T(1) : b; }
template <class T> DEVICE Scalar<T> wrapping_rem(T a, T b) { return T(a % safe_divisor(b)); }
template <class T> DEVICE Scalar<T> wrapping_div(T a, T b) {
    T quotient = T(a / safe_divisor(b));
    return b < T(1) && b == T(-1) ? wrapping_neg(a) : quotient;
}
template <class T> DEVICE Scalar<T> shift_left(T x, T n) { return u64(n) < 8 * sizeof x ? T(ring(x) << n) : T(0); }
template <class T> DEVICE Scalar<T> shift_right(T x, T n) {
    return u64(n) < 8 * sizeof x ? T(x >> n) : T(x >> (8 * sizeof x - 1) >> 1);
}

// These two give NaN if either operand is.
template <class T> DEVICE Scalar<T> minimum(T a, T b) { return a < b || a != a ? a : b; }
template <class T> DEVICE Scalar<T> maximum(T a, T b) { return a > b || a != a ? a : b; }
DEVICE f32 minimum(f32 a, f32 b) { return min_or_nan(a, b); }
DEVICE f32 maximum(f32 a, f32 b) { return max_or_nan(a, b); }
template <class T> DEVICE Scalar<T> choose(bool test, T a, T b) { return test ? a : b; }
// With one test for all lanes, it chooses whole words.
template <class A, class B, int N = Traits<A>::LANES | Traits<B>::LANES, class = char[N]>
DEVICE auto choose(bool test, A a, B b) { auto x = splat<N>(b); if (test) x = splat<N>(a); return x; }

DEVICE f64 sigmoid(f64 x) { f64 e = exp(-fabs(x)); return (x < 0 ? e : 1) / (1 + e); }
// A division would cost more than all the rest, and would branch.
DEVICE f32 sigmoidf(f32 x) { f32 e = expf(-fabsf(x)), r = reciprocal_quick(1 + e); return x < 0 ? e * r : r; }

// The coefficients start with the constant.
DEVICE f32 polynomial(f32, f32 last) { return last; }
template <class... Rest> DEVICE f32 polynomial(f32 x, f32 first, Rest... rest) {
    return fmaf(polynomial(x, rest...), x, first);
}
// It is within 3 ulp, in fewer instructions than `erff`. The polynomials are minimax fits, of erf(x) / x - 1
// and of log2(erfc(x)). The second falls for ever, so that no clamp is needed.
DEVICE f32 erf_quick(f32 x) {
    f32 near = polynomial(x * x, 0.12837912f, -0.3761219f, 0.11276636f, -0.026461018f, 0.0042664222f);
    f32 far = polynomial(fabsf(x), -0.001176146f, -1.6219728f, -0.93006057f, -0.13781613f, 0.02472095f, -0.0021124007f);
    f32 tail = copysignf(1 - exp2_quick(far), x);
    return fabsf(x) < 0.7f ? fmaf(near, x, x) : tail;
}


LANEWISE(wrapping_add) LANEWISE(wrapping_sub) LANEWISE(wrapping_mul) LANEWISE(wrapping_div)
LANEWISE(wrapping_rem) LANEWISE(wrapping_neg) LANEWISE(wrapping_abs) LANEWISE(shift_left)
LANEWISE(shift_right) LANEWISE(minimum) LANEWISE(maximum) LANEWISE(choose) LANEWISE(exp2_quick) LANEWISE(erf_quick)
#define MATH(name) LANEWISE(name) LANEWISE(name##f)
MATH(fabs) MATH(floor) MATH(ceil) MATH(rint) MATH(sqrt) MATH(exp) MATH(expm1) MATH(log) MATH(log1p)
MATH(sigmoid) MATH(tanh) MATH(erf) MATH(sin) MATH(cos) MATH(atan) MATH(pow) MATH(fmod) MATH(fma)

// `warp_sum` and the like combine the threads whose positions differ only in some bits.
#define REDUCTION(name, combine) \
    template <class T, int N> DEVICE T name##_of_lanes(Vec<T, N> x) { \
        T all = x.lanes[0]; EACH_LANE if (i) all = combine(all, x.lanes[i]); return all; \
    } \
    template <int BITS, int N = 5, class T> DEVICE T warp_##name(T x) { \
        EACH_LANE if (BITS >> i & 1) x = combine(x, T(__shfl_xor_sync(~0u, +x, 1 << i))); return x; \
    }
REDUCTION(sum, wrapping_add) REDUCTION(product, wrapping_mul) REDUCTION(min, minimum) REDUCTION(max, maximum)

// Whether all the other blocks that share a counter have been here, so that `load_coherent` sees
// what they stored. The whole block calls it. The last to arrive leaves the counter at 0.
DEVICE bool is_last_to_arrive(u32* counter, int blocks) {
    __threadfence(); __syncthreads();
    u32 others = blocks - 1;
    bool is_last = __syncthreads_or(threadIdx.x == 0 && atomicInc(counter, others) == others);
    if (is_last) __threadfence();
    return is_last;
}

// Records the run's first fault.
DEVICE void report(i64* status, i64 step, int fault, i64 first, i64 second) {
    if (atomicCAS((u64*)status, 0ull, u64(step) << 32 | (fault + 1)) != 0) return;
    store(status + 1, first);
    store(status + 2, second);
}
