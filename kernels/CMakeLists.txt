# Highway compiles each of these several times, once for each instruction set.
tensord_library(kernels
  SOURCES detect/scan_squeezedet_cpu.cc detect/score_filter_cpu.cc suppress/box_index_cpu.cc
  PUBLIC tensord::core TBB::tbb
  PRIVATE PkgConfig::Highway PkgConfig::OpenBlas)

# Each file in detect/heads is a family of heads, and this header lists them.
file(GLOB head_files CONFIGURE_DEPENDS detect/heads/*.cc)
list(TRANSFORM head_files REPLACE ".*/(.*)\\.cc" "X(\\1)" OUTPUT_VARIABLE families)
list(JOIN families " " families)
file(CONFIGURE OUTPUT "${TENSORD_INCLUDE_DIR}/tensord_head_families.h"
  CONTENT "#define TD_HEAD_FAMILIES(X) ${families}\n")

tensord_unit(tensord_kernels detection SOURCES
  ${head_files}
  boxes/coding.cc
  boxes/image_map.cc
  detect/detect.cc
  detect/head_grid.cc
  detect/head_layout.cc
  detect/head_tensors.cc
  detect/heads.cc
  detect/level_cap_cpu.cc
  detect/mismatch_messages.cc
  detect/plan.cc
  detect/scan_cpu.cc
  detect/scan_described_cpu.cc
  detect/scan_head.cc
  nms/nms.cc
  suppress/rule.cc
  suppress/suppress.cc
  suppress/suppress_cpu.cc)
tensord_unit(tensord_kernels on_host SOURCES
  boxes/fusion.cc
  boxes/overlap_tree.cc
  boxes/scored_boxes.cc
  track/assignment.cc
  track/byte_track.cc
  track/state.cc)
tensord_unit(tensord_kernels tensors SOURCES
  create/create.cc
  elements/convert_cpu.cc
  elements/map.cc
  elements/walk.cc
  elementwise/elementwise.cc
  for_each.cc
  image/image.cc
  image/jpeg_scan.cc
  image/resize.cc
  layout/join_rows.cc
  layout/layout.cc
  layout/moves_cpu.cc
  layout/take_along_axis.cc
  matrix/gemm_cpu.cc
  matrix/matmul.cc
  order/long_sort_cpu.cc
  order/sort.cc
  order/sort_cpu.cc
  quantized/multiply.cc
  quantized/quantized.cc
  reduce/reduce.cc)

target_compile_definitions(tensord_kernels PUBLIC TENSORD_WITH_CUDA=${TENSORD_WITH_CUDA})

# A fused multiply-add rounds differently, and the back ends must decide alike.
target_compile_options(tensord_kernels PUBLIC
  $<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off>
  $<$<COMPILE_LANGUAGE:CUDA>:--fmad=false --expt-relaxed-constexpr>)

# These let loops with comparisons and roots vectorise. They change no result.
target_compile_options(tensord_kernels PRIVATE
  "$<$<COMPILE_LANGUAGE:CXX>:-fno-trapping-math;-fno-math-errno>")

if(TENSORD_WITH_CUDA)
  tensord_unit(tensord_kernels cuda_host SOURCES
    cuda/blas_library.cc
    cuda/cuda_context.cc
    cuda/launch_queue.cc
    matrix/gemm_cuda.cc
    suppress/suppress_cuda.cc)
  tensord_unit(tensord_kernels elements SOURCES
    create/create_cuda.cu
    elementwise/arithmetic_cuda.cu
    elementwise/selection_cuda.cu
    image/image_cuda.cu
    image/resize_cuda.cu
    reduce/reduce_cuda.cu
    reduce/scale_lines_cuda.cu)
  tensord_unit(tensord_kernels ordering SOURCES
    order/radix_sort_cuda.cu
    order/select_cuda.cu
    suppress/block_cuda.cu
    suppress/box_tree_cuda.cu
    suppress/matrix_cuda.cu
    suppress/merge_cuda.cu
    suppress/ranking_cuda.cu
    suppress/soft_cuda.cu
    suppress/soft_rounds_cuda.cu
    suppress/sort_cuda.cu
    suppress/tree_suppress_cuda.cu
    suppress/write_kept_cuda.cu)
  tensord_unit(tensord_kernels scans SOURCES
    boxes/box_ops_cuda.cu
    detect/extras_cuda.cu
    detect/level_cap_cuda.cu
    detect/scan_described_cuda.cu
    detect/scan_planes_cuda.cu
    detect/scan_rows_cuda.cu
    detect/scan_softmax_cuda.cu
    detect/scan_squeezedet_cuda.cu
    layout/moves_cuda.cu
    image/jpeg_scan_cuda.cu
    nms/nms_cuda.cu
    quantized/encode_cuda.cu
    quantized/multiply_cuda.cu)
  target_link_libraries(tensord_kernels PUBLIC CUDA::cudart_static CUDA::cublas PRIVATE ${CMAKE_DL_LIBS})
endif()
