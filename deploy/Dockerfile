# From the repository's root: docker build -f deploy/Dockerfile -t sluice .
# GO_IMAGE needs Go, bash and Debian's CA certificates. Only the certificates go from it into the result.
ARG GO_IMAGE=docker.io/library/golang:1.26
FROM --platform=$BUILDPLATFORM $GO_IMAGE AS build
ARG TARGETARCH
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
SHELL ["/bin/bash", "-o", "pipefail", "-c"]
# There is no repository here to name the release. A hash of the source does, and is the same for every platform.
# .goreleaser.yaml explains the tags.
RUN hash=$(find . -type f \( -name '*.go' -o -name '*.s' -o -name go.mod \) -exec sha256sum {} + | LC_ALL=C sort | sha256sum | cut -c-16) && \
    CGO_ENABLED=0 GOARCH=$TARGETARCH go build -trimpath -tags grpcnotrace,netgo,osusergo -o /out/usr/local/bin/sluice \
      -ldflags "-s -w -X $(go list ./internal/host/release).sourceHash=$hash" ./cmd/sluice && \
    install -D -m 644 /etc/ssl/certs/ca-certificates.crt /out/etc/ssl/certs/ca-certificates.crt && \
    echo nonroot:x:65532:65532::/home/nonroot:/sbin/nologin >/out/etc/passwd && \
    echo nonroot:x:65532: >/out/etc/group && \
    install -d -m 1777 /out/tmp && \
    mkdir /empty

FROM scratch
COPY --from=build /out /
COPY --from=build --chown=65532:65532 /empty /data
COPY --from=build --chown=65532:65532 /empty /home/nonroot
USER 65532:65532
WORKDIR /home/nonroot
# A container is reached from outside its loopback, so it needs SLUICE_TOKEN.
ENV PATH=/usr/local/bin \
    SLUICE_LISTEN=0.0.0.0:8000 \
    SLUICE_DATA_DIR=/data/state \
    SLUICE_CACHE_DIR=/data/cache \
    HF_HOME=/data/huggingface
VOLUME /data
EXPOSE 8000
ENTRYPOINT ["/usr/local/bin/sluice"]
CMD ["serve"]
