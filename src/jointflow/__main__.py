from jointflow.cli import main

main()
