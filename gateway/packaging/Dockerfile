# From the repository's root: docker build -f gateway/packaging/Dockerfile -t gateway .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo xtask dist \
    && mkdir /out \
    && tar --extract --strip-components=1 --directory=/out --file target/dist/gateway-*.tar.gz

# It has the C library and the certificate authorities, and no shell.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /out/bin/gateway /usr/local/bin/gateway
COPY --from=build /out/share/doc/gateway /usr/local/share/doc/gateway
# So the default files are /config/system.yaml and /config/gateway.yaml.
WORKDIR /
# A number, which Kubernetes needs for runAsNonRoot.
USER 65532:65532
EXPOSE 8080 9090
ENTRYPOINT ["/usr/local/bin/gateway"]
