from raytransfer.cli import main

main()
