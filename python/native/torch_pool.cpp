#include "torch_pool.h"

namespace braze::python {
namespace {

bool& recording() {
  thread_local bool flag = false;
  return flag;
}

class TorchPool final : public GraphPool {
 public:
  explicit TorchPool(int gpu) : gpu_(gpu), pool_(nb::module_::import_("braze._pool").attr("Pool")(gpu)) {}

  void record(std::span<void* const> library_streams, const std::function<void()>& work) override {
    nb::list streams;
    for (void* stream : library_streams) streams.append(reinterpret_cast<std::uintptr_t>(stream));
    if (!nb::cast<bool>(pool_.attr("begin")(streams))) throw std::runtime_error("the libraries have no workspace");
    std::exception_ptr failure;
    recording() = true;
    try {
      work();
    } catch (const nb::python_error& error) {
      const bool is_interrupt = !error.matches(PyExc_Exception);
      failure = is_interrupt ? std::current_exception() : std::make_exception_ptr(std::runtime_error(error.what()));
    } catch (...) {
      failure = std::current_exception();
    }
    recording() = false;
    bytes_ += nb::cast<std::int64_t>(pool_.attr("end")());
    if (failure) std::rethrow_exception(failure);
  }

  void on_stream(void* stream, const std::function<void()>& work) override {
    void* guard = nullptr;
    if (torch_abi().enter_stream(stream, gpu_, &guard) != 0)
      throw std::runtime_error("PyTorch failed to change streams");
    const std::unique_ptr<void, Shim<void*>> owner(guard, torch_abi().leave_stream);
    work();
  }

  std::int64_t bytes() const override { return bytes_; }
  void evict() override { pool_.attr("evict")(); }

 private:
  int gpu_;
  nb::object pool_;
  std::int64_t bytes_ = 0;
};

}  // namespace

std::shared_ptr<GraphPool> make_torch_pool(int gpu) { return std::make_shared<TorchPool>(gpu); }

bool is_recording() { return recording(); }

}  // namespace braze::python
