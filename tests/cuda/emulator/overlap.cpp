// Kernels that start early, while those before them may still be running.
//
// Kernels run one after another here, so this reports the accesses that would race on a GPU.

#include <bitset>
#include <unordered_map>

#include "block.h"

namespace emulator {
namespace {

// Writes are recorded in grains, which are as aligned as the largest access.
constexpr Size GRAIN = 16, PAGE = 1 << 16;
using Page = std::bitset<PAGE / GRAIN>;

// What has been written since a kernel last started with all before it finished.
std::unordered_map<Address, Page> written;
bool is_early;
std::bitset<MOST_THREADS> has_waited;

Page::reference is_written(const void* pointer) {
    return written[Address(pointer) / PAGE][Address(pointer) % PAGE / GRAIN];
}

}  // namespace

void overlap::start_grid(bool starts_early) {
    is_early = starts_early;
    if (!is_early) written.clear();
}

// The next kernel waits only for this one. If this one may end first, the order is not transitive.
void overlap::end_block() {
    if (is_early && has_waited.none())
        fail("it starts early, and never awaits the previous kernel");
    has_waited.reset();
}

void await_previous() { has_waited[position.thread.x] = true; }

void* reach(const void* pointer, Size bytes, Size alignment, Access access, int line) {
    void* place = resolve(pointer, bytes, alignment, access, line);
    bool may_race = is_early && !has_waited[position.thread.x];
    if (access == Access::Store) {
        if (may_race)
            fail("line %d: a store is too early: it has not awaited the previous kernel", line);
        for (Size at = 0; at < bytes; at += GRAIN)
            is_written(static_cast<char*>(place) + at) = true;
    } else if (may_race && is_written(place)) {
        fail("line %d: a load is too early: an earlier kernel may still be writing there", line);
    }
    return place;
}

}  // namespace emulator
