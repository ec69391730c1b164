from onnxferry_cli.main import main

main()
