ARG PYTHON_IMAGE=python:3.12-slim-bookworm
FROM ${PYTHON_IMAGE}

# ssh reaches ssh:// nodes, and libnuma goes into `local:` images. A base that has ssh is taken as complete.
RUN command -v ssh || { \
        apt-get update && \
        apt-get install --yes --no-install-recommends openssh-client libnuma1 libgomp1 && \
        rm -rf /var/lib/apt/lists; }

ARG EXTRAS=postgresql,audio
COPY . /usr/src/twinrun
RUN python3 -m pip install --no-cache-dir --disable-pip-version-check \
        --constraint /usr/src/twinrun/requirements.lock "/usr/src/twinrun[${EXTRAS}]" && \
    echo 'twinrun:x:1000:1000::/var/lib/twinrun:/bin/sh' >>/etc/passwd && \
    echo 'twinrun:x:1000:' >>/etc/group && \
    mkdir -p /var/lib/twinrun /etc/twinrun && \
    chown 1000:1000 /var/lib/twinrun

ENV TWINRUN_HOME=/var/lib/twinrun PYTHONUNBUFFERED=1
USER twinrun
# twinrun.toml is read from the working folder.
WORKDIR /etc/twinrun
EXPOSE 8642
ENTRYPOINT ["twinrun"]
CMD ["serve", "--host", "0.0.0.0"]
