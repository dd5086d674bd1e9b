# Any Debian-based image with Python 3.10 or later and venv.
ARG BASE=python:3.13-slim

FROM ${BASE} AS build
COPY requirements/runtime.txt /source/requirements/
RUN python3 -m venv /opt/tokcompat \
 && /opt/tokcompat/bin/pip install --no-cache-dir --require-hashes --no-deps -r /source/requirements/runtime.txt
COPY . /source
RUN /opt/tokcompat/bin/pip install --no-cache-dir --no-deps /source \
 && /opt/tokcompat/bin/pip uninstall --yes pip setuptools

FROM ${BASE}
# CI systems mount a checkout that belongs to another user, which git would refuse to read.
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates git git-lfs \
 && rm -rf /var/lib/apt/lists/* \
 && git config --system --add safe.directory '*'
COPY --from=build /opt/tokcompat /opt/tokcompat
RUN ln -s /opt/tokcompat/bin/tokcompat /usr/local/bin/tokcompat
# No USER: GitHub requires root of container actions.
WORKDIR /repository
ENTRYPOINT ["/usr/local/bin/tokcompat"]
CMD ["check"]
