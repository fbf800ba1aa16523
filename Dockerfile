# One image for every service. BASE needs Python 3.11 or later, pip, useradd and ldd.
ARG BASE=python:3.12-slim
FROM $BASE

# Users' tasksets are mounted at their path on the host, which may be under /root.
RUN groupadd --gid 7400 rollmesh \
    && useradd --uid 7400 --gid 7400 --create-home rollmesh \
    && install -d -o rollmesh -g rollmesh /store /home/rollmesh/.cache \
    && chmod 755 /root
ENV PYTHONUNBUFFERED=1
WORKDIR /usr/src/rollmesh

# An empty project brings in the dependencies, so that a change of source keeps this layer.
# EXTRAS is such as "data,math", and PACKAGES is whatever else tasksets import.
ARG EXTRAS=""
ARG PACKAGES=""
COPY pyproject.toml ./
RUN mkdir -p services/rollmesh && touch README.md LICENSE services/rollmesh/__init__.py \
    && pip install --no-cache-dir ".[agents,kubernetes,packages,postgres${EXTRAS:+,$EXTRAS}]" $PACKAGES

COPY . ./
RUN pip install --no-cache-dir --no-deps --force-reinstall .

USER 7400:7400
WORKDIR /home/rollmesh
ENTRYPOINT ["rollmesh"]
CMD ["--help"]
