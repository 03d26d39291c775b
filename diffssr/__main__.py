from diffssr.cli.main import main

main()
