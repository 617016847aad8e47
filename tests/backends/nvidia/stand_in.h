// Stands in for the calls that our driver makes to TensorRT and CUDA, as NVIDIA declares them.
// Its engine is text: the DLA core, and a line for each port with the file of its test vector.
// Running checks each input against its file, and fills each output from its own.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <functional>
#include <iterator>
#include <map>
#include <sstream>
#include <string>
#include <vector>

enum cudaError_t { cudaSuccess };
enum cudaMemcpyKind { cudaMemcpyHostToDevice = 1, cudaMemcpyDeviceToHost };
enum { cudaStreamNonBlocking = 1 };
typedef std::vector<std::function<void()>> *cudaStream_t; // its work waits for a synchronisation

inline const char *cudaGetErrorString(cudaError_t) { return ""; }
inline cudaError_t cudaMalloc(void **data, size_t bytes) { return *data = malloc(bytes), cudaSuccess; }
inline cudaError_t cudaFree(void *data) { return free(data), cudaSuccess; }
inline cudaError_t cudaStreamDestroy(cudaStream_t stream) { return delete stream, cudaSuccess; }

inline cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned) {
    return *stream = new std::vector<std::function<void()>>, cudaSuccess;
}

inline cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind,
                                   cudaStream_t stream) {
    return stream->push_back([=] { memcpy(to, from, bytes); }), cudaSuccess;
}

inline cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    for (auto &work : *stream) work();
    return stream->clear(), cudaSuccess;
}

namespace nvinfer1 {

enum class DataType : int32_t {};
enum class TensorFormat : int32_t {};
enum class TensorIOMode : int32_t { kNONE, kINPUT, kOUTPUT };

struct Dims {
    int32_t nbDims;
    int64_t d[8];
};

class ILogger {
  public:
    enum class Severity : int32_t { kINTERNAL_ERROR, kERROR, kWARNING, kINFO, kVERBOSE };
    virtual void log(Severity severity, char const *msg) noexcept = 0;
    virtual ~ILogger() = default;
};

struct Port {
    int mode, type, format;
    int64_t values;
    std::string file;
    void *data;
};

struct IExecutionContext {
    std::map<std::string, Port> &ports;

    bool setTensorAddress(char const *name, void *data) noexcept { return ports[name].data = data; }

    bool enqueueV3(cudaStream_t stream) noexcept {
        stream->push_back([this] {
            for (auto &[name, port] : ports) {
                std::ifstream file(port.file, std::ios::binary);
                const std::string bytes(std::istreambuf_iterator<char>(file), {});
                if (port.mode == 2) memcpy(port.data, bytes.data(), bytes.size());
                else if (memcmp(port.data, bytes.data(), bytes.size())) abort();
            }
        });
        return true;
    }
};

struct ICudaEngine {
    mutable std::map<std::string, Port> ports;

    int32_t getNbIOTensors() const noexcept { return ports.size(); }
    TensorIOMode getTensorIOMode(char const *x) const noexcept { return TensorIOMode(ports[x].mode); }
    DataType getTensorDataType(char const *x) const noexcept { return DataType(ports[x].type); }
    TensorFormat getTensorFormat(char const *x) const noexcept { return TensorFormat(ports[x].format); }
    Dims getTensorShape(char const *x) const noexcept { return {1, {ports[x].values}}; }
    IExecutionContext *createExecutionContext() noexcept { return new IExecutionContext{ports}; }
};

struct IRuntime {
    int32_t core = -1;

    int32_t getNbDLACores() const noexcept { return 2; }
    void setDLACore(int32_t dlaCore) noexcept { core = dlaCore; }

    ICudaEngine *deserializeCudaEngine(void const *blob, std::size_t size) noexcept {
        std::istringstream text(std::string(static_cast<const char *>(blob), size));
        int32_t wanted;
        if (!(text >> wanted) || wanted != core) return nullptr;
        auto *engine = new ICudaEngine;
        Port x{};
        for (std::string name; text >> name >> x.mode >> x.type >> x.format >> x.values >> x.file;)
            engine->ports[name] = x;
        return engine;
    }
};

inline IRuntime *createInferRuntime(ILogger &) noexcept { return new IRuntime; }

} // namespace nvinfer1

inline bool initLibNvInferPlugins(void *, char const *) { return true; }
