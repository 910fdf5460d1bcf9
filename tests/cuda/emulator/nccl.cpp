// NCCL between the threads of one process. Names and values are those of NVIDIA's nccl.h.
//
// A call reads what it sends at once, so data that another stream has yet to write shows as poison.
// Every rank but 0 is slow to launch, so that the first goes on while its collective waits for them.

#include <algorithm>
#include <chrono>
#include <thread>

#include "driver.h"

namespace emulator {

namespace {

enum Outcome { DONE = 0, INVALID_ARGUMENT = 4, INVALID_USAGE = 5, REMOTE_ERROR = 6 };
enum Type { UINT8 = 1, INT32 = 2, INT64 = 4, FLOAT32 = 7, FLOAT64 = 8 };

struct Id {
    char bytes[128];
};

using Message = std::vector<char>;

// All that each rank of a clique has sent to each, by the clique's id, the sender and the receiver.
std::map<std::tuple<int, int, int>, std::vector<Message>> mail;
int cliques;
thread_local int groups;

// A planted fault: after so many messages, nothing that rank 1 sends arrives. NCCL may notice or not.
const long long stall = setting("PDC_EMULATE_NCCL_STALL", -1);
const long long breakage = setting("PDC_EMULATE_NCCL_BREAK", -1);
long long messages;
bool is_broken;

struct Rank {
    int clique, rank, ranks;
    // How many messages it has asked for from each rank.
    std::vector<Size> asked;
    std::vector<Stream*> streams;

    void post(int peer, const void* from, Size bytes) const {
        auto start = static_cast<const char*>(on_device(from, bytes, "what NCCL sends"));
        if (rank == 1) {
            is_broken |= messages == breakage;
            if (is_broken || messages == stall) return;
            messages++;
        }
        mail[{clique, rank, peer}].emplace_back(start, start + bytes);
    }

    void dawdle() const {
        if (rank) std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }

    // Once the next message from a peer has come, the stream lets `use` apply it to `to`.
    void await(int peer, void* to, Size bytes, Stream* stream, void (*use)(char*, const Message&)) {
        auto* box = &mail[{clique, peer, rank}];
        Size index = asked.at(peer)++;
        if (std::ranges::count(streams, stream) == 0) streams.push_back(stream);
        hold(stream, [=] { return index < box->size(); });
        enqueue(stream, [=] {
            const Message& message = (*box)[index];
            if (message.size() != bytes) fail("NCCL got %zu bytes, not %zu", message.size(), bytes);
            use(static_cast<char*>(on_device(to, bytes, "what NCCL receives")), message);
        });
    }
};

void assign(char* to, const Message& message) { std::ranges::copy(message, to); }

template <typename T>
void add(char* to, const Message& message) {
    for (Size at = 0; at < message.size(); at += sizeof(T))
        *reinterpret_cast<T*>(to + at) += *reinterpret_cast<const T*>(&message[at]);
}

}  // namespace

#define ENTER_NCCL()              \
    std::lock_guard guard(calls); \
    count(__func__)++;            \
    if (!contexts) return INVALID_USAGE

extern "C" {

const char* ncclGetErrorString(Outcome outcome) {
    if (outcome == REMOTE_ERROR) return "remote process exited or there was a network error";
    return outcome == INVALID_USAGE ? "invalid usage" : "invalid argument";
}

Outcome ncclGetUniqueId(Id* id) {
    ENTER_NCCL();
    std::snprintf(id->bytes, sizeof id->bytes, "%d", ++cliques);
    return DONE;
}

Outcome ncclCommInitRank(Rank** handle, int ranks, Id id, int rank) {
    ENTER_NCCL();
    int clique = std::atoi(id.bytes);
    if (clique < 1 || clique > cliques || rank < 0 || rank >= ranks) return INVALID_ARGUMENT;
    *handle = new Rank{clique, rank, ranks, std::vector<Size>(ranks), {}};
    return DONE;
}

Outcome ncclCommGetAsyncError(Rank*, Outcome* outcome) {
    ENTER_NCCL();
    *outcome = is_broken ? REMOTE_ERROR : DONE;
    return DONE;
}

Outcome ncclCommAbort(Rank* self) {
    std::lock_guard guard(calls);
    for (Stream* stream : self->streams) abandon(stream);
    delete self;
    return DONE;
}

Outcome ncclGroupStart() { return groups++, DONE; }

Outcome ncclGroupEnd() { return groups-- > 0 ? DONE : INVALID_USAGE; }

Outcome ncclAllReduce(const void* from, void* to, Size elements, Type type, int op, Rank* self,
                      Stream* stream) {
    self->dawdle();
    ENTER_NCCL();
    if (op != 0 || type == UINT8) return INVALID_ARGUMENT;
    Size bytes = elements * (type == INT32 || type == FLOAT32 ? 4 : 8);
    auto sum = type == FLOAT32 ? add<float> : type == FLOAT64 ? add<double>
               : type == INT32 ? add<unsigned> : add<unsigned long long>;
    for (int peer = 0; peer < self->ranks; peer++) {
        self->post(peer, from, bytes);
        self->await(peer, to, bytes, stream, peer ? sum : assign);
    }
    return DONE;
}

Outcome ncclBroadcast(const void* from, void* to, Size bytes, Type type, int root, Rank* self,
                      Stream* stream) {
    self->dawdle();
    ENTER_NCCL();
    if (type != UINT8) return INVALID_ARGUMENT;
    for (int peer = 0; self->rank == root && peer < self->ranks; peer++)
        self->post(peer, from, bytes);
    self->await(root, to, bytes, stream, assign);
    return DONE;
}

// Outside a group, sends and receives that cross would wait for each other.
Outcome ncclSend(const void* from, Size bytes, Type type, int peer, Rank* self, Stream*) {
    self->dawdle();
    ENTER_NCCL();
    if (type != UINT8 || !groups) return INVALID_USAGE;
    self->post(peer, from, bytes);
    return DONE;
}

Outcome ncclRecv(void* to, Size bytes, Type type, int peer, Rank* self, Stream* stream) {
    ENTER_NCCL();
    if (type != UINT8 || !groups) return INVALID_USAGE;
    self->await(peer, to, bytes, stream, assign);
    return DONE;
}

}  // extern "C"
}  // namespace emulator
