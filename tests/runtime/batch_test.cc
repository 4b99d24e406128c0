// Programs of several requests that run as one batch must each get what they get alone.
#include "tensord/engine/exec/batch.h"

#include <random>

#include <tbb/global_control.h>

#include "tensord/server/state/registry.h"
#include "tensord/server/state/stored_programs.h"
#include "tensord/tests/support/tensors.h"

namespace tensord::test {
namespace {

// A request to run the registered program "p".
struct PlannedRequest {
  v1::RunRequest request;
  engine::Invocation invocation;
  engine::Program program;
  std::optional<engine::BatchKey> key;
};

class BatchTest : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    auto opened = engine::OpenDevice(GetParam());
    if (absl::IsUnavailable(opened.status()) && std::getenv("TENSORD_REQUIRE_GPU") == nullptr) {
      GTEST_SKIP() << opened.status();
    }
    ASSERT_OK(opened);
    device_ = *std::move(opened);
    registry_.emplace(*device_);
  }

  // Each op is a step. Its outputs are fetched, and later steps know the first as y.
  void Register(const std::vector<std::string>& ops, int outputs = 1) {
    std::string text = R"(
        constants {name: 'row' values: [1, 2, 3, 4, 5, 6]}
        constants {name: 'picks' values: [2, 0] dtype: D_TYPE_I32}
        constants {name: 'matrix' values: [1, 0, 2, 1, 0, 1, 1, 1, 3, 0, 0, 2] shape: [2, 6]})";
    for (const std::string& op : ops) {
      absl::StrAppend(&text, "steps {op {", op, "} outputs {name: 'y' fetch: true}");
      for (int i = 1; i < (&op == &ops.back() ? outputs : 1); ++i) {
        absl::StrAppend(&text, "outputs {name: 'y", i, "' fetch: true}");
      }
      text += '}';
    }
    ASSERT_OK(registry_->Register("p", Parse<v1::Program>(text)));
  }

  // The input x is [items, 6, 6]. Its values are whole, so that sums are exact in any order.
  PlannedRequest& Plan(int64_t items, const std::string& more_inputs = "") {
    PlannedRequest& planned = requests_.emplace_back();
    planned.request = Parse<v1::RunRequest>("program_name: 'p' " + more_inputs);
    std::vector<float> values(items * 36);
    for (float& value : values) value = static_cast<float>(random_() % 9);
    *(*planned.request.mutable_inputs())["x"].mutable_tensor() =
        ToProto(F32({items, 6, 6}, values));
    planned.invocation = registry_->Prepare(planned.request).value();
    const absl::Status status = PlanOnStore(store_, planned.invocation.scope, {},
                                            planned.invocation.steps, planned.program);
    EXPECT_TRUE(status.ok()) << status;
    if (status.ok()) planned.key = engine::BatchKey::Of(planned.program);
    return planned;
  }

  void ExpectBatchedAsAlone(const std::vector<PlannedRequest*>& requests) {
    std::vector<engine::BatchMember> members;
    for (const PlannedRequest* planned : requests) {
      ASSERT_TRUE(planned->key.has_value());
      ASSERT_EQ(planned->key->common, requests[0]->key->common);
      members.push_back({planned->program, *planned->key});
    }
    const engine::Interrupt never;
    const engine::Lease lane = device_->lanes().Acquire(never).value();
    const auto together = ExecuteBatch(*lane, members);
    ASSERT_OK(together);
    for (size_t member = 0; member < requests.size(); ++member) {
      const engine::Outcome alone = Execute(*lane, requests[member]->program).value();
      const std::vector<engine::Fetched>& part = (*together)[member].fetched;
      ASSERT_EQ(part.size(), alone.fetched.size());
      for (size_t i = 0; i < part.size(); ++i) {
        EXPECT_EQ(part[i].name, alone.fetched[i].name);
        EXPECT_EQ(part[i].tensor.spec.ToString(), alone.fetched[i].tensor.spec.ToString());
        EXPECT_EQ(part[i].tensor.bytes, alone.fetched[i].tensor.bytes) << part[i].name;
      }
    }
  }

  // ThreadSanitizer cannot follow oneTBB's threads.
  const tbb::global_control one_thread_{tbb::global_control::max_allowed_parallelism, 1};
  std::unique_ptr<engine::Device> device_;
  server::Store store_;
  std::optional<server::Registry> registry_;
  std::list<PlannedRequest> requests_;
  std::mt19937 random_{1};
};

const std::string kCorners = "slice {input {name: 'x'} axis: 2 length: 4}";

TEST_P(BatchTest, EveryOpThatAllowsItGivesEachRequestItsOwnAnswer) {
  const std::vector<std::pair<std::vector<std::string>, int>> programs = {
      {{"add {a {name: 'x'} b {name: 'row'}}", "multiply {a {name: 'y'} b {name: 'x'}}"}, 1},
      {{"greater {a {name: 'x'} b {number: 4}}",
        "where {condition {name: 'y'} a {name: 'x'} b {integer: -1}}"},
       1},
      {{"pow {base {name: 'x'} exponent {integer: 2}}", "clip {input {name: 'y'} max {number: 9}}"},
       1},
      {{"sqrt {input {name: 'x'}}", "cast {input {name: 'y'} dtype: D_TYPE_I8}",
        "copy {input {name: 'y'}}"},
       1},
      {{"transpose {input {name: 'x'} perm: [0, 2, 1]}",
        "reshape {input {name: 'y'} shape: [-1, 36]}"},
       1},
      {{"concat {inputs {name: 'x'} inputs {name: 'x'} axis: 1}",
        "split {input {name: 'y'} axis: 2 sizes: [1, -1]}"},
       2},
      {{"gather {input {name: 'x'} indices {name: 'picks'} axis: 1}",
        "sum {input {name: 'y'} axes: 1}"},
       1},
      {{"argmax {input {name: 'x'} axis: 2}", "gather {input {name: 'row'} indices {name: 'y'}}"},
       1},
      {{"max {input {name: 'x'} axes: 2}", "top_k {input {name: 'y'} k: 2}"}, 2},
      {{"sort {input {name: 'x'} axis: 1}", "normalize {input {name: 'y'}}"}, 1},
      {{"softmax {input {name: 'x'}}"}, 1},
      {{"matmul {a {name: 'x'} b {name: 'matrix'} transpose_b: true}"}, 1},
      {{"linear_transform {images {name: 'x'} matrix {name: 'matrix'}}"}, 1},
      {{"arange {stop {number: 6}}", "add {a {name: 'x'} b {name: 'y'}}"}, 1},
      {{kCorners, "clip_boxes {boxes {name: 'y'} image_size {width: 5 height: 3}}",
        "box_iou {first {name: 'y'} second {name: 'y'}}"},
       1},
      {{kCorners, "convert_boxes {boxes {name: 'y'} to_format: BOX_FORMAT_XYWH}",
        "decode_boxes {deltas {name: 'y'} anchors {name: 'y'} coding: CODING_SSD}"},
       1},
      {{"subtract {a {name: 'x'} b {number: 0.5}}",
        "detect {head: HEAD_YOLOV8 num_classes: 2 predictions {name: 'y'} score_threshold {value: "
        "6} check: false}"},
       3},
  };
  for (const auto& [ops, outputs] : programs) {
    SCOPED_TRACE(ops.back());
    Register(ops, outputs);
    ExpectBatchedAsAlone({&Plan(1), &Plan(3), &Plan(2)});
  }
}

TEST_P(BatchTest, PaddedRowsAreCutToEachRequestsOwnCounts) {
  ASSERT_OK(registry_->Register("p", Parse<v1::Program>(absl::StrCat(
                                         "steps {op {", kCorners, "} outputs {name: 'boxes'}}", R"(
      steps {op {max {input {name: 'x'} axes: 2}} outputs {name: 'scores'}}
      steps {op {nms {boxes {name: 'boxes'} scores {name: 'scores'} score_threshold {value: 7}}}
             outputs {name: 'kept' fetch: true}})"))));
  ExpectBatchedAsAlone({&Plan(1), &Plan(1), &Plan(4), &Plan(1), &Plan(1)});
}

TEST_P(BatchTest, AProgramThatMixesItsItemsRunsAlone) {
  for (const char* op : {
           "sum {input {name: 'x'}}",
           "max {input {name: 'x'} axes: 0}",
           "softmax {input {name: 'x'} axis: 0}",
           "sort {input {name: 'x'} axis: 0}",
           "transpose {input {name: 'x'} perm: [1, 0, 2]}",
           "reshape {input {name: 'x'} shape: [6, 36]}",
           "reshape {input {name: 'x'} shape: [-1, 6]}",
           "concat {inputs {name: 'x'} inputs {name: 'x'}}",
           "slice {input {name: 'x'} step: -1}",
           "gather {input {name: 'x'} indices {name: 'picks'}}",
           "matmul {a {name: 'x'} b {name: 'x'}}",
           "all_finite {input {name: 'x'}}",
       }) {
    Register({op});
    const PlannedRequest& first = Plan(6);
    const PlannedRequest& second = Plan(6);
    EXPECT_TRUE(!first.key || first.key->common != second.key->common) << op;
  }
}

TEST_P(BatchTest, OnlyRequestsWithEqualNumbersAndSharedDataMatch) {
  Register({"add {a {name: 'x'} b {name: 'shift'}}"});
  const auto key = [&](const std::string& shift) {
    return Plan(2, "inputs {key: 'shift' value {" + shift + "}}").key.value().common;
  };
  const auto tensor = [](const char* data) {
    return absl::StrCat("tensor {dtype: D_TYPE_F32 shape: 1 data: '", data, "'}");
  };
  EXPECT_EQ(key("number: 1"), key("number: 1"));
  EXPECT_NE(key("number: 1"), key("number: 2"));
  EXPECT_EQ(key(tensor("aaaa")), key(tensor("aaaa")));
  EXPECT_NE(key(tensor("aaaa")), key(tensor("aaab")));
  const std::string before = key("number: 1");
  Register({"subtract {a {name: 'x'} b {name: 'shift'}}"});
  EXPECT_NE(key("number: 1"), before);
}

TEST_P(BatchTest, OnlyRequestsThatGiveTheSameOperandsAndOptionsMatch) {
  const auto key = [&](const std::string& op) {
    Register({op});
    return Plan(2, "inputs {key: 'limit' value {tensor {dtype: D_TYPE_F32 data: 'aaaa'}}}")
        .key.value()
        .common;
  };
  const std::string raised = key("clip {input {name: 'x'} min {name: 'limit'}}");
  EXPECT_EQ(key("clip {input {name: 'x'} min {name: 'limit'}}"), raised);
  EXPECT_NE(key("clip {input {name: 'x'} max {name: 'limit'}}"), raised);

  const auto detect = [&](const std::string& options) {
    return key("detect {head: HEAD_YOLOV8 num_classes: 2 predictions {name: 'x'} " + options + "}");
  };
  const std::string sized = detect("image_size {width: 5 height: 3}");
  EXPECT_EQ(detect("image_size {width: 9 height: 8} image_size {width: 7 height: 6}"), sized);
  EXPECT_NE(detect(""), sized);
  EXPECT_NE(detect("image_size {width: 5 height: 3} multi_label: true"), sized);
}

INSTANTIATE_TEST_SUITE_P(, BatchTest, testing::Values("cpu", "cuda"),
                         [](const auto& backend) { return backend.param; });

}  // namespace
}  // namespace tensord::test
