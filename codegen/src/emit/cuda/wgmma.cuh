// The tensor cores of sm_90a. The four warps of a warpgroup call these together.

// Where a tile is in shared memory. Its rows have 128 bytes, in which chunk `c` of row `r` is at
// `c ^ r % 8`. A transposed operand that is wider than that has several panels of such rows.
template <class T> DEVICE u64 descriptor(const T& first, int panel_bytes) {
    constexpr u64 SWIZZLE = 1ull << 62, EIGHT_ROWS = 1024ull / 16 << 32;
    return SWIZZLE | EIGHT_ROWS | u32(panel_bytes) / 16 << 16 | (shared_address(&first) & 0x3ffff) / 16;
}

#ifdef __CUDACC__
// After this and a barrier, `wgmma` sees what this thread has put in shared memory.
DEVICE void publish_tiles() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING> DEVICE void wgmma_wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(PENDING) : "memory");
}

// The operands for the sums of so many columns, and their slots in an instruction.
#define SUMS_8(j) "+f"(sums[j].lanes[0]), "+f"(sums[j].lanes[1]), "+f"(sums[j].lanes[2]), "+f"(sums[j].lanes[3])
#define SUMS_16(j) SUMS_8(j), SUMS_8(j + 1)
#define SUMS_32(j) SUMS_16(j), SUMS_16(j + 2)
#define SUMS_64(j) SUMS_32(j), SUMS_32(j + 4)
#define SUMS_96(j) SUMS_64(j), SUMS_32(j + 8)
#define SUMS_128(j) SUMS_64(j), SUMS_64(j + 8)
#define SUMS_192(j) SUMS_128(j), SUMS_64(j + 16)
#define SUMS_256(j) SUMS_128(j), SUMS_128(j + 16)
#define SLOTS_16 "%0,%1,%2,%3,%4,%5,%6,%7"
#define SLOTS_32 SLOTS_16 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define SLOTS_64 SLOTS_32 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define SLOTS_96 SLOTS_64 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47"
#define SLOTS_128 SLOTS_96 ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define SLOTS_192 SLOTS_128 ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79" \
    ",%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95"
#define SLOTS_256 SLOTS_192 ",%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111" \
    ",%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"

// Keeps the compiler from moving a use of the sums to before a wait.
template <int N> DEVICE void pin(Vec<f32, 4> (&sums)[N]) { EACH_LANE asm volatile("" : SUMS_8(i) :: "memory"); }

// sums += a b, for 64 rows and a depth of 32 bytes. `a` is a descriptor, or else what `mma` would take.
#define WGMMA(columns, form, operands, ...) \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns form " {" SLOTS_##columns "}, " operands ";" \
        : SUMS_##columns(0) : __VA_ARGS__ : "memory")
#define WGMMA_OF_TYPE(columns, operands, orders, ...) \
    if constexpr (SAME<T, f32>) WGMMA(columns, "k8.f32.tf32.tf32", operands ", 1, 1, 1", __VA_ARGS__); \
    else if constexpr (SAME<T, f16>) WGMMA(columns, "k16.f32.f16.f16", operands ", 1, 1, 1, " orders, __VA_ARGS__); \
    else WGMMA(columns, "k16.f32.bf16.bf16", operands ", 1, 1, 1, " orders, __VA_ARGS__);
#define WGMMA_OF_WIDTH(columns, s0, s1, s2, s3, s4, s5) \
    template <class T, bool A_TRANSPOSED, bool B_TRANSPOSED> \
    DEVICE void wgmma(Vec<f32, 4> (&sums)[columns / 8], u64 a, u64 b) { \
        WGMMA_OF_TYPE(columns, s0 ", " s1, s2 ", " s3, "l"(a), "l"(b), "n"(+A_TRANSPOSED), "n"(+B_TRANSPOSED)) \
    } \
    template <class T, bool B_TRANSPOSED> \
    DEVICE void wgmma(Vec<f32, 4> (&sums)[columns / 8], Vec<T, 16 / sizeof(T)> a, u64 b) { \
        auto left = from_bits<Vec<u32, 4>>(a); \
        WGMMA_OF_TYPE(columns, "{" s0 ", " s1 ", " s2 ", " s3 "}, " s4, s5, "r"(left.lanes[0]), "r"(left.lanes[1]), \
            "r"(left.lanes[2]), "r"(left.lanes[3]), "l"(b), "n"(+B_TRANSPOSED)) \
    }
WGMMA_OF_WIDTH(16, "%8", "%9", "%10", "%11", "%12", "%13")
WGMMA_OF_WIDTH(32, "%16", "%17", "%18", "%19", "%20", "%21")
WGMMA_OF_WIDTH(64, "%32", "%33", "%34", "%35", "%36", "%37")
WGMMA_OF_WIDTH(96, "%48", "%49", "%50", "%51", "%52", "%53")
WGMMA_OF_WIDTH(128, "%64", "%65", "%66", "%67", "%68", "%69")
WGMMA_OF_WIDTH(192, "%96", "%97", "%98", "%99", "%100", "%101")
WGMMA_OF_WIDTH(256, "%128", "%129", "%130", "%131", "%132", "%133")
#endif
