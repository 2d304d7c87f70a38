# The server and the CLI. The targets are `cpu`, the default, and `cuda`.
# Debian 12, or an image made from it.
ARG BASE_IMAGE=debian:12-slim
# Gives only its /usr/local/cuda, so that both targets run on the same system libraries.
ARG CUDA_IMAGE=nvidia/cuda:13.0.1-devel-ubuntu24.04

FROM ${BASE_IMAGE} AS build
WORKDIR /src
COPY scripts/install.sh scripts/
RUN bash -c 'source scripts/install.sh && need_packages "${build_packages[@]}"'
COPY . .
# A builder that can mount a volume may put a compiler cache at /ccache. Its keys include LANG.
ENV CCACHE_DIR=/ccache CCACHE_BASEDIR=/src CCACHE_NOHASHDIR=1 LANG=C.UTF-8
RUN cmake --preset release -DMATLANE_BUILD_TESTS=OFF -DMATLANE_BUILD_BENCHMARKS=OFF \
 && ./run build \
 && cmake --install build --component runtime --strip --prefix /out

FROM ${BASE_IMAGE} AS cpu
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates \
      libarchive13 libgrpc++1.51 libhwy1 libprometheus-cpp-core1.0 libspdlog1.10 libzip4 \
 && rm -rf /var/lib/apt/lists/*
COPY --from=build /out/ /usr/local/
# A missing library fails the build, and not the first start.
RUN matlane-server --version && matlane --version
USER 65532:65532
# The health check has a socket of its own, so it works whatever --listen and TLS are set to.
# /dev/shm is writable even where the root filesystem is not.
ENV MATLANE_LISTEN=0.0.0.0:50051 \
    MATLANE_METRICS_LISTEN=0.0.0.0:9464 \
    MATLANE_HEALTH_LISTEN=unix:/dev/shm/matlane-health
EXPOSE 50051 9464
HEALTHCHECK --interval=10s --timeout=6s --start-period=60s \
  CMD env -i /usr/local/bin/matlane health --server "$MATLANE_HEALTH_LISTEN"
ENTRYPOINT ["matlane-server"]

FROM ${CUDA_IMAGE} AS cuda-toolkit

FROM build AS cuda-build
COPY --from=cuda-toolkit /usr/local/cuda/ /usr/local/cuda/
# Adds the module, and the toolkit's libraries that it loads.
RUN cmake --fresh --preset release -DMATLANE_BUILD_TESTS=OFF -DMATLANE_BUILD_BENCHMARKS=OFF \
      -DCUDAToolkit_ROOT=/usr/local/cuda \
 && ./run build \
 && cmake --install build --component runtime --strip --prefix /out \
 && LD_LIBRARY_PATH=/usr/local/cuda/lib64 ldd /out/lib/libmatlane_cuda.so \
    | grep -o '/usr/local/cuda/[^ ]*' | xargs cp -L -t /out/lib

FROM cpu AS cuda
COPY --from=cuda-build /out/ /usr/local/
# The driver comes from the host. Some clusters mount it under /usr/local/nvidia.
ENV LD_LIBRARY_PATH=/usr/local/lib:/usr/local/nvidia/lib64 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    MATLANE_DEVICE=cuda
RUN ldd /usr/local/lib/libmatlane_cuda.so >/dev/null \
 && ! ldd /usr/local/lib/libmatlane_cuda.so | grep 'not found'

# The last stage is what a plain `docker build` gives.
FROM cpu
