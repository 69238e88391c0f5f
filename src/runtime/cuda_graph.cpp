#include "runtime/cuda_graph.h"

#include "runtime/cuda_driver.h"

namespace braze::cuda {
namespace {

constexpr unsigned kNonBlockingStream = 1;
constexpr unsigned kUntimedEvent = 2;

struct KernelNode {
  void* function;
  std::array<unsigned, 3> grid, block;
  unsigned shared_bytes;
  void** arguments;
  void** extra;
  void* kernel;
  void* context;
};

}  // namespace

std::optional<std::uint64_t> idle_stream_id(int gpu, void* stream) {
  const Current current(gpu);
  int capturing = 0;
  call<"cuStreamIsCapturing">(stream, &capturing);
  if (capturing != 0) return std::nullopt;
  std::uint64_t id = 0;
  call<"cuStreamGetId">(stream, &id);
  return id;
}

void* new_stream(int gpu) {
  const Current current(gpu);
  void* stream = nullptr;
  call<"cuStreamCreate">(&stream, kNonBlockingStream);
  return stream;
}

void order_streams(int gpu, void* stream, void* waiting) {
  const Current current(gpu);
  call<"cuStreamWaitEvent">(waiting, record_event(stream, kUntimedEvent).get(), 0U);
}

Marker::Marker(int gpu) : context_(context_of(gpu)), event_(nullptr, nullptr) {
  const Current current(context_);
  event_ = new_event(kUntimedEvent);
}

void Marker::set(void* stream) {
  const Current current(context_);
  call<"cuEventRecord">(event_.get(), stream);
}

void Marker::wait() const {
  despite_captures([&] { return try_call<"cuEventSynchronize">(event_.get()); });
}

Graph::Graph(int gpu, void* stream, const std::function<void()>& work)
    : context_(context_of(gpu)),
      graph_(nullptr, try_call<"cuGraphDestroy", void*>),
      executable_(nullptr, try_call<"cuGraphExecDestroy", void*>) {
  const Current current(context_);
  void* made = nullptr;
  call<"cuStreamBeginCapture_v2">(stream, kRelaxedCapture);
  try {
    work();
  } catch (...) {
    try_call<"cuStreamEndCapture">(stream, &made);
    graph_.reset(made);
    throw;
  }
  call<"cuStreamEndCapture">(stream, &made);
  graph_.reset(made);
  call<"cuGraphInstantiateWithFlags">(&made, graph_.get(), 0ULL);
  executable_.reset(made);
}

void* Graph::latest_node(int gpu, void* stream) {
  const Current current(gpu);
  int status = 0;
  void** nodes = nullptr;
  std::size_t how_many = 0;
  call<"cuStreamGetCaptureInfo_v2">(stream, &status, nullptr, nullptr, &nodes, &how_many);
  if (how_many != 1) fail("the capture of a CUDA graph was interrupted");
  return nodes[0];
}

void Graph::set_arguments(void* node, std::span<std::uint64_t> arguments) {
  const Current current(context_);
  KernelNode settings{};
  call<"cuGraphKernelNodeGetParams_v2">(node, &settings);
  void* all = arguments.data();
  settings.arguments = &all;
  call<"cuGraphExecKernelNodeSetParams_v2">(executable_.get(), node, &settings);
}

void Graph::launch(void* stream) const {
  const Current current(context_);
  call<"cuGraphLaunch">(executable_.get(), stream);
}

}  // namespace braze::cuda
