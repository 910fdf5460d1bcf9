// The single operations of the reference kernels, in terms of pdc's own, which have twins in the
// emulator. This is inside a namespace, so that these names hide pdc's.

struct alignas(8) float2 { float x, y; };
struct alignas(16) float4 { float x, y, z, w; };
struct alignas(16) uint4 { u32 x, y, z, w; };
typedef emulator::Size size_t;
INLINE float2 make_float2(float x, float y) { return {x, y}; }
INLINE float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }
INLINE float __int_as_float(int bits) { return from_bits<float>(bits); }
INLINE int min(int a, int b) { return minimum(a, b); }
#define __ldcg load_coherent
#define __ldcs load_once

// An emulated grid has one dimension, so each row of blocks follows the one before.
struct Place { unsigned x, y; };
#undef gridDim
#undef blockIdx
#define gridDim Place{emulator::position.grid_size.x / GRID_ROWS, GRID_ROWS}
#define blockIdx Place{emulator::position.block.x % gridDim.x, emulator::position.block.x / gridDim.x}

INLINE u32 shared_base() { return shared_address(shared_array<u8, 1, 0>()); }
template <class T> INLINE T& shared_at(u32 at, CALLER) {
    return *(T*)emulator::dynamic_shared(at - shared_base(), sizeof(T), line);
}

INLINE void copy_async(u32 to, const f16* from, bool inside, CALLER) {
    ::copy_async<16>(&shared_at<uint4>(to, line), from, inside, line);
}
INLINE void load_matrices(u32 (&r)[4], u32 at, CALLER) {
    memcpy(r, fragment<4>(shared_at<u32>(at, line), line).lanes, sizeof r);
}
INLINE void load_transposed(u32 (&r)[4], u32 at, CALLER) {
    memcpy(r, fragment<4, true>(shared_at<u32>(at, line), line).lanes, sizeof r);
}

#if TF32
typedef f32 Element;
#else
typedef ::f16 Element;
#endif
typedef Vec<f32, 4> Sums;
INLINE void mma(float* d, const u32 (&a)[4], u32 b0, u32 b1, CALLER) {
    auto left = from_bits<Vec<Element, 16 / sizeof(Element)>>(Vec<u32, 4>{a[0], a[1], a[2], a[3]});
    auto right = from_bits<Vec<Element, 8 / sizeof(Element)>>(Vec<u32, 2>{b0, b1});
    memcpy(d, ::mma(left, right, Sums{d[0], d[1], d[2], d[3]}, line).lanes, sizeof(Sums));
}
#define WGMMA_64xBNx16(d, a, b) wgmma<Element, false, false>((Sums(&)[BN / 8])d, a, b)

INLINE u32 pack(float low, float high) { return pair_of_f16(low, high); }
INLINE float widen(u32 bits) { return f16_to_f32(bits); }
