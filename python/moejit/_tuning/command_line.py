"""Output of the command lines. Python and argparse both let some failures to print pass."""

import argparse
import contextlib
import os
import sys
from collections.abc import Iterator

from moejit._core import Error


def print_result(text: str) -> None:
    """Prints a line to standard output, or raises Error."""
    if sys.stdout is None or sys.stdout.closed:
        raise Error("cannot write to standard output: it is closed")
    try:
        print(text, flush=True)
    except OSError as error:
        with contextlib.suppress(OSError):
            sys.stdout.close()  # Else Python would try again as it exits.
        raise Error(f"cannot write to standard output: {error.strerror}") from error


@contextlib.contextmanager
def output_to_stderr() -> Iterator[None]:
    """Keeps what libraries print, from C++ too, apart from the command's result."""
    output = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(output, 1)
        os.close(output)


class Parser(argparse.ArgumentParser):
    def print_help(self, file: object = None) -> None:
        try:
            print_result(self.format_help().rstrip("\n"))
        except Error as error:
            self.exit(1, f"error: {error}\n")
