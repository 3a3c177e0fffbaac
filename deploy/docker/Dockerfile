# From the top of the checkout: docker build -f deploy/docker/Dockerfile -t rankfold:cpu .
FROM debian:12-slim AS build
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates curl
WORKDIR /source
COPY . .
# The cache keeps the toolchain and the compiled objects for the next build.
RUN --mount=type=cache,target=/root/.cache/rankfold,sharing=locked \
    ./run install /opt/rankfold --cpu

FROM debian:12-slim
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates python3-jinja2 \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 rankfold \
    && useradd --uid 10001 --gid 10001 --create-home --home-dir /var/lib/rankfold rankfold
COPY --from=build /opt/rankfold /opt/rankfold
ENV PATH=/opt/rankfold/bin:$PATH
USER 10001:10001
EXPOSE 7450
ENTRYPOINT ["rankfold-server"]
CMD ["--listen=0.0.0.0:7450", "--state-dir=/var/lib/rankfold/state", \
     "--tls-cert=/etc/rankfold/tls.crt", "--tls-key=/etc/rankfold/tls.key", \
     "--tokens=/etc/rankfold/tokens"]
