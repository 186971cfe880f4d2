import sys

from forkmeter_exporter._run import shortcut


def main() -> None:
    shortcut.take(sys.argv[1:])
    from forkmeter_exporter import _cli

    _cli.main()


if __name__ == "__main__":
    main()
