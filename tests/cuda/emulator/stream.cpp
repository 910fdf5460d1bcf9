// Streams, events and graphs. Work runs as late as CUDA allows, so that a missing wait shows.

#include <algorithm>
#include <memory>
#include <set>
#include <utility>

#include "driver.h"

namespace emulator {

// A chain of launches. A node's handle is its position, from 1.
struct Graph {
    std::vector<Node> nodes;
    Size edges = 0;
};

struct Stream {
    std::vector<Work> pending;
    std::vector<std::function<bool()>> holds;
    bool ends_with_launch = false;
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
    stream->ends_with_launch = false;
    for (const Work& work : std::exchange(checked(stream).pending, {})) work();
}

}  // namespace

void enqueue(Stream* stream, Work work) {
    checked(stream).pending.push_back(std::move(work));
    stream->ends_with_launch = false;
}

void enqueue_launch(Stream* stream, const Node& node) {
    bool starts_early = node.may_overlap && checked(stream).ends_with_launch;
    enqueue(stream, std::bind(node.run, starts_early));
    stream->ends_with_launch = true;
}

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

Result cuGraphAddKernelNode_v2(Size* node, Graph* graph, const Size* after, Size waits,
                               const Launch* launch) {
    ENTER();
    if (waits > 1 || (waits && *after != graph->nodes.size()))
        fail("a graph's node waits for one that is not the one before it");
    Node prepared;
    if (Result refusal = prepare(*launch, &prepared)) return refusal;
    graph->nodes.push_back(prepared);
    graph->edges += waits;
    *node = graph->nodes.size();
    return SUCCESS;
}

// An edge starts with the port that it leaves, the one that it enters, and its type.
Result cuGraphAddDependencies_v2(Graph* graph, const Size* from, const Size* to,
                                 const unsigned char* edge, Size edges) {
    constexpr unsigned char PROGRAMMATIC[8] = {1, 0, 1};
    ENTER();
    if (driver_version < 12030) fail("a driver before 12.3 has no %s", __func__);
    if (edges != 1 || *from + 1 != *to || *to != graph->nodes.size())
        fail("only an edge between a graph's last two nodes is emulated");
    if (std::memcmp(edge, PROGRAMMATIC, sizeof PROGRAMMATIC)) fail("an edge is not programmatic");
    graph->edges++;
    return allow_overlap(&graph->nodes.back());
}

Result cuGraphInstantiateWithFlags(Graph** executable, Graph* graph, unsigned long long) {
    ENTER();
    if (graph->edges + 1 != graph->nodes.size())
        fail("a graph's nodes do not each wait once for the one before");
    *executable = new Graph(*graph);
    return SUCCESS;
}

Result cuGraphLaunch(Graph* executable, Stream* stream) {
    ENTER();
    for (const Node& node : executable->nodes) enqueue_launch(stream, node);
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
