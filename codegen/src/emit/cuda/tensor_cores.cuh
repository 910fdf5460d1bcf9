// Tensor cores. All the threads of a warp call these together, each with its part of the matrices.

#ifdef __CUDACC__
// Loads a matrix of 8 rows of 16 bytes for each word of the result. Each thread gives one row.
template <int LANES, bool TRANSPOSED = false, class T> DEVICE Vec<T, LANES> fragment(T& row) {
    constexpr int MATRICES = LANES * sizeof(T) / 4;
    Vec<u32, MATRICES> words;
    u32* x = words.lanes;
#define LDMATRIX(count, form, ...) \
    if constexpr (MATRICES == count) \
        asm volatile("ldmatrix.sync.aligned.m8n8.x" #count form : __VA_ARGS__ : "r"(shared_address(&row)) : "memory");
#define LDMATRICES(order) \
    LDMATRIX(1, order ".shared.b16 {%0}, [%1];", "=r"(x[0])) \
    LDMATRIX(2, order ".shared.b16 {%0, %1}, [%2];", "=r"(x[0]), "=r"(x[1])) \
    LDMATRIX(4, order ".shared.b16 {%0, %1, %2, %3}, [%4];", "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3]))
    if constexpr (TRANSPOSED) { LDMATRICES(".trans") } else { LDMATRICES("") }
    return from_bits<Vec<T, LANES>>(words);
}

// c + a b, for 16 rows, 8 columns and a depth of 32 bytes. It ignores the last 13 bits of an f32 operand.
template <class T, int N> DEVICE Vec<f32, 4> mma(Vec<T, N> a, Vec<T, N / 2> b, Vec<f32, 4> c) {
    auto left = from_bits<Vec<u32, 4>>(a);
    auto right = from_bits<Vec<u32, 2>>(b);
#define MMA(shape, type) \
    asm volatile("mma.sync.aligned." shape ".row.col.f32." type "." type ".f32 " \
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
        : "+f"(c.lanes[0]), "+f"(c.lanes[1]), "+f"(c.lanes[2]), "+f"(c.lanes[3]) \
        : "r"(left.lanes[0]), "r"(left.lanes[1]), "r"(left.lanes[2]), "r"(left.lanes[3]), \
          "r"(right.lanes[0]), "r"(right.lanes[1]))
    if constexpr (SAME<T, f32>) MMA("m16n8k8", "tf32");
    else if constexpr (SAME<T, f16>) MMA("m16n8k16", "f16");
    else MMA("m16n8k16", "bf16");
    return c;
}
#endif
