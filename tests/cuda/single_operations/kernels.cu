// Bodies of kernels that each try a few single operations. `compare.py` says what they must give.

// Copies bytes to shared memory, as they are.
template <int BYTES> DEVICE u8 (&fetch(const u8* image))[BYTES] {
    auto& tiles = shared_array<u8, BYTES, 0>();
    for (int at = threadIdx.x * 16; at < BYTES; at += blockDim.x * 16) copy_async<16>(&tiles[at], image + at, true);
    commit_copies();
    await_copies<0>();
    return tiles;
}

// Where a chunk of 16 bytes is in a swizzled tile.
DEVICE int chunk_at(int row, int chunk) { return row * 128 + (chunk ^ row % 8) * 16; }

template <int N> DEVICE void store_sums(f32* out, Vec<f32, 4> (&sums)[N]) {
    int row = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4, column = threadIdx.x % 4 * 2;
    EACH_LANE for (int j = 0; j < 4; j++) store(out + (row + j / 2 * 8) * N * 8 + i * 8 + column + j % 2, sums[i].lanes[j]);
}

// In both products, the image has A and then B, each 128 bytes deep. A has 64 rows.
constexpr int A_BYTES = 64 * 128, PANEL_BYTES = 64 * 128;

template <class T> DEVICE auto left_fragment(u8* a, int step) {
    int lane = threadIdx.x % 32;
    return fragment<16 / sizeof(T)>((T&)a[chunk_at(threadIdx.x / 32 * 16 + lane % 16, 2 * step + lane / 16)]);
}

template <class T, bool B_TRANSPOSED> DEVICE void try_mma(const u8* image, f32* out) {
    auto& tiles = fetch<A_BYTES + PANEL_BYTES>(image);
    __syncthreads();
    int lane = threadIdx.x % 32;
    Vec<f32, 4> sums[8] = {};
    for (int step = 0; step < 4; step++)
        for (int j = 0; j < 8; j++) {
            int at = B_TRANSPOSED ? chunk_at(step * 16 + lane % 16, j) : chunk_at(j * 8 + lane % 8, 2 * step + lane / 8 % 2);
            auto right = fragment<8 / sizeof(T), B_TRANSPOSED>((T&)tiles[A_BYTES + at]);
            sums[j] = mma(left_fragment<T>(tiles, step), right, sums[j]);
        }
    store_sums(out, sums);
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
enum Source { PLAIN, TRANSPOSED, REGISTERS };

// B has 256 columns, of which it takes the last.
template <class T, Source A, Source B, int COLUMNS> DEVICE void try_wgmma(const u8* image, f32* out) {
    auto& tiles = fetch<A_BYTES + 4 * PANEL_BYTES>(image);
    publish_tiles();
    __syncthreads();
    constexpr int FIRST = COLUMNS == 96 ? 128 : 256 - COLUMNS;
    constexpr int B_START = A_BYTES + (B == PLAIN ? FIRST * 128 : FIRST / 64 * PANEL_BYTES + FIRST % 64 * 2);
    Vec<T, 16 / sizeof(T)> left[4];
    for (int step = 0; step < 4; step++) left[step] = left_fragment<T>(tiles, step);
    Vec<f32, 4> sums[COLUMNS / 8] = {};
    wgmma_fence();
    for (int step = 0; step < 4; step++) {
        u64 a = descriptor(tiles[step * (A == PLAIN ? 32 : 16 * 128)], PANEL_BYTES);
        u64 b = descriptor(tiles[B_START + step * (B == PLAIN ? 32 : 16 * 128)], PANEL_BYTES);
        if constexpr (A == REGISTERS) wgmma<T, B == TRANSPOSED>(sums, left[step], b);
        else wgmma<T, A == TRANSPOSED, B == TRANSPOSED>(sums, a, b);
    }
    wgmma_commit();
    wgmma_wait<0>();
    pin(sums);
    store_sums(out, sums);
}
#endif

// Every third thread is outside, and gives an address that is nowhere.
template <int BYTES> DEVICE void try_copy(const u8* in, u8* out) {
    auto& tile = shared_array<Vec<u8, BYTES>, 128, 1024>();
    bool inside = threadIdx.x % 3;
    copy_async<BYTES>(&tile[threadIdx.x], in + (inside ? threadIdx.x * BYTES : 1ll << 40), inside);
    commit_copies();
    await_copies<0>();
    store((Vec<u8, BYTES>*)out + threadIdx.x, tile[threadIdx.x]);
}

// The last block adds up what all have stored.
DEVICE void try_arrival(const i32* in, i32* parts, u32* counter, i32* total) {
    release_next();
    int mine = blockIdx.x * blockDim.x + threadIdx.x;
    i32 part = load_once(in + mine);
    await_previous();
    store(parts + mine, part);
    if (!is_last_to_arrive(counter, gridDim.x)) return;
    i32 sum = load(total + threadIdx.x);
    for (int block = 0; block < gridDim.x; block++) sum += load_coherent(parts + block * blockDim.x + threadIdx.x);
    store(total + threadIdx.x, sum);
}

// Each thread takes a vector.
template <class T, int N, class Out, class Function> DEVICE void try_lanewise(const T* in, Out* out, Function function) {
    int at = blockIdx.x * blockDim.x + threadIdx.x;
    store((Vec<Out, N>*)out + at, function(load((const Vec<T, N>*)in + at)));
}
