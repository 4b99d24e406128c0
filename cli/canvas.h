#pragma once

#include "tensord/formats/picture.h"

namespace tensord::cli {

struct Spot {
  double x;
  double y;
};

// Draws on a picture. Whatever falls outside it is left out.
class Canvas {
 public:
  explicit Canvas(formats::Picture& picture) : picture_(picture) {}

  void Blend(int x, int y, formats::Rgb colour, double opacity);
  // With round ends, so a line to the same spot is a dot.
  void Line(Spot from, Spot to, double width, formats::Rgb colour);
  // Black UTF-8 text on a coloured strip that stands on `corner`, moved to fit in the picture.
  void Label(Spot corner, const std::string& text, int height, formats::Rgb colour);

 private:
  formats::Picture& picture_;
};

}  // namespace tensord::cli
