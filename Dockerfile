# docker build --target cpu --tag tensord:cpu .
# docker build --target cuda --tag tensord:cuda .
ARG CPU_BASE=debian:12-slim
ARG CUDA_BUILD_BASE=nvidia/cuda:13.0.1-devel-ubuntu24.04
ARG CUDA_BASE=nvidia/cuda:13.0.1-runtime-ubuntu24.04

FROM ${CPU_BASE} AS cpu-build
WORKDIR /src
COPY scripts/install-* scripts/
RUN scripts/install-dependencies file
COPY . .
RUN deploy/image/package cpu && scripts/install-onnx-runtime cpu packages/onnx-runtime

FROM ${CUDA_BUILD_BASE} AS cuda-build
WORKDIR /src
COPY scripts/install-* scripts/
RUN scripts/install-dependencies file
COPY . .
RUN deploy/image/package release && scripts/install-onnx-runtime cuda packages/onnx-runtime

FROM ${CPU_BASE} AS cpu
RUN --mount=type=bind,from=cpu-build,source=/src,target=/src /src/deploy/image/install
USER 10001:10001
ENV TENSORD_DEVICE=cpu TENSORD_LISTEN=0.0.0.0:50051 TENSORD_LOG_FORMAT=json
EXPOSE 50051 8080
HEALTHCHECK --interval=10s --start-period=60s CMD ["tensorctl", "health"]
ENTRYPOINT ["tensord"]

FROM ${CUDA_BASE} AS cuda
RUN --mount=type=bind,from=cuda-build,source=/src,target=/src /src/deploy/image/install
USER 10001:10001
ENV TENSORD_DEVICE=cuda TENSORD_LISTEN=0.0.0.0:50051 TENSORD_LOG_FORMAT=json
EXPOSE 50051 8080
HEALTHCHECK --interval=10s --start-period=300s CMD ["tensorctl", "health"]
ENTRYPOINT ["tensord"]
