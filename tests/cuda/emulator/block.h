// What the parts that run a block share.
#pragma once

#include <algorithm>
#include <array>
#include <span>

#include "driver.h"

namespace emulator {

constexpr unsigned MOST_THREADS = 1024;

// Each byte of memory that holds nothing yet. Several make a NaN of any type, or -1.
constexpr unsigned char POISON = 0xff;

inline bool is_poison(const void* start, Size bytes) {
    auto* all = static_cast<const unsigned char*>(start);
    return all[0] == POISON && !std::memcmp(&all[0], &all[1], bytes - 1);
}

// An operation of a whole warp. It runs once, on what each lane has brought.
using Collective = void (*)(void* const* parts, int line);
// Waits for the whole warp to reach this line, and then for the operation.
void meet_warp(Collective collective, void* part, int line);

template <class Part>
std::array<Part*, WARP> lanes(void* const* parts) {
    std::array<Part*, WARP> typed;
    std::memcpy(typed.data(), parts, sizeof typed);
    return typed;
}

namespace shared {

// The address of dynamic shared memory. A GPU keeps what is before it for itself.
constexpr unsigned START = 1024;

void start_block(Size dynamic_bytes);
void pass_barrier();
void end_block();

// Dynamic shared memory as it is, and as `wgmma` is sure to see it.
std::span<const char> current();
std::span<const char> published();

}  // namespace shared

namespace tensor_cores {
void end_block();
}

namespace overlap {
void start_grid(bool starts_early);
void end_block();
}  // namespace overlap

}  // namespace emulator
