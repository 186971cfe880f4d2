"""The site of the adapters' tests, with nothing of ours in it, in the framework that $FRAMEWORK names."""

import os

from tests.adapters.plain_sites import plain

app = plain(os.environ["FRAMEWORK"]).app
