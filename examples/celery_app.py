"""CELERY_BROKER_URL=redis://localhost FORKMETER_APP=jobs celery --app examples.celery_app worker"""

from celery import Celery

import forkmeter
from forkmeter.celery import meter

app = meter(Celery("jobs"))


@app.task(name="invoices.send")
def send_invoice(order: int) -> None:
    with forkmeter.entry("smtp.send"):
        if order < 0:
            raise ValueError(f"there is no order {order}")
