# From the repository's top: docker build -f docker/Dockerfile -t knockon .
ARG FDB_VERSION=7.3.79

FROM foundationdb/foundationdb:${FDB_VERSION} AS fdb

FROM python:3.12-slim-bookworm AS build
RUN python -m venv /opt/knockon
COPY pyproject.toml README.md LICENSE /src/
COPY src /src/src
RUN /opt/knockon/bin/pip install --no-cache-dir "/src[fdb,otlp]"

FROM python:3.12-slim-bookworm
RUN apt-get update \
    && apt-get install -y --no-install-recommends git tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home knockon \
    && install -d -m 1777 /state \
    && install -d -o knockon /workspace
# The client library has to match the server's major and minor version.
COPY --from=fdb /usr/lib/libfdb_c.so /usr/lib/libfdb_c.so
COPY --from=build /opt/knockon /opt/knockon
ENV PATH=/opt/knockon/bin:$PATH KNOCKON_HOME=/state/knockon
USER 10001
WORKDIR /workspace
EXPOSE 8750
ENTRYPOINT ["tini", "--", "knockon"]
CMD ["start", "--foreground"]
