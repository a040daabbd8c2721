# For a shared lock, which `hatch-torch init` writes. It must have the backend named below.
# Keep .venv and .torch in .dockerignore. No GPU is needed to build.
FROM python:3.12-slim AS build
# git fetches hatch-torch.
RUN apt-get update && apt-get install -y --no-install-recommends git && pip install uv==0.14.0
WORKDIR /app
# uv cannot link files out of a cache mount, so it copies them.
ENV HATCH_TORCH_BACKEND=cu126 UV_LINK_MODE=copy
# --locked may build the project, which this layer does not hold yet. The next one checks the lock.
COPY pyproject.toml uv.lock ./
COPY torch-auto torch-auto
RUN --mount=type=cache,target=/root/.cache/uv uv sync --frozen --no-dev --no-install-project
COPY . ./
RUN --mount=type=cache,target=/root/.cache/uv uv sync --locked --no-dev --no-editable \
    && .venv/bin/verify-torch --static --require cuda

FROM python:3.12-slim
COPY --from=build /app/.venv /app/.venv
ENV PATH=/app/.venv/bin:$PATH
CMD ["verify-torch", "--require", "gpu"]
