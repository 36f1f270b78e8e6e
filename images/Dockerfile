# Packages are installed outside and arrive as layer.tar. So the build runs nothing, needs no
# network, and makes either architecture on either.
#
# `daskstack image build` builds `node` with the third-party packages, then just `layer` on top of
# that with the user's own code, so that an edit repeats no other step. With --push it reads the
# last stage instead, and needs no engine.

# Multi-architecture digests, as docker-library/repo-info records them.
ARG BASE_3_11=python:3.11-slim-trixie@sha256:90744cff8f32887f075c47d747a173ff333e9e98801667af93c357fa9f5e28ff
ARG BASE_3_12=python:3.12-slim-trixie@sha256:05cda9777409a9c3ffddd94a4c476b79f0769a0b4857f0c7ed9226b6800b0d6f
ARG BASE_3_13=python:3.13-slim-trixie@sha256:70729b46c69b4f1e97c4822c1af3df53a1476cf5ddc6c087c0c10bc3a5678c2f
ARG BASE_3_14=python:3.14-slim-trixie@sha256:a2b82f3c48559aa0a8446d9af49826b6e2b2016f4cd2afabfe6013ec53729170
ARG BASE=${BASE_3_11}

FROM ${BASE} AS layer
ADD layer.tar /

FROM layer AS node
ENV PATH=/opt/daskstack/project/bin:/opt/daskstack/packages/bin:/opt/daskstack/conda/bin:${PATH} \
    PYTHONPATH=/opt/daskstack/project:/opt/daskstack/packages \
    PYTHONUNBUFFERED=1 \
    HOME=/home/dask \
    USER=dask
WORKDIR /home/dask
USER 1000:1000
ENTRYPOINT ["/opt/daskstack/packages/bin/dumb-init", "--single-child", "--"]
