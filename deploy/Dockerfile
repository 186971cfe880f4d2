# An app and its collector in one container. Build it from the top of the repository:
#   docker build --file deploy/Dockerfile --tag shop:1 .

FROM python:3.13-bookworm AS build
WORKDIR /source
COPY pyproject.toml setup.py README.md LICENSE ./
COPY shm shm
COPY collector collector
COPY exporter exporter
# Put your app's requirements in place of Flask and gunicorn.
RUN python -m venv /opt/shop && /opt/shop/bin/pip install --no-cache-dir . "flask>=3" "gunicorn>=22"

FROM python:3.13-slim-bookworm
RUN useradd --no-log-init --create-home --uid 10001 shop
COPY --from=build /opt/shop /opt/shop
WORKDIR /home/shop
COPY examples/flask_app.py shop.py
ENV PATH=/opt/shop/bin:$PATH
USER 10001
EXPOSE 8000 8719
CMD ["forkmeter", "run", "--app", "shop", "--listen", "0.0.0.0:8719", "--", \
     "gunicorn", "--workers", "4", "--bind", "0.0.0.0:8000", "shop:app"]
