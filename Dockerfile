# The CPU server and the CLI.
ARG BASE_IMAGE=debian:12-slim

FROM ${BASE_IMAGE} AS build
WORKDIR /src
COPY . .
RUN ./run build

FROM ${BASE_IMAGE}
RUN apt-get update \
 && apt-get install -y --no-install-recommends \
      libdnnl2 libgrpc++1.51 libhwy1 libprometheus-cpp-pull1.0 libspdlog1.10 libzip4 \
 && rm -rf /var/lib/apt/lists/*
COPY --from=build /src/build/bin/matlane-server /src/build/bin/matlane /usr/local/bin/
USER 65532:65532
ENV MATLANE_LISTEN=0.0.0.0:50051 MATLANE_METRICS_LISTEN=0.0.0.0:9464
EXPOSE 50051 9464
ENTRYPOINT ["matlane-server"]
