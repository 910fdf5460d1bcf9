// Streams, events and graphs. Work runs as late as CUDA allows, so that a missing wait shows.

#include <algorithm>
#include <memory>
#include <set>
#include <utility>

#include "driver.h"

namespace emulator {

using Graph = std::vector<Work>;

struct Stream {
    std::vector<Work> pending;
    std::vector<std::function<bool()>> holds;
};

namespace {

constexpr unsigned NON_BLOCKING = 1;

// Whether its last recording has been reached.
using Event = std::shared_ptr<bool>;

std::set<Stream*> streams;

Stream& checked(Stream* stream) {
    if (!streams.contains(stream)) fail("%p is no stream that was created", (void*)stream);
    return *stream;
}

bool is_held(Stream* stream) {
    return !std::ranges::all_of(checked(stream).holds, [](auto& hold) { return hold(); });
}

void finish(Stream* stream) {
    if (is_held(stream)) fail("a stream is waited for with no limit, while it waits for a peer");
    stream->holds.clear();
    for (const Work& work : std::exchange(checked(stream).pending, {})) work();
}

}  // namespace

void enqueue(Stream* stream, Work work) { checked(stream).pending.push_back(std::move(work)); }

void hold(Stream* stream, std::function<bool()> has_happened) {
    checked(stream).holds.push_back(std::move(has_happened));
}

void synchronise(const char* function) {
    if (std::ranges::any_of(streams, is_held))
        fail("deadlock: %s waits for a collective, which waits for a peer", function);
}

void abandon(Stream* stream) { checked(stream) = {}; }

extern "C" {

Result cuStreamCreate(Stream** stream, unsigned flags) {
    ENTER();
    if (flags != NON_BLOCKING) fail("only non-blocking streams are emulated");
    streams.insert(*stream = new Stream);
    return SUCCESS;
}

Result cuStreamDestroy_v2(Stream* stream) {
    ENTER();
    finish(stream);
    streams.erase(stream);
    delete stream;
    return SUCCESS;
}

Result cuStreamSynchronize(Stream* stream) {
    ENTER();
    finish(stream);
    return SUCCESS;
}

Result cuStreamQuery(Stream* stream) {
    ENTER();
    if (is_held(stream)) return NOT_READY;
    finish(stream);
    return SUCCESS;
}

Result cuEventCreate(Event** event, unsigned) {
    ENTER();
    *event = new Event;
    return SUCCESS;
}

Result cuEventDestroy_v2(Event* event) {
    ENTER();
    delete event;
    return SUCCESS;
}

Result cuEventRecord(Event* event, Stream* stream) {
    ENTER();
    *event = std::make_shared<bool>(false);
    enqueue(stream, [reached = *event] { *reached = true; });
    return SUCCESS;
}

// Emulated time means nothing, so everything takes one millisecond.
Result cuEventElapsedTime(float* milliseconds, Event* start, Event* end) {
    ENTER();
    if (!*start || !*end) return INVALID_VALUE;
    *milliseconds = 1;
    return **start && **end ? SUCCESS : NOT_READY;
}

Result cuGraphCreate(Graph** graph, unsigned) {
    ENTER();
    *graph = new Graph;
    return SUCCESS;
}

// A node's handle is its position, from 1.
Result cuGraphAddKernelNode_v2(Size* node, Graph* graph, const Size* after, Size waits,
                               const Launch* launch) {
    ENTER();
    if (waits != !graph->empty() || (waits && *after != graph->size()))
        fail("a graph's node does not wait for the one before it");
    graph->push_back(prepare(*launch));
    *node = graph->size();
    return SUCCESS;
}

Result cuGraphInstantiateWithFlags(Graph** executable, Graph* graph, unsigned long long) {
    ENTER();
    *executable = new Graph(*graph);
    return SUCCESS;
}

Result cuGraphLaunch(Graph* executable, Stream* stream) {
    ENTER();
    for (const Work& work : *executable) enqueue(stream, work);
    return SUCCESS;
}

Result cuGraphDestroy(Graph* graph) {
    ENTER();
    delete graph;
    return SUCCESS;
}

Result cuGraphExecDestroy(Graph* executable) {
    ENTER();
    delete executable;
    return SUCCESS;
}

}  // extern "C"
}  // namespace emulator
