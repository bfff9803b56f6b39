FROM python:3.11-slim

COPY requirements/demo.txt /tmp/requirements.txt
RUN pip install --no-cache-dir --no-deps --requirement /tmp/requirements.txt

COPY . /tmp/memfence
RUN pip install --no-cache-dir --no-deps /tmp/memfence \
    && useradd --create-home memfence \
    && install --directory --owner memfence /home/memfence/reports

USER memfence
WORKDIR /home/memfence
CMD ["memfence", "demo"]
