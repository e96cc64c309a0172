# Two images, built from the repository's root:
#   docker build --file deploy/Dockerfile --tag thalweg .
#   docker build --file deploy/Dockerfile --tag thalweg-trainer --target trainer .
FROM python:3.11.13-slim-bookworm AS base
ENV PATH=/opt/thalweg/venv/bin:$PATH


FROM base AS worker-packages
RUN python -m venv /opt/thalweg/venv
WORKDIR /source
COPY pyproject.toml requirements.lock README.md LICENSE ./
COPY schemas schemas
COPY models models
COPY workers workers
COPY cli cli
RUN --mount=type=cache,target=/root/.cache/pip pip install --constraint requirements.lock .


FROM worker-packages AS trainer-packages
RUN --mount=type=cache,target=/root/.cache/pip pip install --constraint requirements.lock '.[train]'


FROM base AS runtime
# Compiled kernels are kept here. They suit one kind of CPU, so they are not built into the image.
ENV XDG_CACHE_HOME=/var/cache/thalweg
# Large snapshots lie in a temporary file, and a read-only container's /tmp is mostly memory.
ENV TMPDIR=/var/cache/thalweg
RUN useradd --uid 10001 --user-group --no-create-home thalweg \
    && install --directory --owner thalweg --group thalweg /var/cache/thalweg
COPY deploy/probe.py /opt/thalweg/probe.py
COPY cli/data /opt/thalweg/data
VOLUME /var/cache/thalweg
USER 10001:10001
ENTRYPOINT ["thalweg"]
CMD ["--help"]


FROM runtime AS trainer
COPY --from=trainer-packages /opt/thalweg/venv /opt/thalweg/venv


FROM runtime AS worker
COPY --from=worker-packages /opt/thalweg/venv /opt/thalweg/venv
