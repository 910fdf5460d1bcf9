// One device and its context, modules, and launches.

#include <dlfcn.h>
#include <unistd.h>

#include <climits>

#include "driver.h"

namespace emulator {

std::mutex calls;
thread_local int contexts;

long long& count(const char* name) {
    // Never freed, since a thread's own destructors may call the driver.
    thread_local auto* counts = new std::map<std::string, long long>;
    return (*counts)[name];
}

namespace {

const int architecture = setting("PDC_EMULATE_ARCH", 90);
const int driver_version = setting("PDC_EMULATE_DRIVER", VERSION);
const int devices = setting("PDC_EMULATE_DEVICES", 1);
bool initialised;

Result check_device(int device) {
    if (!initialised) return NOT_INITIALIZED;
    return device >= 0 && device < devices ? SUCCESS : INVALID_DEVICE;
}

// A cubin suits later minor versions of its architecture, and PTX all later architectures.
Result check_image(const char* image) {
    char kind[8];
    int built_for;
    if (std::sscanf(image, "// emulated %7s for sm_%d", kind, &built_for) != 2)
        return INVALID_IMAGE;
    if (kind == std::string("cubin")) {
        if (driver_version / 1000 < VERSION / 1000) return INVALID_IMAGE;
        bool suits = built_for / 10 == architecture / 10 && built_for <= architecture;
        return suits ? SUCCESS : NO_BINARY_FOR_GPU;
    }
    if (driver_version < VERSION) return UNSUPPORTED_PTX_VERSION;
    return built_for > architecture ? INVALID_PTX : SUCCESS;
}

// Builds source for the host, and loads the object.
void* build(const char* source) {
    char file[] = EMULATOR_HOME "/source-XXXXXX", object[PATH_MAX] = "";
    FILE* sink = fdopen(mkstemp(file), "w");
    if (!sink || std::fputs(source, sink) < 0 || std::fclose(sink)) fail("cannot write %s", file);
    FILE* output = popen(("'" EMULATOR_HOME "/compile' '" + std::string(file) + "'").c_str(), "r");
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

Work prepare(const Launch& launch) {
    const auto& [kernel, grid, block, shared_bytes, parameters, extra] = launch;
    bool is_flat = grid[1] == 1 && grid[2] == 1 && block[1] == 1 && block[2] == 1;
    if (!is_flat || grid[0] == 0 || grid[0] > INT_MAX || block[0] != kernel->threads ||
        extra)
        fail("%s is launched in a shape that it was not written for", kernel->name);
    std::vector<long long> arguments;
    for (unsigned i = 0; i < kernel->parameters; i++) arguments.push_back(*parameters[i]);
    return [kernel = kernel, blocks = grid[0], shared_bytes = shared_bytes, arguments] {
        Loads before = loads;
        run_grid(*kernel, {blocks, shared_bytes, false}, arguments.data());
        log_launch(*kernel, blocks, before);
    };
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
    enum { MULTIPROCESSORS = 16, MAJOR = 75, MINOR = 76 };
    switch (attribute) {
        // So few that the blocks of a small test may have to take several tasks each.
        case MULTIPROCESSORS: *value = 2; break;
        case MAJOR: *value = architecture / 10; break;
        case MINOR: *value = architecture % 10; break;
        default: fail("device attribute %d is not emulated", attribute);
    }
    return check_device(device);
}

Result cuDevicePrimaryCtxRetain(void** context, int device) {
    *context = &calls;
    return check_device(device);
}

Result cuDevicePrimaryCtxRelease_v2(int device) { return check_device(device); }

Result cuCtxPushCurrent_v2(void* context) {
    if (context != &calls) return INVALID_CONTEXT;
    contexts++;
    return SUCCESS;
}

Result cuCtxPopCurrent_v2(void** context) {
    ENTER();
    if (context) *context = &calls;
    contexts--;
    return SUCCESS;
}

// This builds with no lock, so that tests compile side by side.
Result cuModuleLoadData(void** module, const char* image) {
    {
        ENTER();
        synchronise(__func__);
    }
    if (Result refusal = check_image(image)) return refusal;
    *module = build(std::strchr(image, '\n') + 1);
    return SUCCESS;
}

Result cuModuleUnload(void* module) {
    ENTER();
    synchronise(__func__);
    dlclose(module);
    return SUCCESS;
}

Result cuModuleGetFunction(const Kernel** kernel, void* module, const char* name) {
    ENTER();
    *kernel = static_cast<const Kernel*>(dlsym(module, ("kernel_" + std::string(name)).c_str()));
    return *kernel ? SUCCESS : NOT_FOUND;
}

Result cuLaunchKernel(const Kernel* kernel, unsigned blocks, unsigned grid_y, unsigned grid_z,
                      unsigned threads, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                      Stream* stream, long long** parameters, void** extra) {
    ENTER();
    enqueue(stream, prepare({kernel, {blocks, grid_y, grid_z}, {threads, block_y, block_z},
                             shared_bytes, parameters, extra}));
    return SUCCESS;
}

}  // extern "C"
}  // namespace emulator
