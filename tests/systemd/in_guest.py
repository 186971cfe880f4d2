"""What an operator would do with the units, under real systemd. `boot` runs this inside its guest."""

import os
import re
import signal
import subprocess
import time
from urllib.request import urlopen


def run(command):
    result = subprocess.run(command.split(), capture_output=True, text=True)
    if result.returncode:
        subprocess.run(["journalctl", "--no-pager", "--lines=25"])
        raise SystemExit(f"{command}: {result.stdout}{result.stderr}")
    return result.stdout.strip()


def show(name, unit="forkmeter.service"):
    return run(f"systemctl show --value --property={name} {unit}")


def get(port, path):
    return urlopen(f"http://127.0.0.1:{port}{path}", timeout=120).read().decode()


def orders(port=8719):
    return int(re.search(r'forkmeter_calls_total\{.*resource="/orders".*\} (\d+)', get(port, "/metrics"))[1])


def wait_until(holds):
    deadline = time.monotonic() + 200
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(1)


def check(what, holds):
    assert holds, what
    print("ok:", what)


run("systemd-sysusers")
run("useradd --system shop")
run("systemctl start forkmeter")
check("the collector is ready when start returns", get(8719, "/healthz") == "ok\n")

run("systemctl start shop-gunicorn shop-uwsgi")
for port in [8000, 8001] * 10:
    get(port, "/orders")
check(
    "app and collector are different users",
    (show("User"), show("User", "shop-uwsgi")) == ("forkmeter", "shop"),
)
check("a scrape has gunicorn's and uWSGI's 20 requests", orders() == 20)
check("it has the workers' memory", "forkmeter_worker_resident_memory_bytes{" in get(8719, "/metrics"))
check(
    "it reads the backlog of another user's sockets",
    re.findall(r'_listen_backlog\{.*socket="127.0.0.1:(\d+)"', get(8719, "/metrics")) == ["8000", "8001"],
)
check("/basicInfo works in the sandbox", "machine" in get(8719, "/basicInfo"))
check("the doctor finds nothing wrong", "problem" not in run("/opt/forkmeter/bin/forkmeter doctor"))

run("systemctl start forkmeter-consumer@8720")
wait_until(lambda: '"calls":20,' in get(8719, "/history?since=1h&resource=/orders"))
check("history works in the sandbox, with a consumer", "forkmeter_history_up{" in get(8720, "/metrics"))

last_ping = show("WatchdogTimestampMonotonic")
wait_until(lambda: show("WatchdogTimestampMonotonic") != last_ping)
check("it pings the watchdog and has not been restarted", show("NRestarts") == "0")
os.kill(int(show("MainPID")), signal.SIGSTOP)
wait_until(lambda: (show("NRestarts"), show("ActiveState")) == ("1", "active"))
check("the watchdog restarts a hung collector", "Watchdog timeout" in run("journalctl --unit=forkmeter"))
check("the totals are the same afterwards", orders() == 20)

run("systemctl stop forkmeter-consumer@8720 shop-gunicorn shop-uwsgi forkmeter")
check("it stops cleanly", (show("Result"), show("ExecMainStatus")) == ("success", "0"))

run("systemctl start forkmeter.socket")
check("the socket starts it, and the totals outlived the app", orders() == 20)

run(
    "systemd-run --unit=beside --uid=shop --working-directory=/opt/shop --service-type=notify -p Restart=on-failure "
    "/opt/shop/bin/forkmeter run --app beside --listen 127.0.0.1:8730 -- /opt/shop/bin/gunicorn shop:app"
)
get(8000, "/orders")
main = show("MainPID", "beside")
check("under `run --listen` gunicorn is the main process", run(f"ps -o comm= {main}") == "gunicorn")
run("systemctl kill --signal=HUP beside")
check(
    "its collector outlasts a HUP to the whole unit", (orders(8730), show("MainPID", "beside")) == (1, main)
)
os.kill(int(main), signal.SIGKILL)
wait_until(lambda: (show("NRestarts", "beside"), show("ActiveState", "beside")) == ("1", "active"))
check("both come back after a SIGKILL", orders(8730) == 1)
run("systemctl stop beside")
said = run("journalctl --unit=beside")
check("both stop cleanly", "Deactivated successfully" in said and "Got notification message" not in said)
print("ok: everything")
