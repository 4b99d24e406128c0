tensord_library(kernels
  SOURCES
    boxes/coding.cc
    boxes/image_map.cc
    detect/detect.cc
    detect/heads.cc
    detect/plan.cc
    detect/scan_cpu.cc
    detect/scan_squeezedet_cpu.cc
    detect/score_filter_cpu.cc
    nms/nms.cc
    suppress/box_index_cpu.cc
    suppress/rule.cc
    suppress/suppress.cc
    suppress/suppress_cpu.cc
  PUBLIC tensord::core TBB::tbb
  PRIVATE PkgConfig::Highway absl::flat_hash_map)

target_compile_definitions(tensord_kernels PUBLIC TENSORD_WITH_CUDA=$<BOOL:${TENSORD_WITH_CUDA}>)

# A fused multiply-add rounds differently, and the back ends must decide alike.
target_compile_options(tensord_kernels PUBLIC
  $<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off>
  $<$<COMPILE_LANGUAGE:CUDA>:--fmad=false --expt-relaxed-constexpr>)

# Lets loops with comparisons vectorise. It changes no result.
target_compile_options(tensord_kernels PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-fno-trapping-math>)

if(TENSORD_WITH_CUDA)
  target_sources(tensord_kernels PRIVATE
    boxes/box_ops_cuda.cu
    detect/extras_cuda.cu
    detect/scan_planes_cuda.cu
    detect/scan_rows_cuda.cu
    nms/nms_cuda.cu
    suppress/block_cuda.cu
    suppress/box_tree_cuda.cu
    suppress/merge_cuda.cu
    suppress/ranking_cuda.cu
    suppress/soft_cuda.cu
    suppress/sort_cuda.cu
    suppress/suppress_cuda.cc
    suppress/tree_suppress_cuda.cu
    suppress/write_kept_cuda.cu)
  target_link_libraries(tensord_kernels PUBLIC CUDA::cudart_static)
endif()
