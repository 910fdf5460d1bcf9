// What the parts of the stand-in driver share. Names and values are those of NVIDIA's cuda.h.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "machine.h"

#define RESULTS(X)                      \
    X(SUCCESS, 0)                       \
    X(INVALID_VALUE, 1)                 \
    X(OUT_OF_MEMORY, 2)                 \
    X(NOT_INITIALIZED, 3)               \
    X(NO_DEVICE, 100)                   \
    X(INVALID_DEVICE, 101)              \
    X(INVALID_IMAGE, 200)               \
    X(INVALID_CONTEXT, 201)             \
    X(NO_BINARY_FOR_GPU, 209)           \
    X(INVALID_PTX, 218)                 \
    X(UNSUPPORTED_PTX_VERSION, 222)     \
    X(NOT_FOUND, 500)                   \
    X(NOT_READY, 600)                   \
    X(NOT_SUPPORTED, 801)

namespace emulator {

enum Result {
#define X(name, code) name = code,
    RESULTS(X)
#undef X
};

using Address = std::uintptr_t;
struct Stream;
using Work = std::function<void()>;

// The number in an environment variable.
inline long long setting(const char* name, long long otherwise) {
    const char* text = std::getenv(name);
    return text ? std::atoll(text) : otherwise;
}

// The CUDA version that the stand-in NVRTC claims, and by default the driver too.
constexpr int VERSION = 12090;

// For tests: how often this thread has called each function, and the "device bytes" that it holds.
long long& count(const char* name);

// Driver calls run one at a time, and most need a current context.
extern std::mutex calls;
extern thread_local int contexts;
#define ENTER()                   \
    std::lock_guard guard(calls); \
    count(__func__)++;            \
    if (!contexts) return INVALID_CONTEXT

// Adds work to a stream. Nothing runs until someone waits.
void enqueue(Stream* stream, Work work);

// Keeps a stream from running until something outside it has happened.
void hold(Stream* stream, std::function<bool()> has_happened);

// For a call that may wait for every stream of the process, with other threads locked out.
void synchronise(const char* function);

// Drops the work of a stream.
void abandon(Stream* stream);

// Where the host has a range of device memory.
void* on_device(const void* start, Size bytes, const char* what);

// The start of CUDA_KERNEL_NODE_PARAMS.
struct Launch {
    const Kernel* kernel;
    unsigned grid[3], block[3], shared_bytes;
    long long** parameters;
    void** extra;
};

// A launch that is ready to run, and whether it may overlap a kernel just before it.
struct Node {
    std::function<void(bool starts_early)> run;
    bool may_overlap;
};

// Checks a launch, and copies its arguments.
Result prepare(const Launch& launch, Node* node);

// Lets a launch overlap, if the device can.
Result allow_overlap(Node* node);

void enqueue_launch(Stream* stream, const Node& node);

extern const int driver_version;

// The global loads so far, one for each access of each thread, and their bytes.
struct Loads {
    long long count, bytes;
};
extern Loads loads;

}  // namespace emulator
