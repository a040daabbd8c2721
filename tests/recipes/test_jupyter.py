"""Notebooks, run by a real kernel."""

import json

from support import tools
from support.manual import blocks

SHOW = "import torch; print(torch.__version__)"


def run_notebook(box, kernel, *sources):
    """The outputs of each cell."""
    empty = {"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": None}
    cells = [{**empty, "source": source} for source in sources]
    notebook = {"nbformat": 4, "nbformat_minor": 4, "metadata": {}, "cells": cells}
    box.write("a.ipynb", json.dumps(notebook))
    box.run("jupyter-execute", "--inplace", f"--kernel_name={kernel}", "a.ipynb")
    return [cell["outputs"] for cell in json.loads(box.read("a.ipynb"))["cells"]]


def test_a_projects_kernel(locked):
    (commands,) = blocks("recipes.md#add-a-jupyter-kernel")
    locked.run("bash", "-ec", commands)
    ((shown,),) = run_notebook(locked.elsewhere("notebooks"), "myproject", SHOW)
    assert shown["text"] == ["2.14.1+cu126\n"]


def test_ensure_in_a_first_cell(box):
    box.uv_pip("install", "ipykernel", tools.product_wheel())
    box.run(box.venv(), "-m", "ipykernel", "install", "--user", "--name=mine")
    (cell,) = blocks("anywhere.md#set-up-a-notebook")
    first, (shown,) = run_notebook(box, "mine", cell, SHOW)
    assert shown["text"] == ["2.14.1+cu126\n"]
    assert box.installed["torchvision"].endswith("+cu126")
    report = "".join(first[-1]["data"]["text/plain"])
    assert "2.14.1+cu126" in report
    assert "Report(" not in report
