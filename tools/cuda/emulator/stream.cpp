// Streams, events and graphs. Work runs as late as CUDA allows, so that a missing wait shows.

#include <memory>
#include <set>
#include <utility>

#include "driver.h"

namespace emulator {

using Graph = std::vector<Work>;

struct Stream {
    std::vector<Work> pending;
    Graph* capture = nullptr;
};

namespace {

constexpr unsigned NON_BLOCKING = 1;
constexpr int THREAD_LOCAL_CAPTURE = 1;

// Whether its last recording has been reached.
using Event = std::shared_ptr<bool>;

std::set<Stream*> streams;
thread_local int captures;

Stream& checked(Stream* stream) {
    if (!streams.contains(stream)) fail("%p is no stream that was created", (void*)stream);
    return *stream;
}

void finish(Stream* stream) {
    if (checked(stream).capture) fail("a stream is waited for while it captures");
    for (const Work& work : std::exchange(stream->pending, {})) work();
}

}  // namespace

void enqueue(Stream* stream, Work work) {
    if (checked(stream).capture) stream->capture->push_back(std::move(work));
    else stream->pending.push_back(std::move(work));
}

void forbid_in_capture(const char* call) {
    if (captures) fail("%s is not allowed while this thread captures a stream", call);
}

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
    forbid_in_capture("waiting");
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
    if (checked(stream).capture) fail("events in graphs are not emulated");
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

Result cuStreamBeginCapture_v2(Stream* stream, int mode) {
    ENTER();
    if (mode != THREAD_LOCAL_CAPTURE) fail("only thread-local capture is emulated");
    if (checked(stream).capture) fail("a stream is captured twice");
    stream->capture = new Graph;
    captures++;
    return SUCCESS;
}

Result cuStreamEndCapture(Stream* stream, Graph** graph) {
    ENTER();
    if (!checked(stream).capture || !captures--) fail("this thread is not capturing that stream");
    *graph = std::exchange(stream->capture, nullptr);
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
