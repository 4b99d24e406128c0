#pragma once

#include "tensord/server/api/method.h"
#include "tensord/server/state/runtime.h"

namespace tensord::server {

// Put, Get, List, Stat and Delete.
void AddStoreMethods(Runtime& runtime, Service& service);

}  // namespace tensord::server
