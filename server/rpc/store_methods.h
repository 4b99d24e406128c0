#pragma once

#include "tensord/server/rpc/method.h"
#include "tensord/server/runtime/runtime.h"

namespace tensord::server {

// Put, Get, List, Stat and Delete.
void AddStoreMethods(Runtime& runtime, Service& service);

}  // namespace tensord::server
