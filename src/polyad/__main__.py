from polyad.cli import main

if __name__ == "__main__":  # Spawned workers import this file again.
    main()
