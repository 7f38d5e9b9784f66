# One image for the server, the scheduler, the workers and the flow, so that all run the same code.
# PyTorch's wheels bring CUDA; the host needs only the driver and the NVIDIA Container Toolkit.
FROM python:3.11-slim
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY src src
COPY flows flows
COPY tasks tasks
COPY infra infra
RUN pip install --no-cache-dir --constraint constraints.txt .
WORKDIR /lab
