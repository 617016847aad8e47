// It runs an engine as trtexec does: copies in, enqueues, copies out, and waits.
#include "tensorrt.h"

#include <NvInferPlugin.h>
#include <NvInferRuntime.h>
#include <cuda_runtime_api.h>

#include <cstdio>
#include <exception>
#include <fstream>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

class Logger : public nvinfer1::ILogger {
    void log(Severity severity, const char *text) noexcept override {
        if (severity <= Severity::kWARNING) std::fprintf(stderr, "TensorRT: %s\n", text);
    }
};

void require(bool holds, const std::string &otherwise) {
    if (!holds) throw std::runtime_error(otherwise);
}

void require(cudaError_t status) {
    if (status != cudaSuccess) require(false, std::string("CUDA: ") + cudaGetErrorString(status));
}

class Session {
  public:
    explicit Session(const camshaft_trt_engine &described) : described(described) {}

    ~Session() {
        context.reset();
        for (void *buffer : buffers) cudaFree(buffer);
        if (stream) cudaStreamDestroy(stream);
    }

    void open(const std::string &home) {
        const std::string folder = described.folder, build = "Run sh " + folder + "/build.sh here.";
        std::ifstream file(home + "/" + folder + "/" + described.file,
                           std::ios::binary | std::ios::ate);
        require(file.tellg() > 0, "The engine is not built yet. " + build);
        std::vector<char> plan(file.tellg());
        require(file.seekg(0).read(plan.data(), plan.size()).good(), "The engine cannot be read.");

        static Logger logger; // TensorRT keeps the first that it is given, for the whole process
        initLibNvInferPlugins(&logger, "");
        runtime.reset(nvinfer1::createInferRuntime(logger));
        require(runtime != nullptr, "TensorRT does not start. Check CUDA's driver.");
        if (described.dla_core >= 0) {
            require(described.dla_core < runtime->getNbDLACores(),
                    "This board has no DLA core " + std::to_string(described.dla_core) + ".");
            runtime->setDLACore(described.dla_core);
        }
        engine.reset(runtime->deserializeCudaEngine(plan.data(), plan.size()));
        require(engine != nullptr, "TensorRT cannot load the engine. " + build);
        context.reset(engine->createExecutionContext());
        require(context != nullptr, "TensorRT cannot make a context for the engine.");
        require(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));

        const int count = described.input_count + described.output_count;
        require(engine->getNbIOTensors() == count, "The engine has other ports. " + build);
        for (int i = 0; i < count; i++) {
            const camshaft_trt_port &port = described.ports[i];
            require(has(port, i < described.input_count),
                    std::string("The engine has another type, format or shape for '") + port.name +
                        "'. " + build);
            buffers.push_back(nullptr);
            require(cudaMalloc(&buffers.back(), port.bytes));
            require(context->setTensorAddress(port.name, buffers.back()),
                    std::string("TensorRT refuses the buffer of '") + port.name + "'.");
        }
    }

    // It throws nothing, and so allocates nothing.
    int run(const camshaft_call *call) {
        const camshaft_trt_port *ports = described.ports;
        const int first = described.input_count, count = first + described.output_count;
        cudaError_t status = cudaSuccess;
        for (int i = 0; i < first && status == cudaSuccess; i++)
            status = cudaMemcpyAsync(buffers[i], call->inputs[i], ports[i].bytes,
                                     cudaMemcpyHostToDevice, stream);
        const bool enqueued = status == cudaSuccess && context->enqueueV3(stream);
        for (int i = first; i < count && enqueued && status == cudaSuccess; i++)
            status = cudaMemcpyAsync(call->outputs[i - first], buffers[i], ports[i].bytes,
                                     cudaMemcpyDeviceToHost, stream);
        const cudaError_t waited = cudaStreamSynchronize(stream); // also for a copy under way
        if (status == cudaSuccess) status = waited;
        if (status != cudaSuccess) return camshaft_fail(call, cudaGetErrorString(status));
        return enqueued ? 0 : camshaft_fail(call, "TensorRT cannot run the engine.");
    }

  private:
    bool has(const camshaft_trt_port &port, bool input) const {
        using Mode = nvinfer1::TensorIOMode;
        if (engine->getTensorIOMode(port.name) != (input ? Mode::kINPUT : Mode::kOUTPUT))
            return false;
        const nvinfer1::Dims shape = engine->getTensorShape(port.name);
        size_t values = 1;
        for (int axis = 0; axis < shape.nbDims; axis++) values *= shape.d[axis];
        return values == port.values && int(engine->getTensorDataType(port.name)) == port.type &&
               int(engine->getTensorFormat(port.name)) == port.format;
    }

    const camshaft_trt_engine &described;
    std::unique_ptr<nvinfer1::IRuntime> runtime; // each of these three must outlast the next
    std::unique_ptr<nvinfer1::ICudaEngine> engine;
    std::unique_ptr<nvinfer1::IExecutionContext> context;
    cudaStream_t stream = nullptr;
    std::vector<void *> buffers;
};

Session *&session_of(const camshaft_call *call) { return *static_cast<Session **>(call->state); }

} // namespace

int camshaft_trt_open(const camshaft_trt_engine *engine, const camshaft_call *call) {
    *call->emulated = nullptr;
    try {
        session_of(call) = new Session(*engine);
        session_of(call)->open(call->options->folder);
    } catch (const std::exception &error) {
        return camshaft_fail(call, error.what());
    }
    return 0;
}

int camshaft_trt_run(const camshaft_call *call) { return session_of(call)->run(call); }

int camshaft_trt_close(const camshaft_call *call) {
    delete session_of(call);
    session_of(call) = nullptr;
    return 0;
}
