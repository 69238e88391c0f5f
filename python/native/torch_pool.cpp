#include "torch_pool.h"

namespace braze::python {
namespace {

bool& recording() {
  thread_local bool flag = false;
  return flag;
}

class TorchPool final : public GraphPool {
 public:
  TorchPool(int gpu, nb::object pool) : gpu_(gpu), pool_(std::move(pool)) {}

  void record(std::span<void* const> library_streams, const std::function<void()>& work) override {
    nb::list streams;
    for (void* stream : library_streams) streams.append(reinterpret_cast<std::uintptr_t>(stream));
    if (!nb::cast<bool>(pool_.attr("begin")(streams))) throw std::runtime_error("the pool cannot be used now");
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

std::shared_ptr<GraphPool> make_torch_pool(int gpu) {
  nb::object pool = nb::module_::import_("braze._pool").attr("make_pool")(gpu);
  if (pool.is_none()) throw std::runtime_error("this allocator has no private pools");
  return std::make_shared<TorchPool>(gpu, std::move(pool));
}

bool is_recording() { return recording(); }

}  // namespace braze::python
