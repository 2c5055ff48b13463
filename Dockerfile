FROM python:3.12-slim AS build
COPY . /source
RUN python -m venv /opt/legation \
    && /opt/legation/bin/pip install --no-cache-dir "/source[images,metrics,plot,tables]" jupyterlab

FROM python:3.12-slim
RUN apt-get update && apt-get install -y --no-install-recommends bubblewrap && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/legation /opt/legation
# PyTorch would triple the image. For the PyTorch notebook: docker compose build --build-arg TORCH=1
ARG TORCH=
RUN if [ -n "$TORCH" ]; then \
        /opt/legation/bin/pip install --no-cache-dir --index-url https://download.pytorch.org/whl/cpu torch; \
    fi

# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --create-home --uid 10001 legation \
    && mkdir -p /legation/state /legation/notebooks \
        /legation/invitations/lima /legation/invitations/oslo /legation/invitations/pune \
        /legation/invitations/researcher \
    && chown -R legation /legation
COPY --chown=legation examples/*.ipynb /legation/notebooks/
COPY configs/compose /legation/configs

USER 10001
WORKDIR /legation
ENV PATH=/opt/legation/bin:$PATH LEGATION_HOME=/legation/state
CMD ["legation", "--help"]
