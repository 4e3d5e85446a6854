# One image for every role: the SuperLink, the proxy, the ServerApp and a member.
# The base can be any Debian with Python 3.11 or later. No key or data is ever copied in.
ARG BASE_IMAGE=python:3.11-slim-bookworm
FROM ${BASE_IMAGE}

# Debian's packages come over plain HTTP, and a site often names its proxy only for HTTPS.
RUN export http_proxy="${http_proxy:-${HTTP_PROXY:-${https_proxy:-${HTTPS_PROXY:-}}}}" \
    && apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends nginx-light \
    && apt-get clean \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /tmp fedtally \
    && python3 -m venv /opt/fedtally
ENV PATH=/opt/fedtally/bin:$PATH HOME=/tmp USER=fedtally PYTHONUNBUFFERED=1
# A study brings its pretrained model, so no hub is asked for one.
ENV HF_HUB_OFFLINE=1 TRANSFORMERS_OFFLINE=1
WORKDIR /tmp

COPY deploy/requirements.txt deploy/gpu_packages.txt /opt/
# cpu or gpu. Both get the same torch, and only gpu gets NVIDIA's libraries, which are most of its size.
ARG BUILD_FOR=cpu
# The CA of a proxy that inspects TLS, as PEM text. It is trusted for this step alone.
# Compose 1 passes an unset https_proxy as empty, which would hide HTTPS_PROXY from pip.
ARG FEDTALLY_PROXY_CA=""
# Torch's C++ headers and the large packages' own tests are dropped. A few files are for a later
# Python, and don't compile.
RUN case "$BUILD_FOR" in \
        cpu) export UV_EXCLUDE="${UV_EXCLUDE:+$UV_EXCLUDE }/opt/gpu_packages.txt" ;; \
        gpu) ;; \
        *) echo "FEDTALLY_BUILD_FOR is '$BUILD_FOR'. Set it to cpu or gpu." >&2; exit 2 ;; \
    esac \
    && printf '\n%s\n' "$FEDTALLY_PROXY_CA" | cat "${SSL_CERT_FILE:-/etc/ssl/certs/ca-certificates.crt}" - >/tmp/ca.crt \
    && export SSL_CERT_FILE=/tmp/ca.crt PIP_CERT=/tmp/ca.crt https_proxy="${https_proxy:-${HTTPS_PROXY:-}}" \
    && pip install --no-cache-dir uv \
    && uv pip install --system-certs --no-cache --python /opt/fedtally -r /opt/requirements.txt \
    && rm /tmp/ca.crt \
    && cd /opt/fedtally/lib/python3*/site-packages \
    && rm -rf torch/include \
    && find . -regextype posix-extended -regex './(networkx|pandas|scipy|sklearn|sympy)(/.*)?/tests' -prune -exec rm -r {} + \
    && { python -W ignore -m compileall -qq -j 0 . || true; }

# Torch needs something in place of the libraries that were left out. The compiler doesn't stay.
COPY deploy/gpu_placeholder.sh /opt/
RUN torch=$(echo /opt/fedtally/lib/python3*/site-packages/torch/lib) \
    && if [ "$BUILD_FOR" = cpu ] && [ -d "$torch" ]; then \
        export http_proxy="${http_proxy:-${HTTP_PROXY:-${https_proxy:-${HTTPS_PROXY:-}}}}" DEBIAN_FRONTEND=noninteractive \
        && apt-get update \
        && apt-get install -y --no-install-recommends gcc libc6-dev \
        && sh /opt/gpu_placeholder.sh "$torch" \
        && apt-get purge -y --auto-remove -o APT::AutoRemove::SuggestsImportant=false gcc libc6-dev \
        && apt-get clean \
        && rm -rf /var/lib/apt/lists/* \
        && python -c "import torch, torchvision"; \
    fi
# Or torch would warn each member that it lacks triton, which only a GPU uses.
ENV TORCH_LOGS=-torch.utils.flop_counter

COPY deploy/nginx.conf /etc/nginx/nginx.conf
COPY . /opt/source
# A new volume takes the owner of the folder that it is first mounted on.
RUN pip install --no-cache-dir --no-deps --no-build-isolation /opt/source \
    && install -d -m 1777 /state \
    && install -d -o fedtally /kit /kit/records /coordinator/public /coordinator/study \
        /coordinator/tls /coordinator/activity $(seq -f /kits/%g 6)

USER 10001:10001
