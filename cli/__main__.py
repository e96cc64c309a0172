from thalweg.cli.main import main

main()
