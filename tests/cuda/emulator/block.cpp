// Runs a grid: one block at a time, with a fibre for each thread.
//
// A thread runs until it must wait, and a warp until it reaches a barrier. No two threads are ever
// closer in step than the kernel has asked for, so a race has the same outcome on every run, and
// the opposite one when the order is reversed.

#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <cstdarg>
#include <utility>

#include "block.h"

namespace emulator {

Position position;

namespace {

enum class State { AtWarp, AtBarrier, Done };

// For `__builtin_setjmp`, which is several times as quick as the C library's.
using Registers = void* [5];

struct Fibre {
    Registers registers;
    bool exists;
    State state;
    int line;
    Collective collective;
};

constexpr Size STACK_BYTES = 256 << 10, GUARD_BYTES = 64 << 10;
constexpr int FAULT_STATUS = 70;

Fibre fibres[MOST_THREADS];
Registers scheduler;
// What each lane of the running warp has brought to a collective.
void* parts[WARP];
// Whether any thread has voted at the coming barrier, and at the last one.
bool votes, outcome;
const Kernel* kernel;
const long long* arguments;
const bool reversed = setting("PDC_EMULATE_REVERSE", 0);

unsigned nth(unsigned n, unsigned count) { return reversed ? count - 1 - n : n; }

[[noreturn, gnu::noinline]] void jump(Registers to) { __builtin_longjmp(to, 1); }

void pause(State state, int line, Collective collective = nullptr) {
    Fibre& fibre = fibres[position.thread.x];
    fibre.state = state;
    fibre.line = line;
    fibre.collective = collective;
    if (!__builtin_setjmp(fibre.registers)) jump(scheduler);
}

[[noreturn]] void serve() {
    for (;;) {
        kernel->call(arguments);
        pause(State::Done, 0);
    }
}

// Only the first switch to a fibre uses ucontext, which makes a system call each time.
[[noreturn]] void start_fibre() {
    void* stack = mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (stack == MAP_FAILED) fail("the host has no room for a stack");
    mprotect(stack, GUARD_BYTES, PROT_NONE);
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {.ss_sp = stack, .ss_flags = 0, .ss_size = STACK_BYTES};
    makecontext(&context, serve, 0);
    setcontext(&context);
    std::abort();
}

void resume(unsigned thread) {
    position.thread.x = thread;
    if (__builtin_setjmp(scheduler)) return;
    if (fibres[thread].exists) jump(fibres[thread].registers);
    fibres[thread].exists = true;
    start_fibre();
}

// The state that these threads agree on. If they do not, a GPU would hang or do anything.
State common_state(unsigned first, unsigned count) {
    static const char* const doing[] = {"waits for its warp", "waits at a barrier", "has returned"};
    const Fibre& leader = fibres[first];
    for (unsigned thread = first; thread < first + count; thread++) {
        const Fibre& other = fibres[position.thread.x = thread];
        if (other.state != leader.state || other.line != leader.line ||
            other.collective != leader.collective)
            fail("deadlock: it %s (line %d), but thread %u %s (line %d)", doing[int(other.state)],
                 other.line, first, doing[int(leader.state)], leader.line);
    }
    return leader.state;
}

void run_warp(unsigned first) {
    for (;;) {
        for (unsigned n = 0; n < WARP; n++) resume(first + nth(n, WARP));
        if (common_state(first, WARP) != State::AtWarp) return;
        position.thread.x = first;
        fibres[first].collective(parts, fibres[first].line);
    }
}

void run_block(const Grid& grid) {
    shared::start_block(grid.shared_bytes);
    unsigned warps = kernel->threads / WARP;
    for (;;) {
        for (unsigned n = 0; n < warps; n++) run_warp(nth(n, warps) * WARP);
        if (common_state(0, kernel->threads) != State::AtBarrier) break;
        outcome = std::exchange(votes, false);
        shared::pass_barrier();
    }
    shared::end_block();
    tensor_cores::end_block();
    overlap::end_block();
}

}  // namespace

void run_grid(const Kernel& launched, const Grid& grid, const long long* given) {
    if (launched.threads % WARP || launched.threads > MOST_THREADS)
        fail("%s has blocks of %u threads", launched.name, launched.threads);
    kernel = &launched;
    arguments = given;
    position.grid_size.x = grid.blocks;
    position.block_size.x = kernel->threads;
    overlap::start_grid(grid.starts_early);
    for (unsigned n = 0; n < grid.blocks; n++) {
        position.block.x = nth(n, grid.blocks);
        run_block(grid);
    }
    kernel = nullptr;
}

bool barrier(bool vote, int line) {
    votes |= vote;
    pause(State::AtBarrier, line);
    return outcome;
}

void meet_warp(Collective collective, void* part, int line) {
    parts[position.thread.x % WARP] = part;
    pause(State::AtWarp, line, collective);
}

unsigned long long shuffle(unsigned long long value, unsigned lane, int line) {
    struct Part {
        unsigned long long offered, taken;
        unsigned source;
    } mine{value, 0, lane % WARP};
    auto exchange = [](void* const* parts, int) {
        for (Part* part : lanes<Part>(parts))
            part->taken = static_cast<Part*>(parts[part->source])->offered;
    };
    meet_warp(exchange, &mine, line);
    return mine.taken;
}

void fail(const char* format, ...) {
    std::fputs("CUDA emulation: ", stderr);
    if (kernel)
        std::fprintf(stderr, "%s, block %u, thread %u: ", kernel->name, position.block.x,
                     position.thread.x);
    va_list details;
    va_start(details, format);
    std::vfprintf(stderr, format, details);
    std::fputc('\n', stderr);
    _exit(FAULT_STATUS);
}

}  // namespace emulator
