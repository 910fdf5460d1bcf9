// The stand-in for NVRTC. Its images hold the source, which the driver builds when it loads one.

#include <algorithm>

#include "driver.h"

namespace emulator {
namespace {

constexpr int ARCHITECTURES[] = {75, 80, 86, 87, 89, 90, 100, 120};
constexpr int DONE = 0, INVALID_OPTION = 5;

struct Program {
    std::string source;
    int architecture = 0;

    std::string image(const std::string& kind) const {
        return "// emulated " + kind + " for sm_" + std::to_string(architecture) + "\n" + source;
    }
};

int measure(const std::string& text, Size* bytes) {
    *bytes = text.size() + 1;
    return DONE;
}

int give(const std::string& text, char* target) {
    std::memcpy(target, text.c_str(), text.size() + 1);
    return DONE;
}

}  // namespace

extern "C" {

int nvrtcVersion(int* major, int* minor) {
    *major = VERSION / 1000;
    *minor = VERSION % 1000 / 10;
    return DONE;
}

int nvrtcGetNumSupportedArchs(int* count) {
    *count = std::size(ARCHITECTURES);
    return DONE;
}

int nvrtcGetSupportedArchs(int* list) {
    std::ranges::copy(ARCHITECTURES, list);
    return DONE;
}

int nvrtcCreateProgram(Program** program, const char* source, const char*, int, void*, void*) {
    *program = new Program{source};
    return DONE;
}

int nvrtcDestroyProgram(Program** program) {
    delete *program;
    *program = nullptr;
    return DONE;
}

int nvrtcCompileProgram(Program* program, int count, const char* const* options) {
    for (int i = 0; i < count; i++)
        std::sscanf(options[i], "--gpu-architecture=sm_%d", &program->architecture);
    return program->architecture ? DONE : INVALID_OPTION;
}

int nvrtcGetProgramLogSize(Program*, Size* bytes) { return measure("", bytes); }
int nvrtcGetProgramLog(Program*, char* target) { return give("", target); }
int nvrtcGetCUBINSize(Program* it, Size* bytes) { return measure(it->image("cubin"), bytes); }
int nvrtcGetCUBIN(Program* it, char* target) { return give(it->image("cubin"), target); }
int nvrtcGetPTXSize(Program* it, Size* bytes) { return measure(it->image("ptx"), bytes); }
int nvrtcGetPTX(Program* it, char* target) { return give(it->image("ptx"), target); }

}  // extern "C"
}  // namespace emulator
