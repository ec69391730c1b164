"""Runs before a frozen app's own code. If the app was started to try a provider, it does only that."""


def _turn_aside() -> None:
    import os
    import sys

    # The names are those in onnxferry.providers.verify.child, which a normal start need not import.
    vars(sys)["_onnxferry_hook"] = True
    if "ONNXFERRY_TRIAL" in os.environ:
        from onnxferry.providers.verify.child import main

        main()


_turn_aside()
del _turn_aside
