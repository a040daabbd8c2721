# For the hook layout. uv.lock must have been made for the backend named below.
# Keep .venv and .torch in .dockerignore. No GPU is needed to build.
FROM python:3.12-slim AS build
# git fetches hatch-torch.
RUN apt-get update && apt-get install -y --no-install-recommends git && pip install uv
WORKDIR /app
ENV HATCH_TORCH_BACKEND=cu126
# --locked would build the project, which this layer does not hold yet. The next one checks the lock.
COPY pyproject.toml uv.lock ./
RUN uv sync --frozen --no-install-project
COPY . ./
RUN uv sync --locked --no-editable
RUN .venv/bin/verify-torch --static --require cuda

FROM python:3.12-slim
COPY --from=build /app/.venv /app/.venv
ENV PATH=/app/.venv/bin:$PATH
CMD ["verify-torch", "--require", "gpu"]
