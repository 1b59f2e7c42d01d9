# Two images: `trainer` has everything, and `worker`, the default, has no torch or other training library.
FROM python:3.14-slim-trixie AS build
RUN apt-get update && apt-get install -y --no-install-recommends g++ && pip install --no-cache-dir uv
# Annoy would otherwise be compiled for this machine's CPU, and crash on an older one.
ENV ANNOY_COMPILER_ARGS=-O3,-ffast-math,-fno-associative-math,-fpermissive,-std=c++14,-DANNOYLIB_MULTITHREADED_BUILD \
    UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1 VIRTUAL_ENV=/opt/tripcast
WORKDIR /source
COPY pyproject.toml constraints.txt training-only.txt ./
RUN uv venv $VIRTUAL_ENV && uv pip install -r pyproject.toml -c constraints.txt --excludes training-only.txt

FROM build AS build-trainer
# `--build-arg EXTRA=ray` adds what `retrain --ray` needs.
ARG EXTRA
RUN uv pip install -r pyproject.toml -c constraints.txt ${EXTRA:+--extra $EXTRA}
COPY . .
RUN uv pip install --no-deps .

FROM build AS build-worker
COPY . .
RUN uv pip install --no-deps .

FROM python:3.14-slim-trixie AS runtime
# A new volume takes the owner of the directory that it covers.
RUN useradd --create-home --uid 10001 tripcast && install -d -o tripcast /data /models /state
ENV PATH=/opt/tripcast/bin:$PATH PYTHONUNBUFFERED=1 \
    TRIPCAST_DATA=/data TRIPCAST_MODELS=/models TRIPCAST_STATE=/state
WORKDIR /home/tripcast

FROM runtime AS trainer
COPY --from=build-trainer /opt/tripcast /opt/tripcast
USER 10001
CMD ["tripcast", "retrain"]

FROM runtime AS worker
COPY --from=build-worker /opt/tripcast /opt/tripcast
USER 10001
EXPOSE 8750
CMD ["tripcast", "worker"]
