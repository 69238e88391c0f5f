class CheckError(AssertionError):
    """Under the option `check`, a kernel's result differs from eager's."""
