// The stand-in for NVRTC. Its images hold the source, which the driver builds when it loads one.

#include <algorithm>

#include "driver.h"

namespace emulator {
namespace {

constexpr int ARCHITECTURES[] = {75, 80, 86, 87, 89, 90, 100, 120};
constexpr int DONE = 0, INVALID_OPTION = 5;

struct Program {
    std::string source;
    std::string target;
    // A virtual architecture gives no cubin.
    bool is_virtual = false;

    std::string image(const std::string& kind) const {
        if (is_virtual && kind == "cubin") return "";
        return "// emulated " + kind + " for sm_" + target + "\n" + source;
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
    *program = new Program;
    (*program)->source = source;
    return DONE;
}

int nvrtcDestroyProgram(Program** program) {
    delete *program;
    *program = nullptr;
    return DONE;
}

int nvrtcCompileProgram(Program* program, int count, const char* const* options) {
    char family[8] = "", target[8] = "";
    for (int i = 0; i < count; i++)
        std::sscanf(options[i], "--gpu-architecture=%7[a-z]_%7s", family, target);
    program->target = target;
    program->is_virtual = family == std::string("compute");
    auto is_named = [&](int architecture) {
        std::string plain = std::to_string(architecture);
        return target == plain || (architecture >= 90 && target == plain + "a");
    };
    bool has_family = program->is_virtual || family == std::string("sm");
    return has_family && std::ranges::any_of(ARCHITECTURES, is_named) ? DONE : INVALID_OPTION;
}

int nvrtcGetProgramLogSize(Program*, Size* bytes) { return measure("", bytes); }
int nvrtcGetProgramLog(Program*, char* target) { return give("", target); }
int nvrtcGetCUBINSize(Program* it, Size* bytes) { return measure(it->image("cubin"), bytes); }
int nvrtcGetCUBIN(Program* it, char* target) { return give(it->image("cubin"), target); }
int nvrtcGetPTXSize(Program* it, Size* bytes) { return measure(it->image("ptx"), bytes); }
int nvrtcGetPTX(Program* it, char* target) { return give(it->image("ptx"), target); }

}  // extern "C"
}  // namespace emulator
