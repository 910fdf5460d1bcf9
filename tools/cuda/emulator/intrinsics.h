// CUDA's scalar functions, and those that the generated prelude writes in PTX.
#pragma once

// The C library has these under the same names, and rounds them as a GPU does.
extern "C" {
float fabsf(float), floorf(float), ceilf(float), rintf(float), truncf(float), sqrtf(float);
double fabs(double), floor(double), ceil(double), rint(double), trunc(double), sqrt(double);
float fmaf(float, float, float), fminf(float, float), fmaxf(float, float);
double fma(double, double, double), fmin(double, double), fmax(double, double);
}

inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }

inline float f16_to_f32(unsigned short x) { return __builtin_bit_cast(_Float16, x); }
inline float bf16_to_f32(unsigned short x) { return __uint_as_float(unsigned(x) << 16); }

// `cvt.rna.tf32.f32`: ties round away from zero.
inline unsigned f32_to_tf32(float x) {
    return x != x ? 0x7fffe000 : (__float_as_uint(x) + 0x1000) & ~0x1fffu;
}
