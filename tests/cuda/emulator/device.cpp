// Devices and their contexts, modules, and launches.

#include <dlfcn.h>
#include <unistd.h>

#include <climits>
#include <span>

#include "driver.h"

namespace emulator {

std::mutex calls;
thread_local int contexts;

long long& count(const char* name) {
    // Never freed, since a thread's own destructors may call the driver.
    thread_local auto* counts = new std::map<std::string, long long>;
    return (*counts)[name];
}

const int driver_version = setting("PDC_EMULATE_DRIVER", VERSION);

namespace {

const int devices = setting("PDC_EMULATE_DEVICES", 1);
bool initialised;

// The device of each context that this thread has pushed. A context's handle is its device plus 1.
thread_local int pushed[16];

// The devices take the architectures of the list in turn, and the last one stands for any more.
int architecture_of(int device) {
    const char* list = std::getenv("PDC_EMULATE_ARCH");
    for (; list && device > 0 && std::strchr(list, ','); device--) list = std::strchr(list, ',') + 1;
    return list ? std::atoi(list) : 90;
}

int current_architecture() { return architecture_of(pushed[contexts - 1]); }

// The most shared memory that a block can be given.
int shared_limit(int architecture) {
    static const std::map<int, int> kilobytes = {{75, 64}, {80, 163}, {87, 163}, {90, 227}, {100, 227}};
    int own = kilobytes.contains(architecture) ? kilobytes.at(architecture) : 99;
    return setting("PDC_EMULATE_SHARED", own << 10);
}

// The dynamic shared memory of each kernel that has asked for other than the default.
std::map<const Kernel*, unsigned> granted_shared_bytes;
constexpr unsigned DEFAULT_SHARED_BYTES = 48 << 10;

Result check_device(int device) {
    if (!initialised) return NOT_INITIALIZED;
    return device >= 0 && device < devices ? SUCCESS : INVALID_DEVICE;
}

// A cubin suits later minor versions of its architecture, and PTX all later architectures, unless
// its target ends with an "a".
Result check_image(const char* image, char (&target)[8]) {
    char kind[8];
    if (std::sscanf(image, "// emulated %7s for sm_%7s", kind, target) != 2) return INVALID_IMAGE;
    int built_for = std::atoi(target), architecture = current_architecture();
    if (std::strchr(target, 'a') && built_for != architecture) return NO_BINARY_FOR_GPU;
    if (kind == std::string("cubin")) {
        if (driver_version / 1000 < VERSION / 1000) return INVALID_IMAGE;
        bool suits = built_for / 10 == architecture / 10 && built_for <= architecture;
        return suits ? SUCCESS : NO_BINARY_FOR_GPU;
    }
    if (driver_version < VERSION) return UNSUPPORTED_PTX_VERSION;
    return built_for > architecture ? INVALID_PTX : SUCCESS;
}

// Builds source for the host, and loads the object.
void* build(const char* source, const char* target) {
    char file[] = EMULATOR_HOME "/source-XXXXXX", object[PATH_MAX] = "";
    FILE* sink = fdopen(mkstemp(file), "w");
    if (!sink || std::fputs(source, sink) < 0 || std::fclose(sink)) fail("cannot write %s", file);
    std::string command = "'" EMULATOR_HOME "/compile' '" + std::string(file) + "' " + target;
    // A planted bug is meant for the model's kernels, and not for the runtime's own.
    if (std::strstr(source, ") transfer(")) command = "PDC_EMULATE_EDIT= " + command;
    FILE* output = popen(command.c_str(), "r");
    bool built = output && std::fgets(object, sizeof object, output) && !pclose(output);
    unlink(file);
    if (!built) fail("a module does not compile for the host");
    void* module = dlopen(object, RTLD_NOW);
    if (!module) fail("%s", dlerror());
    return module;
}

void log_launch(const Kernel& kernel, unsigned blocks, Loads before) {
    static const char* path = std::getenv("PDC_EMULATE_LOG");
    static FILE* log = path ? std::fopen(path, "a") : nullptr;
    if (!log) return;
    std::fprintf(log, "%s blocks %u threads %u loads %lld bytes %lld\n", kernel.name, blocks,
                 kernel.threads, loads.count - before.count, loads.bytes - before.bytes);
    std::fflush(log);
}

}  // namespace

// CUlaunchAttribute and CUlaunchConfig.
struct LaunchAttribute {
    int id;
    alignas(8) int value[16];
};
struct LaunchConfig {
    unsigned grid[3], block[3], shared_bytes;
    Stream* stream;
    const LaunchAttribute* attributes;
    unsigned attribute_count;
};

Result prepare(const Launch& launch, Node* node) {
    const auto& [kernel, grid, block, shared_bytes, parameters, extra] = launch;
    bool is_flat = grid[1] == 1 && grid[2] == 1 && block[1] == 1 && block[2] == 1;
    if (!is_flat || grid[0] == 0 || grid[0] > INT_MAX || block[0] != kernel->threads || extra)
        fail("%s is launched in a shape that it was not written for", kernel->name);
    auto granted = granted_shared_bytes.find(kernel);
    bool has_asked = granted != granted_shared_bytes.end();
    if (shared_bytes > (has_asked ? granted->second : DEFAULT_SHARED_BYTES)) return INVALID_VALUE;

    std::vector<long long> arguments;
    for (unsigned i = 0; i < kernel->parameters; i++) arguments.push_back(*parameters[i]);
    auto run = [kernel = kernel, blocks = grid[0], bytes = shared_bytes, arguments](bool early) {
        Loads before = loads;
        count("early starts") += early;
        // The last three arguments are the bytes of scratch, the status and the step.
        count("launches with scratch") += arguments.size() >= 3 && arguments.end()[-3] > 0;
        run_grid(*kernel, {blocks, bytes, early}, arguments.data());
        // The runtime's own kernel for copies is no part of a model's work.
        if (kernel->name == std::string("transfer"))
            count("transfers")++;
        else
            log_launch(*kernel, blocks, before);
    };
    *node = {run, false};
    return SUCCESS;
}

Result allow_overlap(Node* node) {
    node->may_overlap = true;
    return current_architecture() >= 90 ? SUCCESS : NOT_SUPPORTED;
}

extern "C" {

long long pdc_emulator_count(const char* name) { return count(name); }

Result cuInit(unsigned) {
    std::lock_guard guard(calls);
    initialised = devices > 0;
    return initialised ? SUCCESS : NO_DEVICE;
}

Result cuDriverGetVersion(int* version) {
    *version = driver_version;
    return SUCCESS;
}

Result cuGetErrorName(Result result, const char** name) {
    switch (result) {
#define X(known, code) case known: *name = "CUDA_ERROR_" #known; return SUCCESS;
        RESULTS(X)
#undef X
    }
    return INVALID_VALUE;
}

Result cuGetErrorString(Result result, const char** text) { return cuGetErrorName(result, text); }

Result cuDeviceGetCount(int* count) {
    *count = devices;
    return initialised ? SUCCESS : NOT_INITIALIZED;
}

Result cuDeviceGet(int* device, int ordinal) { return check_device(*device = ordinal); }

Result cuDeviceGetAttribute(int* value, int attribute, int device) {
    enum { MULTIPROCESSORS = 16, MAJOR = 75, MINOR = 76, SHARED_BYTES = 97 };
    int architecture = architecture_of(device);
    switch (attribute) {
        // So few that the blocks of a small test may have to take several tasks each.
        case MULTIPROCESSORS: *value = 2; break;
        case MAJOR: *value = architecture / 10; break;
        case MINOR: *value = architecture % 10; break;
        case SHARED_BYTES: *value = shared_limit(architecture); break;
        default: fail("device attribute %d is not emulated", attribute);
    }
    return check_device(device);
}

Result cuDevicePrimaryCtxRetain(Address* context, int device) {
    *context = device + 1;
    return check_device(device);
}

Result cuDevicePrimaryCtxRelease_v2(int device) { return check_device(device); }

Result cuCtxPushCurrent_v2(Address context) {
    if (context == 0 || context > Address(devices)) return INVALID_CONTEXT;
    if (contexts == std::ssize(pushed)) fail("contexts are pushed and never popped");
    pushed[contexts++] = context - 1;
    return SUCCESS;
}

Result cuCtxPopCurrent_v2(Address* context) {
    ENTER();
    contexts--;
    if (context) *context = pushed[contexts] + 1;
    return SUCCESS;
}

// This builds with no lock, so that tests compile side by side.
Result cuModuleLoadData(void** module, const char* image) {
    {
        ENTER();
        synchronise(__func__);
    }
    char target[8];
    if (Result refusal = check_image(image, target)) return refusal;
    *module = build(std::strchr(image, '\n') + 1, target);
    return SUCCESS;
}

Result cuModuleUnload(void* module) {
    ENTER();
    synchronise(__func__);
    dlclose(module);
    // Another module's kernel may come to have the address of one that has gone.
    Dl_info unused;
    std::erase_if(granted_shared_bytes, [&](auto& it) { return !dladdr(it.first, &unused); });
    return SUCCESS;
}

Result cuModuleGetFunction(const Kernel** kernel, void* module, const char* name) {
    ENTER();
    *kernel = static_cast<const Kernel*>(dlsym(module, ("kernel_" + std::string(name)).c_str()));
    return *kernel ? SUCCESS : NOT_FOUND;
}

Result cuFuncSetAttribute(const Kernel* kernel, int attribute, int value) {
    enum { DYNAMIC_SHARED_BYTES = 8 };
    ENTER();
    if (attribute != DYNAMIC_SHARED_BYTES) fail("function attribute %d is not emulated", attribute);
    if (value < 0 || value > shared_limit(current_architecture())) return INVALID_VALUE;
    granted_shared_bytes[kernel] = value;
    return SUCCESS;
}

Result cuLaunchKernelEx(const LaunchConfig* config, const Kernel* kernel, long long** parameters,
                        void** extra) {
    enum { PROGRAMMATIC_STREAM_SERIALIZATION = 6 };
    ENTER();
    const auto& [grid, block, shared_bytes, stream, attributes, attribute_count] = *config;
    Launch launch = {kernel, {grid[0], grid[1], grid[2]}, {block[0], block[1], block[2]},
                     shared_bytes, parameters, extra};
    Node node;
    if (Result refusal = prepare(launch, &node)) return refusal;
    for (const LaunchAttribute& attribute : std::span(attributes, attribute_count)) {
        if (attribute.id != PROGRAMMATIC_STREAM_SERIALIZATION)
            fail("launch attribute %d is not emulated", attribute.id);
        if (Result refusal = attribute.value[0] ? allow_overlap(&node) : SUCCESS) return refusal;
    }
    enqueue_launch(stream, node);
    return SUCCESS;
}

}  // extern "C"
}  // namespace emulator
