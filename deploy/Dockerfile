# From the top of the repository: docker build --file deploy/Dockerfile --tag whyred:0.1.0 .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package whyred \
    && strip target/release/whyred

FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /source/target/release/whyred /usr/local/bin/
RUN install -d -m 700 -o 65532 -g 65532 /var/lib/whyred
USER 65532:65532
ENV WHYRED_DATA=/var/lib/whyred/data \
    WHYRED_LISTEN=0.0.0.0:7733 \
    TMPDIR=/var/lib/whyred
VOLUME /var/lib/whyred
EXPOSE 7733
ENTRYPOINT ["whyred"]
CMD ["serve"]
