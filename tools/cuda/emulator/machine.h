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

// Where the running thread is. Blocks and grids have one dimension.
struct Position {
    struct { unsigned x; } thread, block, block_size, grid_size;
};
extern Position position;

// Reports something that is undefined on a GPU, and ends the process.
[[noreturn, gnu::format(printf, 1, 2)]] void fail(const char* format, ...);

// Declares a shared array. The first thread of a block to do so fills it with poison.
void share(void* start, Size bytes);
bool is_shared(const void* start, Size bytes);

// Checks an access, and gives the host's address for it.
enum class Access { Load, Store };
void* resolve(const void* pointer, Size bytes, Size alignment, Access access, int line);

// Waits for the whole block to reach this line.
void barrier(int line);

// Waits for the whole warp to reach this line, and gives what each lane brought.
struct Offer {
    unsigned words[6];
};
const Offer* exchange(const Offer& mine, int line);

}  // namespace emulator
