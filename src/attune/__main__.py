from attune.cli.main import main

main()
