from sourceward._cli import main

main()
