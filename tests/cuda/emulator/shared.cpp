// A block's shared memory, and the asynchronous copies into it.
//
// A copy may land at any time between its start and the wait for it. So its target is poison from
// the start, and it lands only at the wait.

#include "block.h"

namespace emulator {
namespace {

constexpr Size MOST_BYTES = 227 << 10;

struct Copy {
    char* target;
    char data[16];
    unsigned bytes, group;
    int line;
};

struct Thread {
    // The oldest first: those that are published, those that have only landed, and the rest.
    std::vector<Copy> copies;
    Size published, landed;
    unsigned groups;
};

Thread threads[MOST_THREADS];
std::vector<std::span<char>> static_arrays;
alignas(shared::START) char dynamic[MOST_BYTES];
Size dynamic_size;
std::vector<char> snapshot;
bool is_snapshot_due;

std::span<Thread> block() { return {threads, position.block_size.x}; }

bool contains(std::span<const char> array, const void* start, Size bytes) {
    Size offset = Address(start) - Address(array.data());
    return offset < array.size() && bytes <= array.size() - offset;
}

// Two threads may copy the same data to one place. Any other write races with the copy.
void check_target(const Copy& copy) {
    if (!is_poison(copy.target, copy.bytes) && std::memcmp(copy.target, copy.data, copy.bytes))
        fail("line %d: a copy's target is written while the copy is in flight", copy.line);
}

}  // namespace

void shared::start_block(Size dynamic_bytes) {
    if (dynamic_bytes > MOST_BYTES) fail("no GPU has %zu bytes of shared memory", dynamic_bytes);
    dynamic_size = dynamic_bytes;
    std::memset(dynamic, POISON, dynamic_size);
    static_arrays.clear();
    snapshot.clear();
    is_snapshot_due = false;
}

// It is not known which thread made a plain store, so any thread may publish one.
void shared::pass_barrier() {
    if (!is_snapshot_due) return;
    is_snapshot_due = false;
    snapshot.assign(dynamic, dynamic + dynamic_size);
    for (const Thread& thread : block())
        for (Size at = thread.published; at < thread.landed; at++) {
            const Copy& copy = thread.copies[at];
            if (contains(current(), copy.target, copy.bytes))
                std::memset(&snapshot[copy.target - dynamic], POISON, copy.bytes);
        }
}

void shared::end_block() {
    for (Thread& thread : block()) {
        position.thread.x = &thread - threads;
        std::ranges::for_each(std::span(thread.copies).subspan(thread.landed), check_target);
        thread.copies.clear();
        thread.published = thread.landed = thread.groups = 0;
    }
}

std::span<const char> shared::current() { return {dynamic, dynamic_size}; }
std::span<const char> shared::published() { return snapshot; }

void share(void* start, Size bytes) {
    if (is_shared(start, bytes)) return;
    std::memset(start, POISON, bytes);
    static_arrays.emplace_back(static_cast<char*>(start), bytes);
}

bool is_shared(const void* start, Size bytes) {
    auto holds_it = [&](std::span<const char> array) { return contains(array, start, bytes); };
    return holds_it(shared::current()) || std::ranges::any_of(static_arrays, holds_it);
}

void* dynamic_shared(Size offset, Size bytes, int line) {
    if (offset > dynamic_size || bytes > dynamic_size - offset)
        fail("line %d: a shared array is out of bounds: the launch gave %zu bytes, not %zu", line,
             dynamic_size, offset + bytes);
    return dynamic + offset;
}

unsigned shared_address(const void* pointer, int line) {
    if (!contains(shared::current(), pointer, 1))
        fail("line %d: an address in shared memory is out of bounds", line);
    return static_cast<const char*>(pointer) - dynamic + shared::START;
}

void copy_async(void* to, const void* from, Size bytes, bool inside, int line) {
    if (Address(to) & (bytes - 1)) fail("line %d: a copy's target is misaligned", line);
    if (!is_shared(to, bytes)) fail("line %d: a copy's target is out of bounds", line);
    Thread& thread = threads[position.thread.x];
    Copy copy{static_cast<char*>(to), {}, unsigned(bytes), thread.groups, line};
    if (inside) std::memcpy(copy.data, reach(from, bytes, bytes, Access::Load, line), bytes);
    std::memset(to, POISON, bytes);
    thread.copies.push_back(copy);
}

void commit_copies() { threads[position.thread.x].groups++; }

void await_copies(unsigned pending) {
    Thread& thread = threads[position.thread.x];
    for (; thread.landed < thread.copies.size(); thread.landed++) {
        const Copy& copy = thread.copies[thread.landed];
        if (copy.group + pending >= thread.groups) break;
        check_target(copy);
        std::memcpy(copy.target, copy.data, copy.bytes);
    }
}

void publish_tiles() {
    Thread& thread = threads[position.thread.x];
    thread.published = thread.landed;
    is_snapshot_due = true;
}

}  // namespace emulator
