// Tensor cores. All the threads of a warp call these together, each with its part of the matrices.

#ifdef __CUDACC__
template <int N, bool TRANSPOSED> DEVICE void load_matrices(u32* x, const void* row) {
    u32 at = u32(__cvta_generic_to_shared(row));
#define LDMATRIX(form, ...) \
    asm volatile("ldmatrix.sync.aligned.m8n8" form : __VA_ARGS__ : "r"(at) : "memory")
#define TWO "=r"(x[0]), "=r"(x[1])
#define FOUR TWO, "=r"(x[2]), "=r"(x[3])
    if constexpr (N == 2 && TRANSPOSED) LDMATRIX(".x2.trans.shared.b16 {%0, %1}, [%2];", TWO);
    else if constexpr (N == 2) LDMATRIX(".x2.shared.b16 {%0, %1}, [%2];", TWO);
    else if constexpr (TRANSPOSED) LDMATRIX(".x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];", FOUR);
    else LDMATRIX(".x4.shared.b16 {%0, %1, %2, %3}, [%4];", FOUR);
}

#define MMA(type, shape) \
    DEVICE void mma_##type(f32* c, const u32* a, const u32* b) { \
        asm volatile("mma.sync.aligned." #shape ".row.col.f32." #type "." #type ".f32 " \
            "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
            : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3]) \
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1])); \
    }
MMA(f16, m16n8k16) MMA(bf16, m16n8k16) MMA(tf32, m16n8k8)

DEVICE f32 f32_to_tf32(f32 x) {
    u32 y; asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(y) : "f"(x)); return from_bits<f32>(y);
}
#endif
LANEWISE(f32_to_tf32)

template <int N, bool TRANSPOSED = false, class T> DEVICE Vec<T, N> fragment(T& row) {
    Vec<u32, N / 2> words;
    load_matrices<N / 2, TRANSPOSED>(words.lanes, &row);
    return from_bits<Vec<T, N>>(words);
}

template <class T, int N> DEVICE Vec<f32, 4> mma(Vec<T, N> a, Vec<T, N / 2> b, Vec<f32, 4> c) {
    if constexpr (SAME<T, f32>) a = f32_to_tf32(a), b = f32_to_tf32(b);
    auto left = from_bits<Vec<u32, 4>>(a);
    auto right = from_bits<Vec<u32, 2>>(b);
    if constexpr (SAME<T, f32>) mma_tf32(c.lanes, left.lanes, right.lanes);
    else if constexpr (SAME<T, f16>) mma_f16(c.lanes, left.lanes, right.lanes);
    else mma_bf16(c.lanes, left.lanes, right.lanes);
    return c;
}
