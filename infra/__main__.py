from daskstack.components.program import main

main()
