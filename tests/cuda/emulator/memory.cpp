// Device and pinned memory, and the copies between them. New memory is poison: NaN, or -1.

#include "driver.h"

namespace emulator {

Loads loads;

namespace {

// A device address is the host's plus this, so that using one without `resolve` crashes.
constexpr Address DEVICE = Address(1) << 53, PINNED = 0;
constexpr Size ALIGNMENT = 256;

// The size of each allocation, by its start.
std::map<Address, Size> allocations;
const Size capacity = setting("PDC_EMULATE_MEMORY", 8ll << 30);
Size used;

bool is_allocated(Address start, Size bytes) {
    auto next = allocations.upper_bound(start);
    if (next == allocations.begin()) return false;
    auto [base, size] = *--next;
    return start - base <= size && bytes <= size - (start - base);
}

void* on_host(Address start, Size bytes, const char* what) {
    if (bytes && !is_allocated(start, bytes))
        fail("%s, %zu bytes at %#zx, is not in device or pinned memory", what, bytes, start);
    return reinterpret_cast<void*>(start & ~DEVICE);
}

void account(long long bytes) {
    used += bytes;
    count("device bytes") += bytes;
}

Result allocate(Address* start, Size bytes, Address space) {
    if (!bytes) return INVALID_VALUE;
    if (bytes > (space ? capacity - used : Size(8) << 30)) return OUT_OF_MEMORY;
    // The gap at the end keeps an overrun out of the next allocation.
    void* memory = std::aligned_alloc(ALIGNMENT, (bytes / ALIGNMENT + 2) * ALIGNMENT);
    if (!memory) return OUT_OF_MEMORY;
    *start = Address(std::memset(memory, 0xff, bytes)) | space;
    allocations[*start] = bytes;
    account(space ? bytes : 0);
    return SUCCESS;
}

Result release(Address start, Address space) {
    auto found = allocations.find(start);
    if (found == allocations.end() || (start & DEVICE) != space)
        fail("%#zx is freed, but is no allocation of that kind", start);
    account(space ? -found->second : 0);
    allocations.erase(found);
    std::free(reinterpret_cast<void*>(start & ~DEVICE));
    return SUCCESS;
}

Result copy(Address to, Address to_space, Address from, Address from_space, Size bytes,
            Stream* stream) {
    if ((to & DEVICE) != to_space || (from & DEVICE) != from_space) return INVALID_VALUE;
    enqueue(stream, [=] {
        void* target = on_host(to, bytes, "a copy's target");
        std::memmove(target, on_host(from, bytes, "a copy's source"), bytes);
    });
    return SUCCESS;
}

}  // namespace

void* on_device(const void* start, Size bytes, const char* what) {
    if (!(Address(start) & DEVICE)) fail("%s is not on the device", what);
    return on_host(Address(start), bytes, what);
}

void* resolve(const void* pointer, Size bytes, Size alignment, Access access, int line) {
    const char* what = access == Access::Load ? "a load" : "a store";
    Address start = Address(pointer);
    if (start & (alignment - 1)) fail("line %d: %s of %zu bytes is misaligned", line, what, bytes);
    if (!(start & DEVICE) && is_shared(pointer, bytes)) return const_cast<void*>(pointer);
    if (!is_allocated(start, bytes))
        fail("line %d: %s of %zu bytes is out of bounds", line, what, bytes);
    if (access == Access::Load) loads = {loads.count + 1, loads.bytes + (long long)bytes};
    return reinterpret_cast<void*>(start & ~DEVICE);
}

extern "C" {

Result cuMemAlloc_v2(Address* start, Size bytes) {
    ENTER();
    synchronise(__func__);
    return allocate(start, bytes, DEVICE);
}

Result cuMemFree_v2(Address start) {
    ENTER();
    synchronise(__func__);
    return release(start, DEVICE);
}

Result cuMemHostAlloc(Address* start, Size bytes, unsigned) {
    ENTER();
    synchronise(__func__);
    return allocate(start, bytes, PINNED);
}

Result cuMemFreeHost(Address start) {
    ENTER();
    synchronise(__func__);
    return release(start, PINNED);
}

Result cuMemGetInfo_v2(Size* free, Size* total) {
    ENTER();
    *free = capacity - used;
    *total = capacity;
    return SUCCESS;
}

Result cuMemcpyDtoDAsync_v2(Address to, Address from, Size bytes, Stream* stream) {
    ENTER();
    return copy(to, DEVICE, from, DEVICE, bytes, stream);
}

Result cuMemcpyHtoDAsync_v2(Address to, Address from, Size bytes, Stream* stream) {
    ENTER();
    return copy(to, DEVICE, from, PINNED, bytes, stream);
}

Result cuMemcpyDtoHAsync_v2(Address to, Address from, Size bytes, Stream* stream) {
    ENTER();
    return copy(to, PINNED, from, DEVICE, bytes, stream);
}

Result cuMemsetD8Async(Address to, unsigned char value, Size bytes, Stream* stream) {
    ENTER();
    enqueue(stream, [=] { std::memset(on_host(to, bytes, "a fill"), value, bytes); });
    return SUCCESS;
}

}  // extern "C"
}  // namespace emulator
