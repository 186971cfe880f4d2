from forkmeter_exporter._cli import main

main()
