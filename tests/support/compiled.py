"""Small shared libraries that link to others, as an extension's do."""

import subprocess
import tempfile
from pathlib import Path


def library(source="", needs=(), soname="result"):
    """Its bytes. `needs` are file names, such as libc10.so, which need not exist."""
    with tempfile.TemporaryDirectory() as folder:

        def compile_to(name, text, *more):
            options = ["-shared", "-fPIC", f"-Wl,-soname,{name}", "-o", name]
            command = ["cc", *options, "-xc", "-", "-xnone", *more]
            subprocess.run(command, input=text, text=True, cwd=folder, check=True)

        for name in needs:
            compile_to(name, "")
        compile_to(soname, source, "-Wl,--no-as-needed", *needs)
        return Path(folder, soname).read_bytes()


def on_load(statement):
    """The source of a library that runs a C statement as it loads."""
    headers = "#include <stdlib.h>\n#include <unistd.h>\n"
    return f"{headers}__attribute__((constructor)) void start(void) {{ {statement} }}"


def calling(symbol):
    """The source of a library that cannot load without that symbol."""
    return f"void {symbol}(void); void (*use)(void) = {symbol};"
