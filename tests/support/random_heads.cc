#include "tensord/tests/support/random_heads.h"

#include <algorithm>

#include "tensord/kernels/portable.h"

namespace tensord::test {
namespace {

using kernels::Exp;
using Four = std::array<float, 4>;

Four Corners(const Four& b) {
  return {b[0] - b[2] / 2, b[1] - b[3] / 2, b[0] + b[2] / 2, b[1] + b[3] / 2};
}

Four Apply(const Four& delta, const Four& anchor, float (*growth)(float)) {
  return Corners({anchor[0] + delta[0] * anchor[2], anchor[1] + delta[1] * anchor[3],
                  anchor[2] * growth(delta[2]), anchor[3] * growth(delta[3])});
}

std::vector<float> Softmax(std::vector<float> logits) {
  float largest = -INFINITY;
  for (const float logit : logits) largest = std::max(largest, logit);
  float sum = 0;
  for (float& value : logits) sum += value = Exp(value - largest);
  for (float& value : logits) value /= sum;
  return logits;
}

// A tensor of [images, anchors, values], whatever order its head stores it in.
class Table {
 public:
  Table(const HeadSize& size, int32_t values, Random& random,
        const std::function<float(int32_t)>& draw)
      : size_(size), values_(values), data_(int64_t{size.images} * size.anchors * values) {
    for (size_t i = 0; i < data_.size(); ++i) {
      data_[i] = draw(static_cast<int32_t>(i % values));
      if (size.hostile && random.Below(20 * values) == 0) {
        data_[i] = std::array{NAN, -NAN, INFINITY, -INFINITY}[random.Below(4)];
      }
    }
    Narrowed(size.dtype, {std::ssize(data_)}, data_);
  }

  std::vector<float> Get(int image, int32_t anchor, int32_t first, int32_t count) const {
    const auto begin = data_.begin() + (int64_t{image} * size_.anchors + anchor) * values_ + first;
    return {begin, begin + count};
  }

  Four GetFour(int image, int32_t anchor, int32_t first = 0) const {
    const std::vector<float> v = Get(image, anchor, first, 4);
    return {v[0], v[1], v[2], v[3]};
  }

  HostTensor ByAnchor() {
    return Narrowed(size_.dtype, {size_.images, size_.anchors, values_}, data_);
  }

  // `place(anchor, value)` is the position within one image.
  HostTensor Arranged(Shape shape, const std::function<int64_t(int64_t, int64_t)>& place) const {
    std::vector<float> arranged(data_.size());
    const int64_t each = int64_t{size_.anchors} * values_;
    for (int64_t i = 0; i < std::ssize(data_); ++i) {
      arranged[i / each * each + place(i % each / values_, i % values_)] = data_[i];
    }
    return Narrowed(size_.dtype, std::move(shape), arranged);
  }

 private:
  HeadSize size_;
  int32_t values_;
  std::vector<float> data_;
};

class Maker {
 public:
  Maker(const HeadSize& size, uint32_t seed) : size_(size), classes_(size.classes), random_(seed) {}

  RandomHead Yolo(int32_t extras, bool rotated) {
    const Table table = Make(4 + classes_ + extras, [&](int32_t v) {
      return v < 4 ? BoxValue(v, 100) : v < 4 + classes_ ? Probability() : random_.Uniform(-2, 2);
    });
    const HostTensor head =
        table.Arranged({size_.images, 4 + classes_ + extras, size_.anchors},
                       [&](int64_t a, int64_t v) { return v * size_.anchors + a; });
    return Decode({{"predictions", head}}, [&](int b, int32_t a) {
      const Four box = table.GetFour(b, a);
      DecodedAnchor decoded = Anchor(a, table.Get(b, a, 4, classes_), rotated ? box : Corners(box));
      for (Candidate& c : decoded.by_class) {
        if (rotated) c.angle = table.Get(b, a, 4 + classes_, 1)[0];
      }
      return decoded;
    });
  }

  RandomHead Yolov5() {
    Table table = Make(5 + classes_, [&](int32_t v) {
      return v < 4 ? BoxValue(v, 100) : v == 4 ? random_.Uniform() : Probability();
    });
    return Decode({{"predictions", table.ByAnchor()}}, [&](int b, int32_t a) {
      const float objectness = table.Get(b, a, 4, 1)[0];
      std::vector<float> scores = table.Get(b, a, 5, classes_);
      for (float& score : scores) score *= objectness;
      DecodedAnchor decoded = Anchor(a, scores, Corners(table.GetFour(b, a)));
      decoded.gate = objectness;
      return decoded;
    });
  }

  RandomHead Ssd() {
    Table table = Make(4 + classes_,
                       [&](int32_t v) { return v < 4 ? random_.Uniform(-2, 2) : Probability(); });
    const Table anchors = SharedAnchors(1);
    return Decode({{"predictions", table.ByAnchor()}, {"anchors", AnchorTensor(anchors)}},
                  [&](int b, int32_t a) {
                    const Four d = table.GetFour(b, a);
                    const Four box = Apply({d[0] * 0.1F, d[1] * 0.1F, d[2] * 0.2F, d[3] * 0.2F},
                                           anchors.GetFour(0, a), Exp);
                    DecodedAnchor decoded = Anchor(a, table.Get(b, a, 4, classes_), box);
                    decoded.by_class.erase(decoded.by_class.begin());
                    return decoded;
                  });
  }

  RandomHead SqueezeDet() {
    constexpr int64_t kShapes = 3;
    const int64_t cells = size_.anchors / kShapes;
    const Table table = Make(classes_ + 5, [&](int32_t v) {
      return v <= classes_ ? random_.Uniform(-4, 3) : random_.Uniform(-1, 1.5F);
    });
    const HostTensor head = table.Arranged(
        {size_.images, kShapes * (classes_ + 5), 1, cells}, [&](int64_t a, int64_t v) {
          const int64_t k = a % kShapes;
          const int64_t channel = v < classes_ ? k * classes_ + v
                                  : v == classes_
                                      ? kShapes * classes_ + k
                                      : kShapes * (classes_ + 1) + 4 * k + v - classes_ - 1;
          return channel * cells + a / kShapes;
        });
    const Table anchors = SharedAnchors(100);
    return Decode({{"predictions", head}, {"anchors", AnchorTensor(anchors)}},
                  [&](int b, int32_t a) {
                    std::vector<float> scores = Softmax(table.Get(b, a, 0, classes_));
                    for (float& score : scores)
                      score *= 1 / (1 + Exp(-table.Get(b, a, classes_, 1)[0]));
                    DecodedAnchor decoded =
                        Anchor(a, scores,
                               Apply(table.GetFour(b, a, classes_ + 1), anchors.GetFour(0, a),
                                     [](float d) { return d >= 1 ? d * 2.7182817F : Exp(d); }));
                    decoded.logits = table.Get(b, a, 0, classes_);
                    return decoded;
                  });
  }

  RandomHead Rcnn() {
    Table logits = Make(classes_, [&](int32_t) { return random_.Uniform(-4, 4); });
    Table deltas = Make(4 * classes_, [&](int32_t) {
      return random_.Below(99) == 0 ? 30 : random_.Uniform(-3, 3);
    });
    Table proposals = Make(
        4, [&](int32_t v) { return v < 2 ? random_.Uniform(0, 50) : random_.Uniform(60, 100); });
    const Tensors operands = {{"predictions", logits.ByAnchor()},
                              {"boxes", deltas.ByAnchor()},
                              {"proposals", proposals.ByAnchor()}};
    return Decode(operands, [&](int b, int32_t a) {
      const Four p = proposals.GetFour(b, a);
      DecodedAnchor decoded = Anchor(a, Softmax(logits.Get(b, a, 0, classes_)), {});
      decoded.logits = logits.Get(b, a, 0, classes_);
      for (Candidate& c : decoded.by_class) {
        const Four d = deltas.GetFour(b, a, 4 * c.class_id);
        c.box = Apply({d[0] / 10, d[1] / 10, d[2] / 5, d[3] / 5},
                      {(p[0] + p[2]) / 2, (p[1] + p[3]) / 2, p[2] - p[0], p[3] - p[1]},
                      [](float size) { return Exp(std::min(size, std::log(62.5F))); });
      }
      decoded.by_class.erase(decoded.by_class.begin());
      return decoded;
    });
  }

  RandomHead Detr() {
    Table logits = Make(classes_ + 1, [&](int32_t) { return random_.Uniform(-9, 9); });
    Table boxes = Make(4, [&](int32_t v) { return BoxValue(v, 1); });
    return Decode({{"predictions", logits.ByAnchor()}, {"boxes", boxes.ByAnchor()}},
                  [&](int b, int32_t a) {
                    std::vector<float> scores = Softmax(logits.Get(b, a, 0, classes_ + 1));
                    scores.pop_back();
                    DecodedAnchor decoded = Anchor(a, scores, Corners(boxes.GetFour(b, a)));
                    decoded.logits = logits.Get(b, a, 0, classes_);
                    return decoded;
                  });
  }

 private:
  Table Make(int32_t values, const std::function<float(int32_t)>& draw) {
    return {size_, values, random_, draw};
  }

  float BoxValue(int32_t value, float side) {
    return side * (value < 2 ? random_.Uniform() : random_.Uniform(0.1F, 0.4F));
  }

  // Mostly low, and coarse enough to tie with each other and with a threshold.
  float Probability() {
    return static_cast<float>(random_.Below(2 * classes_) == 0 ? random_.Below(65)
                                                               : random_.Below(6) - 1) /
           64;
  }

  Table SharedAnchors(float side) {
    return {{1, size_.anchors}, 4, random_, [&](int32_t v) { return BoxValue(v, side); }};
  }

  HostTensor AnchorTensor(const Table& anchors) const {
    return anchors.Arranged({size_.anchors, 4}, [](int64_t a, int64_t v) { return a * 4 + v; });
  }

  static DecodedAnchor Anchor(int32_t anchor, const std::vector<float>& scores, const Four& box) {
    DecodedAnchor decoded;
    for (int32_t c = 0; c < std::ssize(scores); ++c)
      decoded.by_class.push_back({box, scores[c], c, anchor});
    return decoded;
  }

  RandomHead Decode(Tensors operands,
                    const std::function<DecodedAnchor(int, int32_t)>& decode) const {
    RandomHead head = {std::move(operands)};
    for (int image = 0; image < size_.images; ++image) {
      auto& anchors = head.images.emplace_back();
      for (int32_t anchor = 0; anchor < size_.anchors; ++anchor)
        anchors.push_back(decode(image, anchor));
    }
    return head;
  }

  HeadSize size_;
  int32_t classes_;
  Random random_;
};

}  // namespace

RandomHead MakeRandomHead(v1::Head head, const HeadSize& size, uint32_t seed) {
  Maker maker(size, seed);
  switch (head) {
    case v1::HEAD_YOLOV5:
      return maker.Yolov5();
    case v1::HEAD_SSD:
      return maker.Ssd();
    case v1::HEAD_SQUEEZEDET:
      return maker.SqueezeDet();
    case v1::HEAD_RCNN:
      return maker.Rcnn();
    case v1::HEAD_DETR:
      return maker.Detr();
    case v1::HEAD_YOLO_POSE:
      return maker.Yolo(6, false);
    case v1::HEAD_YOLO_SEG:
      return maker.Yolo(32, false);
    case v1::HEAD_YOLO_OBB:
      return maker.Yolo(1, true);
    default:
      return maker.Yolo(0, false);
  }
}

}  // namespace tensord::test
