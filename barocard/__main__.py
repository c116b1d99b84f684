from barocard.cli import main

main()
