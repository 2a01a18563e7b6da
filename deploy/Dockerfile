# From the repository's root: docker build -f deploy/Dockerfile -t streamsv .
ARG BASE=python:3.12-slim
FROM $BASE AS build
COPY . /source
# numba's cache may go by each file's time, of which an image keeps only whole seconds.
RUN python3 -m venv /opt/streamsv \
    && /opt/streamsv/bin/pip install --no-cache-dir "/source[postgres]" \
    && find /opt/streamsv -path "*/site-packages/streamsv/*.py" -exec touch -d 2020-01-01 {} + \
    && /opt/streamsv/bin/python -m compileall -q /opt/streamsv/lib/*/site-packages/streamsv

FROM $BASE
# The kernels are compiled for this processor. Use x86-64-v4 where every machine has AVX-512, and generic on Arm.
ARG CPU=x86-64-v3
ENV PATH=/opt/streamsv/bin:$PATH NUMBA_CPU_NAME=$CPU NUMBA_CPU_FEATURES="" NUMBA_CACHE_DIR=/tmp/kernels STREAMSV_DATA=/data
COPY --from=build /opt/streamsv /opt/streamsv
RUN NUMBA_CACHE_DIR=/opt/kernels streamsv demo \
    && chmod -R a+rX /opt/kernels \
    && useradd --uid 10001 --no-create-home streamsv \
    && install -d -o streamsv -m 700 /data
USER 10001
VOLUME /data
# numba reads only a cache that it could write to.
ENTRYPOINT ["sh", "-c", "cp -rT /opt/kernels /tmp/kernels && exec streamsv \"$@\"", "streamsv"]
CMD ["serve"]
