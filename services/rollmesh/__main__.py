from rollmesh.cli.main import main

main()
