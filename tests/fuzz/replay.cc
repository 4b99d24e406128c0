// Stands in for libFuzzer: runs a fuzzer once on each file that is named.
#include <cstdint>
#include <fstream>
#include <iostream>
#include <iterator>
#include <vector>

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

int main(int argc, char** argv) {
  for (int i = 1; i < argc; ++i) {
    std::ifstream file(argv[i], std::ios::binary);
    if (!file) return 1;
    const std::vector<uint8_t> input(std::istreambuf_iterator<char>(file), {});
    std::cout << argv[i] << std::endl;
    LLVMFuzzerTestOneInput(input.data(), input.size());
  }
}
