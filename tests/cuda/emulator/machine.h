// What an emulated kernel asks of the emulator. It includes nothing, so that kernels build quickly.
#pragma once

namespace emulator {

using Size = decltype(sizeof 0);
constexpr unsigned WARP = 32;

// What a module exports for each kernel.
struct Kernel {
    const char* name;
    unsigned threads;
    unsigned parameters;
    void (*call)(const long long* arguments);  // every parameter has 8 bytes
};

struct Grid {
    unsigned blocks, shared_bytes;
    bool starts_early;  // while the kernels before it may still be running
};
void run_grid(const Kernel& kernel, const Grid& grid, const long long* arguments);

// Where the running thread is. Blocks and grids have one dimension.
struct Position {
    struct { unsigned x; } thread, block, block_size, grid_size;
};
extern Position position;

// Reports something that is undefined on a GPU, and ends the process.
[[noreturn, gnu::format(printf, 1, 2)]] void fail(const char* format, ...);

// Waits for the whole block to reach this line, and tells whether any thread voted.
bool barrier(bool vote, int line);

// Waits for the whole warp to reach this line, and gives the value of one lane.
unsigned long long shuffle(unsigned long long value, unsigned lane, int line);

// Both check an access, and give the host's address for it. `reach` also checks that it is not
// too early.
enum class Access { Load, Store };
void* resolve(const void* pointer, Size bytes, Size alignment, Access access, int line);
void* reach(const void* pointer, Size bytes, Size alignment, Access access, int line);
void await_previous();

// Declares a static shared array. The first thread of a block to do so fills it with poison.
void share(void* start, Size bytes);
bool is_shared(const void* start, Size bytes);
// A part of the block's dynamic shared memory.
void* dynamic_shared(Size offset, Size bytes, int line);
// The address by which an instruction knows a place in dynamic shared memory.
unsigned shared_address(const void* pointer, int line);

void copy_async(void* to, const void* from, Size bytes, bool inside, int line);
void commit_copies();
void await_copies(unsigned pending);
void publish_tiles();

// The whole warp calls each of the rest together, and each lane passes its own registers.
enum class Element { F16, BF16, TF32 };
void load_matrices(void* fragment, const void* row, unsigned matrices, bool transposed, int line);
void mma(Element element, float* sums, const void* a, const void* b, int line);

struct Wgmma {
    Element element;
    unsigned columns;
    bool a_transposed, b_transposed;
    unsigned long long a, b;  // descriptors
};
// With `a_registers`, the descriptor `a` is not used.
void wgmma(const Wgmma& form, float* sums, const void* a_registers, int line);
void wgmma_fence(int line);
void wgmma_commit(int line);
void wgmma_wait(unsigned pending, int line);

}  // namespace emulator
