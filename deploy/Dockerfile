# From the repository's root: docker build -f deploy/Dockerfile -t sluice .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
ARG TARGETARCH
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
SHELL ["/bin/bash", "-o", "pipefail", "-c"]
# There is no repository here to name the release. A hash of the source does, and is the same for every platform.
# The tag leaves out gRPC's debug pages, whose templates would keep the linker from dropping 12 MB of unused methods.
RUN hash=$(find . -type f \( -name '*.go' -o -name '*.s' -o -name go.mod \) -exec sha256sum {} + | LC_ALL=C sort | sha256sum | cut -c-16) && \
    CGO_ENABLED=0 GOARCH=$TARGETARCH go build -trimpath -tags grpcnotrace -o /out/sluice \
      -ldflags "-X $(go list ./internal/host/release).sourceHash=$hash" ./cmd/sluice && \
    mkdir /out/data

FROM gcr.io/distroless/static-debian12:nonroot
COPY --from=build /out/sluice /usr/local/bin/sluice
COPY --from=build --chown=65532:65532 /out/data /data
# A container is reached from outside its loopback, so it needs SLUICE_TOKEN.
ENV SLUICE_LISTEN=0.0.0.0:8000 \
    SLUICE_DATA_DIR=/data/state \
    SLUICE_CACHE_DIR=/data/cache \
    HF_HOME=/data/huggingface
VOLUME /data
EXPOSE 8000
ENTRYPOINT ["/usr/local/bin/sluice"]
CMD ["serve"]
