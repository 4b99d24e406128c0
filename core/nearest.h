// For messages about a name that is not known.
#pragma once

#include <string>
#include <vector>

namespace tensord {

// In lower case and without punctuation, for comparing names.
std::string LettersOf(std::string_view name);

// "; did you mean 'a' or 'b'?" with the known names that are most like it, or nothing if none is
// near.
std::string DidYouMean(std::string_view given, const std::vector<std::string>& known);

}  // namespace tensord
