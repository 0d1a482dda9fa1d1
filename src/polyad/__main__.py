from polyad.cli import main

main()
