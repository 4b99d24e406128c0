// Lets a request set the options of a program's steps: through the inputs that the steps name for
// them, and through its own list of options.
#pragma once

#include "tensord/engine/exec/external_memory.h"
#include "tensord/engine/exec/invocation.h"

namespace tensord::engine {

// Option values, keyed by "option" or by "STEP.option", where steps count from 1.
using OptionTexts = google::protobuf::Map<std::string, std::string>;

// Checks that each key of the step's `options_from` is an option of its op.
absl::Status CheckOptionNames(const v1::Step& step);

// Whether a request means an option by this name, and not an input.
bool NamesOption(const v1::Program& program, const std::string& name);

// Call once the invocation has its steps and inputs. A step that changes gets its own copy of its
// op. `message` holds the data that was left in the request, if any.
absl::Status ApplyOptions(const v1::Program& program, const OptionTexts& options,
                          const Origin& origin, const ExternalRef& message, Invocation& invocation);

}  // namespace tensord::engine
