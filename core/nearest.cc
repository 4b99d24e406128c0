#include "tensord/core/nearest.h"

#include <algorithm>
#include <numeric>

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>

#include "tensord/core/status.h"

namespace tensord {
namespace {

size_t EditDistance(const std::string& a, const std::string& b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t i = 0; i < b.size(); ++i) {
      const size_t replaced = diagonal + (letter == b[i] ? 0 : 1);
      diagonal = std::exchange(row[i + 1], std::min({replaced, row[i] + 1, row[i + 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::string LettersOf(std::string_view name) {
  std::string letters;
  for (const char letter : name) {
    if (!absl::ascii_ispunct(letter)) letters += absl::ascii_tolower(letter);
  }
  return letters;
}

std::string DidYouMean(std::string_view given, const std::vector<std::string>& known) {
  constexpr size_t kLongestCompared = 64;
  constexpr size_t kMostShown = 3;
  if (given.size() > kLongestCompared) return "";
  const std::string wanted = LettersOf(given);
  std::vector<std::pair<size_t, std::string>> near;
  for (const std::string& name : known) {
    if (name.size() > kLongestCompared) continue;
    const std::string letters = LettersOf(name);
    const size_t distance = EditDistance(wanted, letters);
    const bool is_part =
        std::min(wanted.size(), letters.size()) >= 3 &&
        (letters.find(wanted) != std::string::npos || wanted.find(letters) != std::string::npos);
    if (is_part || distance <= (wanted.size() + 2) / 3) near.emplace_back(distance, Quoted(name));
  }
  if (near.empty()) return "";
  std::ranges::sort(near);
  near.resize(std::min(near.size(), kMostShown));
  const auto name_of = [](std::string* text, const auto& one) { *text += one.second; };
  return absl::StrCat("; did you mean ", absl::StrJoin(near, " or ", name_of), "?");
}

}  // namespace tensord
