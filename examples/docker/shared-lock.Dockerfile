# For a shared lock that has the backend named below.
# Keep .venv and .torch in .dockerignore. No GPU is needed to build.
FROM python:3.12-slim AS build
# git fetches hatch-torch.
RUN apt-get update && apt-get install -y --no-install-recommends git && pip install uv
WORKDIR /app
ENV HATCH_TORCH_BACKEND=cu126
COPY pyproject.toml uv.lock ./
COPY torch-auto torch-auto
RUN uv sync --locked --no-install-project
COPY . ./
RUN uv sync --locked --no-editable
RUN .venv/bin/verify-torch --static --require cuda

FROM python:3.12-slim
COPY --from=build /app/.venv /app/.venv
ENV PATH=/app/.venv/bin:$PATH
CMD ["verify-torch", "--require", "gpu"]
