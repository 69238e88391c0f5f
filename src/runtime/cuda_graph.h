#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>

namespace braze::cuda {

/// A number that no other stream of the process has had; nothing while the stream is being captured.
std::optional<std::uint64_t> idle_stream_id(int gpu, void* stream);
/// It is never destroyed, since libraries keep workspaces by stream.
void* new_stream(int gpu);
/// Later work on `waiting` follows the work that is on `stream` now.
void order_streams(int gpu, void* stream, void* waiting);

/// A point in a stream's work, which can be moved on.
class Marker {
 public:
  explicit Marker(int gpu);
  void set(void* stream);
  /// Until the GPU has passed it. This cannot fail, and disturbs no capture.
  void wait() const;

 private:
  void* context_;
  std::unique_ptr<void, int (*)(void*)> event_;
};

class Graph {
 public:
  /// Captures what `work` puts on the stream, and on streams that wait for it. None of that runs.
  Graph(int gpu, void* stream, const std::function<void()>& work);

  /// During a capture, the node of the launch that was just made.
  static void* latest_node(int gpu, void* stream);
  /// For later launches of the graph.
  void set_arguments(void* node, std::span<std::uint64_t> arguments);
  void launch(void* stream) const;

 private:
  using Handle = std::unique_ptr<void, int (*)(void*)>;

  void* context_;
  Handle graph_, executable_;
};

}  // namespace braze::cuda
