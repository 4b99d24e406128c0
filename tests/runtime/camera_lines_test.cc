#include "tensord/server/state/camera_lines.h"

#include <random>
#include <thread>

#include "tensord/tests/support/tensors.h"

namespace tensord::test {
namespace {

using server::CameraLines;

absl::Status AnyCamera(CameraLines::EachCamera /*each*/) { return absl::OkStatus(); }

v1::CameraFrame FrameOf(int camera, int number, bool follows = false) {
  v1::CameraFrame frame;
  frame.set_camera(absl::StrCat(camera));
  frame.set_frame(number);
  if (follows) frame.set_previous_frame(number - 1);
  return frame;
}

// Fails after one look.
engine::Interrupt Impatient() {
  return [looks = 0]() mutable { return looks++ == 0 ? absl::OkStatus() : absl::CancelledError(); };
}

TEST(CameraLinesTest, RequestsWithFramesOfSeveralCamerasTakeTurnsInOrder) {
  constexpr int kCameras = 3;
  constexpr int kRequests = 24;
  CameraLines lines;
  std::vector<std::vector<v1::CameraFrame>> frames(kRequests);
  for (int camera = 0; camera < kCameras; ++camera) {
    std::ranges::shuffle(frames, std::mt19937(camera));
    for (int number = 0; number < kRequests; ++number) {
      frames[number].push_back(FrameOf(camera, number, number > 0));
    }
  }
  std::array<int, kCameras> next{};  // Only the turns guard it.
  std::vector<std::jthread> threads;
  threads.reserve(kRequests);
  for (const std::vector<v1::CameraFrame>& own : frames) {
    threads.emplace_back([&] {
      CameraLines::Party party(lines, &own);
      for (const v1::CameraFrame& frame : own) ASSERT_OK(party.Join(frame, AnyCamera));
      while (party.is_waiting()) {
        const size_t camera = party.Await({})->frame;
        if (next[camera] != own[camera].frame()) {
          party.StandAside(camera);
          continue;
        }
        ++next[camera];
        party.Leave(camera, true);
      }
    });
  }
  threads.clear();
  EXPECT_EQ(std::ranges::count(next, kRequests), kCameras);
}

TEST(CameraLinesTest, AFrameThatFailsEndsTheWaitOfTheNext) {
  CameraLines lines;
  const std::array frames = {FrameOf(0, 1), FrameOf(0, 2, true)};
  CameraLines::Party second(lines, nullptr);
  ASSERT_OK(second.Join(frames[1], AnyCamera));
  {
    CameraLines::Party first(lines, nullptr);
    ASSERT_OK(first.Join(frames[0], AnyCamera));
    EXPECT_TRUE(absl::IsCancelled(second.Await(Impatient()).status()));
  }
  EXPECT_TRUE(second.Await(Impatient())->is_last_chance);
}

TEST(CameraLinesTest, OneConnectionCannotTakeAllThePlaces) {
  CameraLines lines;
  const v1::CameraFrame frame = FrameOf(0, 1);
  std::list<CameraLines::Party> parties;
  for (int i = 0; i < CameraLines::kMaxRequestsOfConnection; ++i) {
    ASSERT_OK(parties.emplace_back(lines, &frame).Join(frame, AnyCamera));
  }
  EXPECT_TRUE(absl::IsResourceExhausted(CameraLines::Party(lines, &frame).Join(frame, AnyCamera)));
  ASSERT_OK(CameraLines::Party(lines, &lines).Join(frame, AnyCamera));
  parties.pop_front();
  ASSERT_OK(CameraLines::Party(lines, &frame).Join(frame, AnyCamera));
}

}  // namespace
}  // namespace tensord::test
