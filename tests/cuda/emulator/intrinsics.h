// CUDA's scalar functions, and those that the generated prelude writes in PTX.
#pragma once

// The C library has these under the same names, though a GPU's `exp` and such round differently.
#define UNARY(name) extern "C" float name##f(float); extern "C" double name(double);
#define BINARY(name) extern "C" float name##f(float, float); extern "C" double name(double, double);
UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(rint) UNARY(trunc) UNARY(sqrt)
UNARY(exp) UNARY(expm1) UNARY(log) UNARY(log1p) UNARY(tanh) UNARY(erf)
UNARY(sin) UNARY(cos) UNARY(atan)
BINARY(pow) BINARY(fmod) BINARY(fmin) BINARY(fmax) BINARY(copysign)
#undef UNARY
#undef BINARY
extern "C" float fmaf(float, float, float);
extern "C" double fma(double, double, double);
extern "C" void* memcpy(void*, const void*, decltype(sizeof 0));

inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }

inline float f16_to_f32(unsigned short x) { return __builtin_bit_cast(_Float16, x); }
inline unsigned short f32_to_f16(float x) { return __builtin_bit_cast(unsigned short, _Float16(x)); }

// `cvt.rn.bf16.f32`: ties round to even.
inline unsigned short f32_to_bf16(float x) {
    unsigned bits = __float_as_uint(x);
    return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

inline unsigned pair_of_f16(float low, float high) {
    return f32_to_f16(low) | unsigned(f32_to_f16(high)) << 16;
}
inline unsigned pair_of_bf16(float low, float high) {
    return f32_to_bf16(low) | unsigned(f32_to_bf16(high)) << 16;
}

// `min.NaN` and `max.NaN`, for which -0 is less than +0.
inline float min_or_nan(float a, float b) {
    return a < b || a != a || (a == b && __builtin_signbit(a)) ? a : b;
}
inline float max_or_nan(float a, float b) { return -min_or_nan(-a, -b); }

// `rcp.approx.ftz` and `ex2.approx.ftz`
inline float reciprocal_quick(float x) {
    auto flushed = [](float y) { return fabsf(y) < __FLT_MIN__ ? copysignf(0, y) : y; };
    return flushed(1 / flushed(x));
}
inline float exp2_quick(float x) { return x < -126 ? 0 : __builtin_exp2f(x); }
