import sys

from forkmeter_exporter._run import shortcut


def main() -> None:
    shortcut.take(sys.argv[1:])
    from forkmeter._auto import libraries, switches

    # A command of ours that is itself started under `forkmeter run` is no part of that app.
    switches.skip(libraries.LIBRARIES.values())
    from forkmeter_exporter import _cli

    _cli.main()


if __name__ == "__main__":
    main()
