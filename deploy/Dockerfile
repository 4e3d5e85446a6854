# One image for every role: the SuperLink, the proxy, the ServerApp and a member.
# The base can be any Debian with Python 3.11 or later. No key or data is ever copied in.
ARG BASE_IMAGE=python:3.11-slim-bookworm
FROM ${BASE_IMAGE}

# Debian's packages come over plain HTTP, and a site often names its proxy only for HTTPS.
RUN export http_proxy="${http_proxy:-${HTTP_PROXY:-${https_proxy:-${HTTPS_PROXY:-}}}}" \
    && apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends nginx-light \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /tmp fedtally \
    && python3 -m venv /opt/fedtally
ENV PATH=/opt/fedtally/bin:$PATH HOME=/tmp USER=fedtally PYTHONUNBUFFERED=1
# A study brings its pretrained model, so no hub is asked for one.
ENV HF_HUB_OFFLINE=1 TRANSFORMERS_OFFLINE=1
WORKDIR /tmp

COPY deploy/requirements.txt /opt/requirements.txt
# The CA of a proxy that inspects TLS, as PEM text. It is trusted for this step alone.
# Compose 1 passes an unset https_proxy as empty, which would hide HTTPS_PROXY from pip.
ARG FEDTALLY_PROXY_CA=""
RUN printf '\n%s\n' "$FEDTALLY_PROXY_CA" | cat "${SSL_CERT_FILE:-/etc/ssl/certs/ca-certificates.crt}" - >/tmp/ca.crt \
    && export SSL_CERT_FILE=/tmp/ca.crt PIP_CERT=/tmp/ca.crt https_proxy="${https_proxy:-${HTTPS_PROXY:-}}" \
    && pip install --no-cache-dir uv \
    && uv pip install --system-certs --no-cache --compile-bytecode --python /opt/fedtally -r /opt/requirements.txt \
    && rm /tmp/ca.crt

COPY deploy/nginx.conf /etc/nginx/nginx.conf
COPY . /opt/source
# A new volume takes the owner of the folder that it is first mounted on.
RUN pip install --no-cache-dir --no-deps --no-build-isolation /opt/source \
    && install -d -m 1777 /state \
    && install -d -o fedtally /kit /kit/records /coordinator/public /coordinator/study \
        /coordinator/tls /coordinator/activity $(seq -f /kits/%g 6)

USER 10001:10001
